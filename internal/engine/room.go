package engine

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/k3s-budget/k3s-budget/internal/fit"
	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/kube/resize"
	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/record"
)

// verdict says how one change fits the cluster as it is at this moment.
func (e *Engine) verdict(ctx context.Context, c *plan.Change, undoing bool) (fit.Verdict, *fit.Cluster, error) {
	step, moves := stepOf(c, undoing)
	reserves := c.Reserve != nil && !c.Reserve.Written
	if !moves && !reserves || e.API == nil {
		return fit.Verdict{}, nil, nil
	}
	now, err := fit.Read(ctx, e.API)
	if err != nil {
		return fit.Verdict{}, nil, err
	}
	if reserves {
		return fit.Verdict{Short: now.Reserving(c.Reserve)}, now, nil
	}
	return now.Try(step), now, nil
}

// makeRoom is the first stage of every change, during which no server writes.
// It ends once the rollout fits the cluster as it then is.
func (e *Engine) makeRoom(ctx context.Context, snap *record.Snapshot, step *Step) error {
	c := step.Change
	item := snap.Items[c.Goal.Name]
	verdict, now, err := e.verdict(ctx, c, undoing(item))
	if err != nil {
		return err
	}
	late, short := time.Now().After(item.Pending.Deadline), shortfall(verdict.Short)
	if verdict.Shrink == nil && short == nil {
		return e.enter(ctx, snap, step, record.Roll)
	}
	stopping := slices.ContainsFunc(now.Pods, func(p *fit.Pod) bool {
		return p.DeletionTimestamp != nil && time.Until(p.DeletionTimestamp.Time).Abs() < time.Minute
	})
	switch {
	case stopping && !late:
		step.Waiting = "terminating pods to give up their room"
		return nil
	case short == nil && !late:
		step.Waiting = "the old pods to give up their room"
		if short = e.shrink(ctx, verdict, step); short == nil || away(short) {
			return short
		}
	case short == nil:
		short = errors.New("the old pods did not give up their room in time")
	}
	// A rollback goes ahead regardless: an addon left broken costs more than a pod that moves.
	if item.Failure != "" || item.Pending.AllowEviction && (verdict.Short == nil || errors.Is(short, plan.ErrEviction)) {
		step.Problems = append(step.Problems, errors.New("going ahead: "+short.Error()))
		return e.enter(ctx, snap, step, record.Roll)
	}
	return e.fail(ctx, snap, step, short)
}

// toShrink lists the pods that are to make room for a step.
func toShrink(verdict fit.Verdict) []*fit.Pod {
	return slices.DeleteFunc(slices.Clone(verdict.Old), func(pod *fit.Pod) bool {
		return verdict.Shrink == nil || resize.Obstacle(pod.Pod, verdict.Shrink) != nil
	})
}

// checkShrinks puts the plan's lowering before admission, where a LimitRange or a policy may refuse it.
func (e *Engine) checkShrinks(ctx context.Context, p *plan.Plan) error {
	for _, verdict := range p.Forecast.Verdicts {
		for _, pod := range toShrink(verdict) {
			i := slices.IndexFunc(p.Changes, func(c *plan.Change) bool { return c.Shrinks && pod.Of(c.Live) })
			if i < 0 {
				continue
			}
			if err := resize.Try(ctx, e.API, pod.Pod, verdict.Shrink); away(err) {
				return err
			} else if err != nil {
				p.Changes[i].Shrinks = false
				p.Changes[i].Eviction = hint.With(fmt.Errorf("%w or leave its new pod Pending, as the old pod cannot make room: %w", plan.ErrEviction, err),
					"let that pod be lowered, or free some room on "+pod.Spec.NodeName+"; or pass --allow-eviction")
			}
		}
	}
	return nil
}

func (e *Engine) shrink(ctx context.Context, verdict fit.Verdict, step *Step) error {
	for _, pod := range toShrink(verdict) {
		lowered, err := resize.Lower(ctx, e.API, pod.Pod, verdict.Shrink, resize.Room)
		if err != nil {
			return err
		}
		if lowered {
			step.Did = "lowered the old pods' requests in place, to make room for the new ones"
		}
	}
	return nil
}

// unshrink raises the pods that made room for a rollout that did not replace them.
func (e *Engine) unshrink(ctx context.Context, w *workload.Workload) error {
	if w == nil {
		return nil
	}
	pods, err := w.Pods(ctx, e.API)
	for _, pod := range pods {
		if resize.LoweredFor(&pod) == resize.Room && pod.DeletionTimestamp == nil {
			_, _, raiseErr := resize.Raise(ctx, e.API, &pod, math.MaxInt64)
			err = errors.Join(err, raiseErr)
		}
	}
	return err
}

// roomForRepair refuses a repair that nobody asked for unless it fits as things stand.
func (e *Engine) roomForRepair(ctx context.Context, c *plan.Change) error {
	verdict, _, err := e.verdict(ctx, c, true)
	switch {
	case err != nil:
		return err
	case verdict.Short != nil:
		return hint.With(fmt.Errorf("not repairing: %w", shortfall(verdict.Short)), "k3s-budget diff shows what could make room")
	case verdict.Shrink != nil:
		return hint.With(errors.New("not repairing, as the node has no room to roll"), "k3s-budget apply makes room first")
	}
	return nil
}
