package pods

import (
	"context"
	"errors"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/fit"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/kube/resize"
	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
	"github.com/k3s-budget/k3s-budget/internal/relief"
)

// move is what one running pod lacks of its goal.
type move struct {
	pod *corev1.Pod
	// to holds the requests that are to change, and after is the pod with them.
	to    budget.Values
	after *corev1.Pod
	// obstacle says why the pod cannot be resized.
	obstacle error
}

// moveOf compares a pod with the owner's requests, overlaid with the budget.
func moveOf(pod *corev1.Pod, budgeted budget.Values) move {
	m, now, goal := move{pod: pod, to: budget.Values{}}, requests(pod), ownersRequests(pod)
	for field, value := range budgeted {
		if goal.Has(field) {
			goal[field] = value
		}
	}
	for field, value := range goal {
		if !value.Equal(now[field]) {
			m.to[field] = value
		}
	}
	if len(m.to) == 0 {
		return m
	}
	m.after = resize.Original(pod).DeepCopy()
	workload.SetValues(&m.after.Spec, m.to)
	if m.obstacle = resize.Hindrance(pod, m.after); newerNote(pod) {
		m.obstacle = errors.New("a newer k3s-budget has set its requests")
	}
	return m
}

func (m move) due() bool { return len(m.to) > 0 && m.obstacle == nil }

// resizeAll gives each pod its requests. A raise waits, as a lowered pod, until its node has room.
func resizeAll(ctx context.Context, api *kube.Client, moves []move) error {
	raised := map[types.UID]bool{}
	for _, m := range moves {
		if _, has := noted(m.pod); !has {
			if err := resize.Annotate(ctx, api, m.pod, noteAnnotation, new(noteOf(m.pod))); err != nil {
				return err
			}
		}
		owed, err := resize.Set(ctx, api, m.pod, m.after)
		if raised[m.pod.UID] = owed; err != nil {
			return err
		}
	}
	if !slices.Contains(slices.Collect(maps.Values(raised)), true) {
		return nil
	}
	now, err := fit.Read(ctx, api)
	if err == nil {
		_, err = relief.Restore(ctx, api, now, func(pod *fit.Pod) bool { return raised[pod.UID] && resize.LoweredFor(pod.Pod) == resize.Room })
	}
	return err
}

// granted reports whether the kubelet has given a running pod what its spec asks for.
func granted(pod *corev1.Pod) bool {
	for _, status := range slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses) {
		for _, c := range workload.Containers(&pod.Spec) {
			if c.Name != status.Name || status.State.Running == nil || status.Resources == nil {
				continue
			}
			// The runtime rounds the smallest CPU requests up.
			asked, has := c.Resources.Requests, status.Resources.Requests
			if max(asked.Cpu().MilliValue(), 2) != max(has.Cpu().MilliValue(), 2) || !asked.Memory().Equal(*has.Memory()) {
				return false
			}
		}
	}
	return true
}
