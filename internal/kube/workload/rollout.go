package workload

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k3s-budget/k3s-budget/internal/kube"
)

// Rolling says what the rollout still lacks, or "" once every pod is new and available.
func (w *Workload) Rolling() string {
	status, want := w.Status, w.Replicas()
	if w.PerNode() {
		status.Replicas, status.UpdatedReplicas, status.AvailableReplicas = want, status.UpdatedNumberScheduled, status.NumberAvailable
	}
	if w.Manual() {
		status.UpdatedReplicas = want
	}
	switch {
	case status.ObservedGeneration < w.Generation:
		return "the rollout to start"
	case status.UpdatedReplicas < want || status.AvailableReplicas < status.Replicas:
		return "the new pods to be ready"
	case status.Replicas > want:
		return "the old pods to stop"
	}
	return ""
}

// Pods returns the workload's pods that have not finished, terminating ones included.
func (w *Workload) Pods(ctx context.Context, api *kube.Client) ([]corev1.Pod, error) {
	selector, err := metav1.LabelSelectorAsSelector(w.Spec.Selector)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", w.Ref(), err)
	}
	var pods []corev1.Pod
	err = api.EachPod(ctx, w.Namespace, selector.String(), func(pod *corev1.Pod) { pods = append(pods, *pod) })
	return pods, err
}

// Trouble says why the rollout is not finishing, from the pods' events, or "".
func (w *Workload) Trouble(ctx context.Context, api *kube.Client) (string, error) {
	for _, c := range w.Status.Conditions {
		if c.Type == appsv1.DeploymentReplicaFailure && c.Status == corev1.ConditionTrue {
			return c.Message, nil
		}
	}
	pods, err := w.Pods(ctx, api)
	if err != nil {
		return "", err
	}
	for _, pod := range pods {
		if pod.DeletionTimestamp != nil || Ready(&pod) {
			continue
		}
		why := Unschedulable(&pod)
		if why == "" {
			if why, _, err = api.LastWarning(ctx, pod.Namespace, pod.UID); err != nil {
				return "", err
			}
		}
		if why == "" {
			why = string(pod.Status.Phase) + " and not ready"
		}
		return fmt.Sprintf("pod %s: %s", pod.Name, why), nil
	}
	return "", nil
}

// Ready reports whether the pod passes its readiness checks.
func Ready(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// Unschedulable returns the scheduler's reason for finding the pod no node, or "".
func Unschedulable(pod *corev1.Pod) string {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Reason == corev1.PodReasonUnschedulable {
			return c.Message
		}
	}
	return ""
}
