package workload

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/kube"
)

// OwnerOf returns the kind and name of a pod's workload: the pod itself, if it has none.
func OwnerOf(pod *corev1.Pod) (kind, name string) {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil || owner.Kind == "Node" {
		return "Pod", pod.Name
	}
	if name, ok := strings.CutSuffix(owner.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]); ok && owner.Kind == "ReplicaSet" {
		return kube.Deployments.Kind, name
	}
	return owner.Kind, owner.Name
}

// ByOwner sorts pods by their workload.
type ByOwner map[budget.Address][]*corev1.Pod

// Add files a pod under its workload.
func (b ByOwner) Add(pod *corev1.Pod) {
	kind, name := OwnerOf(pod)
	at := budget.Address{Namespace: pod.Namespace, Kind: kind, Name: name}
	b[at] = append(b[at], pod)
	if scheduled := jobSuffix.FindStringIndex(name); kind == "Job" && scheduled != nil {
		at.Kind, at.Name = "CronJob", name[:scheduled[0]]
		b[at] = append(b[at], pod)
	}
}

// JobSuffix matches what a CronJob adds to its own name for a Job: the minute for which it is scheduled.
const JobSuffix = `-[0-9]{8,}$`

var jobSuffix = regexp.MustCompile(JobSuffix)

// Address is where the workload is, with its kind.
func (w *Workload) Address() budget.Address {
	return budget.Address{Namespace: w.Namespace, Kind: w.Kind, Name: w.Name}
}

// Pods returns the workload's pods that have not finished, terminating ones included.
func (w *Workload) Pods(ctx context.Context, api *kube.Client) ([]*corev1.Pod, error) {
	selector, err := metav1.LabelSelectorAsSelector(cmp.Or(w.Spec.Selector, &metav1.LabelSelector{}))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", w.Ref(), err)
	}
	pods := ByOwner{}
	err = api.EachPod(ctx, w.Namespace, selector.String(), pods.Add)
	return pods[w.Address()], err
}

// PresentPods is Pods without those that are terminating.
func (w *Workload) PresentPods(ctx context.Context, api *kube.Client) ([]*corev1.Pod, error) {
	pods, err := w.Pods(ctx, api)
	return slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil }), err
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

// failing reports whether an unready pod shows a fault, and is not merely starting.
func failing(pod *corev1.Pod) bool {
	return slices.ContainsFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses), func(s corev1.ContainerStatus) bool {
		if waiting := s.State.Waiting; waiting != nil {
			return waiting.Reason != "" && waiting.Reason != "ContainerCreating" && waiting.Reason != "PodInitializing"
		}
		return s.State.Terminated != nil && s.State.Terminated.ExitCode != 0
	})
}

// startSeconds is how long the probes give the pod's containers that are on their first try at getting ready.
func startSeconds(pod *corev1.Pod) (longest int64) {
	statuses := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
	if failing(pod) || slices.ContainsFunc(statuses, func(s corev1.ContainerStatus) bool { return s.RestartCount > 0 }) {
		return 0
	}
	for _, c := range Containers(&pod.Spec) {
		if !slices.ContainsFunc(statuses, func(s corev1.ContainerStatus) bool { return s.Name == c.Name && s.State.Running != nil && !s.Ready }) {
			continue
		}
		if p := c.StartupProbe; p != nil {
			longest = max(longest, int64(p.InitialDelaySeconds)+int64(p.FailureThreshold)*int64(p.PeriodSeconds))
		}
		if p := c.ReadinessProbe; p != nil {
			longest = max(longest, int64(p.InitialDelaySeconds)+int64(p.PeriodSeconds))
		}
	}
	return longest
}

// DownNodes names the nodes that are not Ready.
func DownNodes(nodes []corev1.Node) map[string]bool {
	down := map[string]bool{}
	for _, node := range nodes {
		for _, c := range node.Status.Conditions {
			if c.Type == corev1.NodeReady && c.Status != corev1.ConditionTrue {
				down[node.Name] = true
			}
		}
	}
	return down
}

// Trouble says why the first unready pod is so, from its events, or "".
func Trouble(ctx context.Context, api *kube.Client, pods []*corev1.Pod) string {
	for _, pod := range pods {
		if pod.DeletionTimestamp != nil || Ready(pod) {
			continue
		}
		why := Unschedulable(pod)
		if why == "" {
			// The pod's phase is reason enough if the events cannot be read.
			why, _, _ = api.LastWarning(ctx, pod.Namespace, pod.UID)
		}
		return fmt.Sprintf("pod %s: %s", pod.Name, cmp.Or(why, string(pod.Status.Phase)+" and not ready"))
	}
	return ""
}

// CreateFailure returns the API's reason for refusing the controller a pod, or "".
func (w *Workload) CreateFailure(ctx context.Context, api *kube.Client) string {
	if w.kind().ReplicaSets {
		for _, c := range w.Status.Conditions {
			if c.Type == appsv1.DeploymentReplicaFailure && c.Status == corev1.ConditionTrue {
				return c.Message
			}
		}
		return ""
	}
	// Where the events cannot be read, the change times out instead.
	event, _, _ := api.LastWarning(ctx, w.Namespace, w.UID)
	if why, refused := strings.CutPrefix(event, "FailedCreate: "); refused {
		return why
	}
	return ""
}
