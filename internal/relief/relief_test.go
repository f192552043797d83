package relief_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/k3s-budget/k3s-budget/internal/fit"
	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/record"
	"github.com/k3s-budget/k3s-budget/internal/relief"
)

func parse[T any](format string, args ...any) T {
	var object T
	if err := yaml.Unmarshal(fmt.Appendf(nil, format, args...), &object); err != nil {
		panic(err)
	}
	return object
}

func container(cpu string) string {
	return "{name: c" + cpu + ", resources: {requests: {cpu: " + cpu + "}}}"
}

func owner(apiVersion, kind, name string) string {
	return fmt.Sprintf("ownerReferences: [{apiVersion: %s, kind: %s, name: %s, uid: %[3]s, controller: true}]", apiVersion, kind, name)
}

func pod(metadata, spec, status string) *fit.Pod {
	if !strings.Contains(spec, "containers:") {
		spec = "containers: [" + container("100m") + "], " + spec
	}
	return fit.NewPod(new(parse[corev1.Pod]("{metadata: {namespace: apps, name: p, %s}, spec: {%s}, status: {%s}}", metadata, spec, status)))
}

func TestPlanLowersOnlyWhatIsSafeToLower(t *testing.T) {
	hpa := func(name, target string) autoscalingv2.HorizontalPodAutoscaler {
		return parse[autoscalingv2.HorizontalPodAutoscaler]("{metadata: {namespace: apps}, spec: {scaleTargetRef: {kind: StatefulSet, name: %s}, metrics: [{resource: %s}]}}", name, target)
	}
	hpas := []autoscalingv2.HorizontalPodAutoscaler{
		hpa("share", "{name: cpu, target: {averageUtilization: 80}}"), hpa("value", "{name: cpu, target: {averageValue: 1}}"), hpa("memory", "{name: memory, target: {averageUtilization: 80}}"),
	}
	terms := &record.Relief{Millicores: 10, Exclude: []string{"tier in (db,cache)"}, Spared: []string{"apps/stubborn"}}
	for _, test := range []struct{ metadata, spec, status, want string }{
		{"", "", "", "100 to 10"},
		{"", "containers: [" + container("100m") + ", " + container("5m") + "]", "", "105 to 15"},
		{"", "containers: [" + container("10m") + ", " + container("5m") + "], priority: 2000000000", "", ""},
		{"", "initContainers: [" + container("50m") + "]", "", "100 to 50"},
		{"", "initContainers: [" + container("500m") + "]", "", "its init container sets its request, and cannot be resized"},
		{"", "priority: 2000001000", "", "system-critical"},
		{"", "priority: 1000000000", "", "100 to 10"},
		{"", "resources: {requests: {cpu: 1}}", "", "it has pod-level resources"},
		{"", "", "qosClass: Guaranteed", "its QoS class would change"},
		{"", "", "containerStatuses: [{state: {running: {}}}]", "its node cannot resize in place, which takes Kubernetes 1.33"},
		{"deletionTimestamp: '2026-01-01T00:00:00Z'", "", "", ""},
		{"labels: {tier: db}", "", "", "excluded"},
		{"labels: {tier: web}", "", "", "100 to 10"},
		{owner("longhorn.io/v1beta2", "InstanceManager", "m"), "", "", "owned by an operator (InstanceManager)"},
		{owner("apps.kruise.io/v1beta1", "StatefulSet", "s"), "", "", "owned by an operator (StatefulSet)"},
		{owner("v1", "Node", "n1"), "", "", "a static pod"},
		{owner("batch/v1", "Job", "j"), "", "", "100 to 10"},
		{owner("apps/v1", "StatefulSet", "share"), "", "", "its HPA scales on CPU utilisation"},
		{owner("apps/v1", "StatefulSet", "value"), "", "", "100 to 10"},
		{owner("apps/v1", "StatefulSet", "memory"), "", "", "100 to 10"},
		{owner("apps/v1", "StatefulSet", "stubborn"), "", "", "its pods were replaced once lowered"},
	} {
		got := ""
		for _, move := range relief.Plan(&fit.Cluster{Pods: []*fit.Pod{pod(test.metadata, test.spec, test.status)}, HPAs: hpas}, terms) {
			if got = fmt.Sprint(move.From, " to ", move.To); move.Why != nil && move.To == move.From {
				got = move.Why.Error()
			}
		}
		if got != test.want {
			t.Errorf("%+v: got %q", test, got)
		}
	}
}

func TestExclusionThatMatchesNothingIsRefused(t *testing.T) {
	now := &fit.Cluster{Pods: []*fit.Pod{pod("labels: {tier: db}", "", "")}}
	for exclusion, want := range map[string]string{
		"apps": "", "tier=db": "", "tier": "", "tier in (db,web)": "",
		"aps": "did you mean apps?", "tier=dv": "did you mean tier=db?", "": "give one namespace", "apps,kube-system": "give one namespace", "tier in (": "give one namespace",
	} {
		if err := relief.CheckExclusions(now, []string{exclusion}); (err == nil) != (want == "") || !strings.HasPrefix(hint.Of(err), want) {
			t.Errorf("%q: got %v (%s), want %q", exclusion, err, hint.Of(err), want)
		}
	}
}

func TestOnlyRepeatedPromptReplacementIsChurn(t *testing.T) {
	same := func(kind string) func(int) string { return func(int) string { return owner("apps/v1", kind, "w") } }
	for name, test := range map[string]struct {
		owner       func(generation int) string
		generations int
		lifetime    time.Duration
		want        []string
	}{
		"twice":      {same("StatefulSet"), 3, time.Second, []string{"apps/w"}},
		"a bare pod": {func(int) string { return "" }, 3, time.Second, []string{"apps/p"}},
		"once":       {same("StatefulSet"), 2, time.Second, nil},
		"much later": {same("StatefulSet"), 5, time.Hour, nil},
		"a Job":      {same("Job"), 5, time.Second, nil},
		"rollouts":   {func(n int) string { return owner("apps/v1", "ReplicaSet", fmt.Sprint("w-", n)) }, 5, time.Second, nil},
	} {
		var churn relief.Churn
		var got []string
		for n := range test.generations {
			at := time.Time{}.Add(time.Duration(n) * test.lifetime)
			p := pod(fmt.Sprintf("uid: u%d, %s", n, test.owner(n)), "", "")
			got = append(got, churn.Observe(&fit.Cluster{Pods: []*fit.Pod{p}}, at)...)
			churn.Lowered([]relief.Move{{Pod: p}}, at)
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
	}
}
