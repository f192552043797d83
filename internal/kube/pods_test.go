package kube

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"
)

func TestLeanPodKeepsAllThatTheSchedulerReads(t *testing.T) {
	const container = `{name: c, restartPolicy: Always, resources: {requests: {cpu: 5m}}, resizePolicy: [{resourceName: cpu, restartPolicy: RestartContainer}]}`
	const status = `{name: c, restartCount: 2, state: {running: {}}, allocatedResources: {cpu: 6m}, resources: {requests: {cpu: 7m}}}`
	var lean corev1.Pod
	if err := yaml.UnmarshalStrict([]byte(`
metadata: {name: p, uid: u, labels: {a: b}, annotations: {c: d}, ownerReferences: [{kind: Job}]}
spec: {nodeName: node, priority: 3, overhead: {cpu: 1m}, tolerations: [{key: k}], containers: [`+container+`], initContainers: [`+container+`]}
status: {qosClass: Burstable, conditions: [{type: Ready}], containerStatuses: [`+status+`], initContainerStatuses: [`+status+`]}`), &lean); err != nil {
		t.Fatal(err)
	}
	lean.Annotations["long"] = strings.Repeat("x", 200) // Its length takes two bytes.
	whole := lean.DeepCopy()
	whole.Spec.Volumes = []corev1.Volume{{Name: "v"}}
	whole.Spec.Containers[0].Env, whole.Spec.InitContainers[0].Image = []corev1.EnvVar{{Name: "e"}}, "image"
	whole.Status.ContainerStatuses[0].ImageID = "id"
	list := corev1.PodList{Items: []corev1.Pod{*whole, *whole}}
	list.Continue = "more"
	raw, _ := list.Marshal()
	body, _ := (&runtime.Unknown{Raw: raw}).Marshal()
	body = append([]byte("k8s\x00"), body...)

	for want, filter := range map[*corev1.Pod]sieve{&lean: leanPod, whole: nil} {
		got, token, err := readPage(body, filter)
		if err != nil || token != "more" || !equality.Semantic.DeepEqual(got, []corev1.Pod{*want, *want}) {
			t.Errorf("got %q, %v and\n%v\nwant twice\n%v", token, err, got, want)
		}
	}
	for cut := range bytes.Index(body, raw) + len(raw) {
		if _, _, err := readPage(body[:cut], leanPod); !errors.Is(err, ErrAway) {
			t.Fatalf("a page that breaks off after %d bytes gave %v", cut, err)
		}
	}
	if _, _, err := readPage([]byte(`{"kind": "PodList", "items": []}`), nil); err == nil || errors.Is(err, ErrAway) {
		t.Errorf("an answer in JSON gave %v", err)
	}
}

func readPage(body []byte, filter sieve) (pods []corev1.Pod, token string, err error) {
	var p page
	if err = p.begin(bytes.NewReader(body)); err == nil {
		err = decodePods(&p, filter, func(pod *corev1.Pod) { pods = append(pods, *pod) })
	}
	return pods, p.Continue, err
}
