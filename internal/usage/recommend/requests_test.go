package recommend

import (
	"maps"
	"testing"

	"github.com/k3s-budget/k3s-budget/internal/usage"
)

func TestRequestsHoldTheAdviceAndWhatIsBudgetedButNotApplied(t *testing.T) {
	w := newWorld(t, "4", "8Gi")
	w.deploy("a/sole", app("requests: {cpu: 500m}"))
	w.used("a/sole", "app", usage.CPU, 1, 2)
	w.deploy("a/pair", "containers: [{name: app, resources: {requests: {cpu: 500m}}}, {name: side, resources: {requests: {cpu: 500m}}}]")
	w.used("a/pair", "side", usage.CPU, 1, 2)
	w.deploy("a/budgeted", app("requests: {cpu: 500m}"))
	w.budget("workloads: {a/budgeted: {requests: {cpu: 70m}}}")

	got := map[string]int64{}
	for key, requests := range w.advise().Requests {
		for r, request := range requests {
			got[key.Name+" "+key.Container+" "+r.String()] = request
		}
	}
	if want := map[string]int64{"sole app cpu": 10, "pair side cpu": 10, "budgeted app cpu": 70}; !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
