package relief

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/k3s-budget/k3s-budget/internal/fit"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/kube/resize"
	"github.com/k3s-budget/k3s-budget/internal/kube/units"
)

// Restore raises each lowered pod that it picks as far as its node has room: a
// raise with none would be counted by the scheduler, and block every new pod.
func Restore(ctx context.Context, api *kube.Client, now *fit.Cluster, picks func(*fit.Pod) bool) ([]Move, error) {
	pods := slices.DeleteFunc(slices.Clone(now.Pods), func(p *fit.Pod) bool {
		return resize.LoweredFor(p.Pod) == "" || p.DeletionTimestamp != nil || !picks(p)
	})
	whole := func(p *fit.Pod) int64 { return fit.Requests(resize.Original(p.Pod)).CPU }
	// The smallest first, so that as many as possible are whole again.
	slices.SortStableFunc(pods, func(a, b *fit.Pod) int { return cmp.Compare(whole(a)-a.Requests.CPU, whole(b)-b.Requests.CPU) })
	free := now.Free()
	var moves []Move
	for _, pod := range pods {
		from, node := fit.Requests(resize.Lowered(pod.Pod, nil)), pod.Spec.NodeName
		// What the pod's status still shows is its own already.
		room := free[node].Plus(pod.Requests).Minus(from)
		if node == "" && resize.LoweredFor(pod.Pod) == resize.Room {
			// It was lowered so that it can start.
			continue
		} else if node == "" {
			room = fit.Amount{CPU: math.MaxInt32}
		}
		added, lacking, err := resize.Raise(ctx, api, pod.Pod, resize.Amounts{corev1.ResourceCPU: room.CPU, corev1.ResourceMemory: room.Memory * 1000})
		move := Move{pod, from.CPU, min(from.CPU+added[corev1.ResourceCPU], whole(pod)), err}
		switch {
		case errors.Is(err, kube.ErrAway):
			return moves, err
		case err != nil:
			move.To = from.CPU
		case len(lacking) > 0:
			move.Why = errors.New("no room for the other " + units.Lack(lacking[corev1.ResourceCPU], lacking[corev1.ResourceMemory]/1000))
		}
		to := fit.Amount{CPU: move.To, Memory: from.Memory + added[corev1.ResourceMemory]/1000}
		free[node] = free[node].Minus(to.Beyond(pod.Requests))
		moves = append(moves, move)
	}
	return moves, nil
}

// Relieved lists the pods that relief has lowered and not wholly restored.
func Relieved(now *fit.Cluster) []*fit.Pod {
	return slices.DeleteFunc(slices.Clone(now.Pods), func(p *fit.Pod) bool {
		return resize.LoweredFor(p.Pod) != resize.Relief || p.DeletionTimestamp != nil
	})
}
