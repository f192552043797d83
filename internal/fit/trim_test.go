package fit

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

func TestTrimmedPodKeepsAllThatTheSchedulerReads(t *testing.T) {
	const container = `{name: c, restartPolicy: Always, ports: [{containerPort: 80, hostPort: 80}],
    resources: {requests: {cpu: 5m, ephemeral-storage: 1Gi, example.com/gpu: 1}}, resizePolicy: [{resourceName: cpu, restartPolicy: RestartContainer}]}`
	const status = `{name: c, restartCount: 2, state: {running: {}}, allocatedResources: {cpu: 6m}, resources: {requests: {cpu: 7m}}}`
	var want corev1.Pod
	if err := yaml.UnmarshalStrict([]byte(`
metadata: {name: p, uid: u, labels: {a: b}, annotations: {k3s-budget/lowered: note}, ownerReferences: [{kind: Job}]}
spec:
  nodeName: node
  priority: 3
  overhead: {cpu: 1m}
  resources: {requests: {cpu: 1}}
  tolerations: [{key: k}]
  affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: host}]}}
  topologySpreadConstraints: [{topologyKey: host}]
  volumes: [{name: a, persistentVolumeClaim: {claimName: a}}, {name: b, ephemeral: {}}]
  containers: [`+container+`]
  initContainers: [`+container+`]
status: {qosClass: Burstable, conditions: [{type: Ready}], containerStatuses: [`+status+`], initContainerStatuses: [`+status+`]}`), &want); err != nil {
		t.Fatal(err)
	}
	whole := want.DeepCopy()
	whole.Annotations["other"], whole.ManagedFields = "x", []metav1.ManagedFieldsEntry{{Manager: "kubelet"}}
	whole.Spec.Volumes = append(whole.Spec.Volumes, corev1.Volume{VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{}}})
	whole.Spec.Containers[0].Ports = append(whole.Spec.Containers[0].Ports, corev1.ContainerPort{ContainerPort: 81})
	whole.Spec.Containers[0].Env, whole.Spec.InitContainers[0].Image = []corev1.EnvVar{{Name: "e"}}, "image"
	whole.Status.ContainerStatuses[0].ImageID = "id"
	if got := trim(whole); !equality.Semantic.DeepEqual(got, &want) {
		t.Errorf("got\n%v\nwant\n%v", got, &want)
	}
}
