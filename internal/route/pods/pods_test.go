package pods

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
)

const samples = "../../../testdata/formats/v2/"

var appCPU = budget.Values{{Container: "app", Key: budget.RequestsCPU}: budget.Of(resource.MustParse("20m"))}

func sample(t *testing.T, name string) []byte {
	t.Helper()
	text, err := os.ReadFile(samples + name)
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func podOf(t *testing.T, text string) *corev1.Pod {
	t.Helper()
	pod := new(corev1.Pod)
	if err := yaml.UnmarshalStrict([]byte(text), pod); err != nil {
		t.Fatal(err)
	}
	return pod
}

// Servers of two releases would take turns at rewriting a policy that they word differently.
func TestThePolicyIsWrittenAsItsSampleHasIt(t *testing.T) {
	w, err := workload.Decode([]byte(`{"kind": "Deployment", "metadata": {"namespace": "shop", "name": "web"}, "spec": {"selector": {"matchLabels": {"app": "web"}}}}`))
	if err != nil {
		t.Fatal(err)
	}
	for name, object := range map[string]any{"policy.json": policyOf("shop/web", "v1", w, appCPU), "policy-binding.json": bindingOf("shop/web", "v1")} {
		text, err := json.MarshalIndent(object, "", "  ")
		if err != nil || string(text)+"\n" != string(sample(t, name)) {
			t.Errorf("%s would be written as: %v\n%s", name, err, text)
		}
	}
}

func TestTheFirstNoteRestoresAPodAndANewerOneIsLeftAlone(t *testing.T) {
	pod := podOf(t, string(sample(t, "pod-via-pods.json")))
	back := moveOf(pod, nil)
	if !back.due() || noteOf(back.after) != pod.Annotations[noteAnnotation] {
		t.Fatalf("it would get %v: %v", back.to, back.obstacle)
	}
	back.after.Annotations[noteAnnotation] = "999 {}"
	if m := moveOf(back.after, appCPU); m.obstacle == nil {
		t.Error("a pod with a newer note could be resized")
	}
}

func TestWhichPodsCanBeResized(t *testing.T) {
	const usual = "name: app, resources: {requests: {cpu: 100m}}"
	for spec, want := range map[string]string{
		"containers: [{" + usual + "}]":                                                                       "due",
		"containers: [{name: app, resources: {requests: {memory: 8Mi}}}]":                                     "due",
		"containers: [{name: b}], initContainers: [{restartPolicy: Always, " + usual + "}]":                   "due",
		"containers: [{name: app, resources: {requests: {cpu: '0.02'}}}]":                                     "as budgeted",
		"containers: [{name: other}]":                                                                         "as budgeted",
		"containers: [{name: app}]":                                                                           "from BestEffort",
		"containers: [{name: b}], initContainers: [{" + usual + "}]":                                          "init container",
		"containers: [{" + usual + "}], resources: {requests: {cpu: 1}}":                                      "pod-level",
		"containers: [{name: app, resources: {requests: {cpu: 5m}, limits: {cpu: 10m}}}]":                     "limit is 10m",
		"containers: [{" + usual + ", resizePolicy: [{resourceName: cpu, restartPolicy: RestartContainer}]}]": "would restart",
		"containers: [{name: app, resources: {requests: &all {cpu: 1, memory: 1Gi}, limits: *all}}]":          "from Guaranteed",
	} {
		m, got := moveOf(podOf(t, "spec: {"+spec+"}"), appCPU), "as budgeted"
		if m.due() {
			got = "due"
		} else if m.obstacle != nil {
			got = m.obstacle.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", spec, got, want)
		}
	}
}

func TestEachEntryHasAValidPolicyNameOfItsOwn(t *testing.T) {
	long, seen := strings.Repeat("n", 63)+"/statefulset/"+strings.Repeat("a.", 120), map[string]bool{}
	for _, entry := range []string{"coredns", "a/b.c", "a/b-c", "a/b/c", long + "x", long + "y"} {
		name := policyName(entry)
		if faults := validation.IsDNS1123Subdomain(name); len(faults) > 0 || seen[name] {
			t.Error(name, faults)
		}
		seen[name] = true
	}
}
