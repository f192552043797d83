package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/k3s-budget/k3s-budget/internal/fit"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
	"github.com/k3s-budget/k3s-budget/internal/record"
)

// nothing is a workload with no pods.
var nothing = func() *workload.Workload {
	w := new(workload.Workload)
	w.Spec.Replicas = new(int32(0))
	return w
}()

// act carries out a step's effect, and reports whether Next should be asked
// again, with what that has added to the observation.
func (s *stepper) act(ctx context.Context, step *Step) (again bool, err error) {
	switch step.Kind {
	case TryWrite:
		refusal := tryWrite(ctx, s.change)
		if refusal == nil && s.item.Change == nil {
			// A change under way has had its pod admitted in its first stage.
			refusal = s.admit(ctx, s.change)
		}
		if s.seen.DryRun = (&DryRun{refusal}); kube.Unanswered(refusal) {
			return false, refusal
		}
		return true, nil
	case MeasureRoom:
		s.seen.Room, s.verdict, err = s.measureRoom(ctx, s.change, s.item)
		return true, err
	case MeasureJob:
		s.seen.Room, _, err = s.roomFor(ctx, func(now *fit.Cluster) fit.Verdict {
			return now.Try(fit.Step{Before: nothing, After: nothing, Job: s.change.Store.Job})
		})
		if room := s.seen.Room; room != nil && room.Shrink {
			room.Short = errors.New("the node is full")
		}
		return true, err
	}
	if step.RaisePods {
		// Whatever cannot be raised now, the agent raises later.
		if err := away(s.raisePods(ctx, s.change.Live)); err != nil {
			return false, err
		}
	}
	if err := s.save(ctx, step); err != nil {
		return false, err
	}
	switch step.Kind {
	case Write:
		step.Did, err = s.change.Next.Done, s.change.Next.Do(ctx)
	case WriteStore:
		step.Did, err = s.change.Store.Next.Done, s.change.Store.Next.Do(ctx)
	case LowerPods:
		step.Did, err = s.lowerPods(ctx, s.verdict)
	case LowerPending:
		step.Did, err = s.lowerPending(ctx, s.change.Live)
	case DeleteBlocker:
		pod := s.seen.Rollout.Blocker
		step.Did = "deleted pod " + pod.Name + ", which is not ready and holds up its own replacement"
		err = s.API.Delete(ctx, kube.Pods.Named(s.change.Live.Namespace, pod.Name), pod.UID)
	}
	if err == nil {
		return false, nil
	}
	if step.Did = ""; step.Kind == DeleteBlocker || errors.Is(err, kube.ErrAway) || errors.Is(err, kube.ErrStale) || ctx.Err() != nil {
		return false, err
	}
	// Next decides whether a write that failed is the end of the change.
	s.seen.WriteError = err
	return true, nil
}

// save records the step's item. The record is written before any change, so if
// the entry's item still stands, what was just seen is not the work of a
// command that this look knew nothing of.
func (s *stepper) save(ctx context.Context, step *Step) error {
	stands := func(r *record.Record) error {
		for _, name := range append(s.snap.Batch(s.item.Batch()), s.name) {
			if !r.Item(name).Same(s.snap.Item(name)) {
				return fmt.Errorf("the record: %w", kube.ErrStale)
			}
		}
		return nil
	}
	if step.Item.Same(s.item) {
		now, err := s.Store.Load(ctx)
		if err != nil {
			return err
		}
		return stands(&now.Record)
	}
	saved, err := s.Store.Update(ctx, func(r *record.Record) error {
		if err := stands(r); err != nil {
			return err
		}
		r.Put(s.name, step.Item)
		return nil
	})
	if err == nil {
		s.snap, s.item, step.Warnings = saved, saved.Item(s.name), append(step.Warnings, saved.Warnings...)
	}
	return err
}
