package workload

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/kube/resize"
)

// Custom reports whether the workload is of a kind that only its pods speak for, such as an operator's.
func (w *Workload) Custom() bool { return w.kind().Name() == "" }

// FromPods returns the workload that controls some pods directly, or nil if it
// has none. Its template is the first of them. The address's kind is in lower case.
func FromPods(ctx context.Context, api *kube.Client, at budget.Address) (w *Workload, err error) {
	err = api.EachPod(ctx, at.Namespace, "", func(pod *corev1.Pod) {
		controller := metav1.GetControllerOfNoCopy(pod)
		if controller == nil || !strings.EqualFold(controller.Kind, at.Kind) || controller.Name != at.Name || pod.DeletionTimestamp != nil {
			return
		}
		if w == nil {
			w = &Workload{TypeMeta: metav1.TypeMeta{APIVersion: controller.APIVersion, Kind: controller.Kind}}
			w.Namespace, w.Name, w.UID, w.Spec.Replicas = at.Namespace, at.Name, controller.UID, new(int32(0))
			w.Spec.Template.Labels, w.Spec.Template.Spec = pod.Labels, *resize.Original(pod).Spec.DeepCopy()
			// The API sets these itself, or refuses them in a new pod.
			spec := &w.Spec.Template.Spec
			spec.NodeName, spec.EphemeralContainers, spec.Priority, spec.PreemptionPolicy, spec.Overhead = "", nil, nil, nil, nil
		}
		*w.Spec.Replicas++
	})
	return w, err
}
