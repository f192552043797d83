package plan

import (
	"slices"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
)

func TestAnAutoscalerIsWatchedWhereverItBearsOnTheEntry(t *testing.T) {
	const hpa = "{metadata: {name: scaler}, spec: {minReplicas: 4, maxReplicas: 9}}"
	named, all := []kube.Ref{kube.HPAs.Named("shop", "scaler")}, []kube.Ref{kube.HPAs.In("shop")}
	for name, test := range map[string]struct {
		hpa     string
		key     budget.Key
		count   int32
		refused bool
		watched []kube.Ref
	}{
		"a ceiling":                    {hpa, budget.MaxReplicas, 5, false, named},
		"a ceiling below the floor":    {hpa, budget.MaxReplicas, 3, true, named},
		"a ceiling with no autoscaler": {"null", budget.MaxReplicas, 3, true, all},
		"replicas under an autoscaler": {hpa, budget.Replicas, 3, true, named},
		"replicas with no autoscaler":  {"null", budget.Replicas, 3, false, nil},
	} {
		t.Run(name, func(t *testing.T) {
			live := &workload.Workload{}
			live.Kind, live.Namespace, live.Name = "Deployment", "shop", "web"
			if err := yaml.Unmarshal([]byte(test.hpa), &live.HPA); err != nil {
				t.Fatal(err)
			}
			c := Compare(Goal{Target: Target{Live: live}, Entry: &budget.Entry{Values: budget.Values{{Key: test.key}: budget.Count(test.count)}}})
			if refused := c.Refusal() != nil; refused != test.refused {
				t.Errorf("refused is %t, not %t: %v", refused, test.refused, c.Refusal())
			}
			if want := append([]kube.Ref{live.Ref()}, test.watched...); !slices.Equal(c.Watch, want) {
				t.Errorf("it watches %v, not %v", c.Watch, want)
			}
		})
	}
}
