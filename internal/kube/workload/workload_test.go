package workload

import (
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/k3s-budget/k3s-budget/internal/budget"
)

func deployment(t *testing.T, text string) *Workload {
	t.Helper()
	object, err := yaml.YAMLToJSON([]byte("apiVersion: apps/v1\nkind: Deployment\n" + text))
	if err != nil {
		t.Fatal(err)
	}
	w, err := Decode(object)
	if err != nil {
		t.Fatal(err)
	}
	return w
}

func TestRequestsAreCountedAsTheSchedulerDoes(t *testing.T) {
	const app = "containers: [{resources: {requests: {cpu: 100m}}}]"
	for spec, want := range map[string]int64{
		"replicas: 3, template: {spec: {" + app + "}}":                                                                 300,
		"template: {spec: {containers: [{resources: {limits: {cpu: 1}}}]}}":                                            1000,
		"template: {spec: {" + app + ", initContainers: [{resources: {requests: {cpu: 250m}}}]}}":                      250,
		"template: {spec: {" + app + ", initContainers: [{restartPolicy: Always, resources: {requests: {cpu: 5m}}}]}}": 105,
	} {
		if got, _ := deployment(t, "spec: {"+spec+"}").Requests(); got != want {
			t.Errorf("%s: %dm, want %dm", spec, got, want)
		}
	}
}

func TestGaplessNeedsOnePodToStayReady(t *testing.T) {
	for spec, want := range map[string]bool{
		"": true,
		"strategy: {rollingUpdate: {maxUnavailable: 1}}":                 false,
		"replicas: 2, strategy: {rollingUpdate: {maxUnavailable: 1}}":    true,
		"replicas: 2, strategy: {type: Recreate}":                        false,
		"strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: '1%'}}": false,
	} {
		if got := deployment(t, "spec: {"+spec+"}").Gapless(); got != want {
			t.Errorf("%s: %t, want %t", spec, got, want)
		}
	}
}

func TestResolveRefusesWhatThePodCannotTake(t *testing.T) {
	w := deployment(t, "spec: {template: {spec: {containers: [{name: a, resources: {requests: {cpu: 100m}}}, {name: b}]}}}")
	for entry, want := range map[string]string{
		"requests: {cpu: 50m}":                    "has several containers",
		"containers: {c: {requests: {cpu: 50m}}}": `has no container "c"`,
		"containers: {a: {limits: {cpu: 50m}}}":   "100m would be above the limit of 50m",
	} {
		b, err := budget.Read("budget.yaml", strings.NewReader("addons: {coredns: {"+entry+"}}"))
		if err != nil {
			t.Fatal(err)
		}
		if _, err := w.Resolve(b.Entries[0]); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", entry, err, want)
		}
	}
}

func TestAStatefulSetsPodIsTriedWithItsClaims(t *testing.T) {
	w, err := Decode([]byte(`{"kind": "StatefulSet", "metadata": {"name": "db"}, "spec": {"volumeClaimTemplates": [{"metadata": {"name": "data"}}]}}`))
	if err != nil {
		t.Fatal(err)
	}
	pod := w.asSent()
	if kind, name := OwnerOf(pod); kind != "StatefulSet" || name != "db" || len(pod.Spec.Volumes) != 1 || pod.Spec.Volumes[0].PersistentVolumeClaim.ClaimName != "data-db-0" {
		t.Errorf("got %+v", pod)
	}
}
