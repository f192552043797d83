package helm

import (
	"testing"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
)

func TestKeysAreGuessedFromNames(t *testing.T) {
	r := &Release{Name: "shop", Manifest: &Manifest{}, Values: Values{Defaults: treeOf(t, `{
		"resources": {}, "replicaCount": 1,
		"web": {"resources": {}, "proxyResources": {}, "replicas": 1, "autoscaling": {"minReplicas": 1, "maxReplicas": 9}}}`)}}
	for _, c := range []struct {
		workload, container string
		key                 budget.Key
		want                string
	}{
		{"shop", "main", budget.RequestsCPU, "resources.requests.cpu"},
		{"shop", "", budget.Replicas, "replicaCount"},
		{"shop-web", "web", budget.LimitsMemory, "web.resources.limits.memory"},
		{"shop-web", "proxy", budget.RequestsCPU, "web.proxyResources.requests.cpu"},
		{"shop-web", "", budget.Replicas, "web.replicas"},
		{"shop-web", "", budget.MaxReplicas, "web.autoscaling.maxReplicas"},
	} {
		w := new(workload.Workload)
		w.Name = c.workload
		if got, sure := r.Guess(w, nil, budget.Field{Container: c.container, Key: c.key}); got.String() != c.want || sure {
			t.Errorf("%v: got %s, sure: %t", c, got, sure)
		}
	}
}
