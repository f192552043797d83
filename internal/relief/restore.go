package relief

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/k3s-budget/k3s-budget/internal/fit"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/kube/resize"
)

// Restore raises each relieved pod as far as its node has room: a raise with
// none would be counted by the scheduler, and block every new pod.
func Restore(ctx context.Context, api *kube.Client, now *fit.Cluster) ([]Move, error) {
	pods := Relieved(now)
	// The smallest first, so that as many as possible are whole again.
	slices.SortStableFunc(pods, func(a, b *fit.Pod) int { return cmp.Compare(a.Real.CPU-a.Requests.CPU, b.Real.CPU-b.Requests.CPU) })
	free := now.Free()
	var moves []Move
	for _, pod := range pods {
		from := fit.Requests(resize.Lowered(pod.Pod, nil)).CPU
		// What the pod's status still shows is its own already.
		room := int64(math.MaxInt32)
		if pod.Spec.NodeName != "" {
			room = free[pod.Spec.NodeName].CPU + pod.Requests.CPU - from
		}
		added, lacking, err := resize.Raise(ctx, api, pod.Pod, room)
		move := Move{pod, from, min(from+added, pod.Real.CPU), err}
		switch {
		case errors.Is(err, kube.ErrAway):
			return moves, err
		case err != nil:
			move.To = from
		case lacking > 0:
			move.Why = fmt.Errorf("no room for the other %dm", lacking)
		}
		free[pod.Spec.NodeName] = free[pod.Spec.NodeName].Minus(fit.Amount{CPU: max(0, move.To-pod.Requests.CPU)})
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
