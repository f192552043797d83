package workload

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/kube/resize"
)

// Custom reports whether the workload is of a kind that only its pods speak for, such as an operator's.
func (w *Workload) Custom() bool { return w.kind().Name() == "" }

// ControlledBy lists a namespace's pods that a kind controls directly, by the
// name of their controller, and without those that are terminating.
func ControlledBy(ctx context.Context, api *kube.Client, namespace, kind string) (map[string][]*corev1.Pod, error) {
	pods := map[string][]*corev1.Pod{}
	err := api.EachPod(ctx, namespace, "", func(pod *corev1.Pod) {
		if controller := metav1.GetControllerOfNoCopy(pod); controller != nil && strings.EqualFold(controller.Kind, kind) && pod.DeletionTimestamp == nil {
			// A copy, so that the rest of its page can go.
			pods[controller.Name] = append(pods[controller.Name], new(*pod))
		}
	})
	return pods, err
}

// FromPods returns the workload that controls some pods directly, or nil if
// there are none. Its template is the first of them.
func FromPods(pods []*corev1.Pod) *Workload {
	if len(pods) == 0 {
		return nil
	}
	pod, controller := pods[0], metav1.GetControllerOfNoCopy(pods[0])
	w := &Workload{TypeMeta: metav1.TypeMeta{APIVersion: controller.APIVersion, Kind: controller.Kind}, MadeFrom: pods}
	w.Namespace, w.Name, w.UID, w.Spec.Replicas = pod.Namespace, controller.Name, controller.UID, new(int32(len(pods)))
	w.Spec.Template.Labels, w.Spec.Template.Spec = pod.Labels, *resize.Original(pod).Spec.DeepCopy()
	// The API sets these itself, or refuses them in a new pod.
	spec := &w.Spec.Template.Spec
	spec.NodeName, spec.EphemeralContainers, spec.Priority, spec.PreemptionPolicy, spec.Overhead = "", nil, nil, nil, nil
	return w
}
