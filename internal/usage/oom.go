package usage

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/k3s-budget/k3s-budget/internal/fit"
	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
)

// Kill is an OOM kill of a container. Samples a minute apart miss the climb
// that leads to one, so it is kept beside them.
type Kill struct {
	At time.Time
	// Limit is the memory limit that it had, or 0.
	Limit    int64
	Restarts int32
}

// Kills holds the last kill of each container.
type Kills map[Key]Kill

// Add keeps a kill unless a later one is known.
func (k Kills) Add(key Key, kill Kill) {
	if known, ok := k[key]; !ok || !kill.At.Before(known.At) {
		k[key] = kill
	}
}

// AddPod keeps the kills that a pod's status still shows.
func (k Kills) AddPod(pod *corev1.Pod) {
	containers := workload.Containers(&pod.Spec)
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		i := slices.IndexFunc(containers, func(c *corev1.Container) bool { return c.Name == status.Name })
		for _, end := range []*corev1.ContainerStateTerminated{status.LastTerminationState.Terminated, status.State.Terminated} {
			if i >= 0 && end != nil && end.Reason == "OOMKilled" {
				k.Add(KeyOf(&fit.Pod{Pod: pod}).With(status.Name), Kill{end.FinishedAt.UTC(), containers[i].Resources.Limits.Memory().Value(), status.RestartCount})
			}
		}
	}
}
