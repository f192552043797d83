package resize

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/k3s-budget/k3s-budget/internal/kube"
)

// differences returns the requests of after that pod lacks.
func differences(pod, after *corev1.Pod) requests {
	changes, now := requests{}, resizable(pod)
	for i, c := range resizable(after) {
		for name, q := range c.Resources.Requests {
			if has, ok := now[i].Resources.Requests[name]; !ok || !has.Equal(q) {
				changes.set(c.Name, name, q)
			}
		}
	}
	return changes
}

func qos(pod *corev1.Pod) corev1.PodQOSClass {
	some, all := false, true
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
			request, limit := c.Resources.Requests[name], c.Resources.Limits[name]
			some, all = some || !request.IsZero() || !limit.IsZero(), all && !limit.IsZero() && request.Equal(limit)
		}
	}
	switch {
	case all:
		return corev1.PodQOSGuaranteed
	case some:
		return corev1.PodQOSBurstable
	}
	return corev1.PodQOSBestEffort
}

// Hindrance says why a pod cannot be resized to the requests of after, or returns nil.
func Hindrance(pod, after *corev1.Pod) error {
	before := Original(pod)
	if qos(before) != qos(after) {
		return fmt.Errorf("its QoS class would change from %s", qos(before))
	}
	for i, c := range before.Spec.InitContainers {
		if c.RestartPolicy == nil && !equality.Semantic.DeepEqual(c.Resources, after.Spec.InitContainers[i].Resources) {
			return errors.New("an init container cannot be resized")
		}
	}
	for i, c := range resizable(before) {
		if len(c.Resources.Requests) > len(resizable(after)[i].Resources.Requests) {
			return errors.New("a request cannot be removed in place")
		}
	}
	for _, c := range resizable(after) {
		for name, limit := range c.Resources.Limits {
			if request := c.Resources.Requests[name]; request.Cmp(limit) > 0 {
				return fmt.Errorf("its %s limit is %s", name, &limit)
			}
		}
	}
	changing := corev1.ResourceList{}
	for _, list := range differences(before, after) {
		maps.Copy(changing, list)
	}
	return Obstacle(pod, changing)
}

// TrySet asks the API whether it would let a pod have the requests of after, and changes nothing.
func TrySet(ctx context.Context, api *kube.Client, pod, after *corev1.Pod) error {
	return unlessGone(send(ctx, api, pod, differences(pod, after), true))
}

// Set makes the requests of after a pod's own. It lowers at once. What it would
// have to raise it notes, as for a lowered pod, for Raise to add when there is
// room, and it reports whether there is any of that.
func Set(ctx context.Context, api *kube.Client, pod, after *corev1.Pod) (owed bool, err error) {
	n, now := note{1, pod.UID, cmp.Or(LoweredFor(pod), Room), requests{}}, requests{}
	present := resizable(pod)
	for container, list := range differences(pod, after) {
		has := present[slices.IndexFunc(present, func(c *corev1.Container) bool { return c.Name == container })].Resources.Requests
		for name, q := range list {
			if was, ok := has[name]; q.Cmp(was) <= 0 || pod.Spec.NodeName == "" {
				now.set(container, name, q)
			} else if n.Requests.set(container, name, q); !ok {
				now.set(container, name, was)
			}
		}
	}
	var text *string
	if owed = len(n.Requests) > 0; owed {
		encoded, _ := json.Marshal(n) // It is plain data.
		text = new(string(encoded))
	}
	if owed || LoweredFor(pod) != "" {
		err = Annotate(ctx, api, pod, Annotation, text)
	}
	if err == nil && len(now) > 0 {
		err = send(ctx, api, pod, now, false)
	}
	return owed, unlessGone(err)
}
