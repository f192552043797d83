package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/record"
	"github.com/k3s-budget/k3s-budget/internal/route/addon"
)

// Stance is how far a step may go.
type Stance struct {
	// DryRun looks and writes nothing.
	DryRun bool
	// MayRepair, if set, can put off a repair that no command has asked for.
	MayRepair func() error

	// insist is set for an operator's command, which has made its own checks.
	insist bool
}

// Step is one look at an entry, and the one write that followed, if any.
type Step struct {
	Change *plan.Change
	Item   record.Item
	// Moved says that something was written, so another step should follow at once.
	Moved bool
	// Did describes the write, unless it is not worth a word.
	Did string
	// Repaired says that the write undid drift.
	Repaired bool
	// Waiting is what a change under way still lacks.
	Waiting string
	// Problems are what stands in the way, or went wrong.
	Problems []error
}

func away(err error) bool { return errors.Is(err, kube.ErrAway) }

// Passing reports whether an error is likely to go away by itself.
func Passing(err error) bool { return away(err) || errors.Is(err, plan.ErrNotYet) }

func goalOf(name string, item *record.Item) plan.Goal {
	goal := plan.Goal{Name: name, Entry: item.Applied.Entry, Previous: item.Applied.Entry, Origin: item.Origin}
	if p := item.Pending; p != nil {
		goal.Entry, goal.Moving = p.Target.Entry, true
		goal.Parting = p.Target.Reverted && p.Stage != record.Release && addon.Takes(name)
	}
	return goal
}

// Advance takes an entry one step toward what the record says.
func (e *Engine) Advance(ctx context.Context, name string, stance Stance) (*Step, error) {
	if !stance.DryRun {
		unlock, err := e.lock(ctx)
		if err != nil {
			return nil, err
		}
		defer unlock()
	}
	step, err := e.advance(ctx, name, stance)
	if errors.Is(err, kube.ErrStale) {
		return &Step{Moved: true}, nil
	}
	return step, err
}

func (e *Engine) advance(ctx context.Context, name string, stance Stance) (*Step, error) {
	snap, err := e.Record(ctx)
	if err != nil {
		return nil, err
	}
	item := snap.Items[name]
	if item == nil {
		return nil, hint.With(fmt.Errorf("%s is no longer in the record", name), "run the command again")
	}
	if !stance.DryRun && e.API != nil {
		if err := snap.Save(ctx); err != nil {
			return nil, err
		}
	}
	goal := goalOf(name, item)
	goal.Insist = stance.insist
	changes, err := e.lookAt(ctx, snap, goal)
	if err != nil {
		return nil, err
	}
	c := changes[0]
	if c.Origin != nil && c.Writable() && c.Refusal == nil && !c.Origin.Equal(item.Origin) && !stance.DryRun {
		snap.Change(name).Origin = c.Origin
		return &Step{Moved: true}, snap.Save(ctx)
	}
	step := &Step{Change: c}
	defer func() { step.Item, step.Problems = *item, append(step.Problems, snap.Warnings...) }()

	if item.Pending != nil && e.API != nil && !stance.DryRun {
		if err := e.settle(ctx, snap, step, stance); err != nil || step.Moved {
			return step, err
		}
	}
	if c.Next == nil || slices.ContainsFunc(snap.Moving(name), snap.MakingRoom) {
		return step, nil
	}
	if err := e.permit(ctx, item, c, stance); err != nil {
		step.Problems = append(step.Problems, err)
		return step, nil
	}
	if stance.DryRun {
		return step, nil
	}
	// The record is written before any change, so if it still stands, what was
	// just seen is not the work of a command that this look knew nothing of.
	if err := snap.Current(ctx); err != nil {
		return nil, err
	}
	err = c.Next.Do(ctx)
	if err != nil && stance.insist && item.Pending != nil && !undoing(item) && !away(err) && !errors.Is(err, kube.ErrStale) {
		return step, e.fail(ctx, snap, step, err)
	}
	step.Moved, step.Did, step.Repaired = err == nil, c.Next.Done, repairs(item, c)
	return step, err
}

func repairs(item *record.Item, c *plan.Change) bool {
	return c.Next.Purpose == plan.Repair && item.Pending == nil
}

// permit makes the checks that a command would have made, for a write that nobody asked for.
func (e *Engine) permit(ctx context.Context, item *record.Item, c *plan.Change, stance Stance) error {
	if stance.insist || c.Next.Purpose == plan.Tidy {
		return nil
	}
	repair := repairs(item, c)
	switch {
	case repair && time.Now().Before(item.PausedUntil):
		return hint.With(fmt.Errorf("paused until %s, so the drift stands", item.PausedUntil.Local().Format(time.DateTime)), "k3s-budget resume ends the pause")
	case repair && len(c.Edits) > 0 && c.Goal.Entry != nil:
		return hint.With(fmt.Errorf("not repairing, as %w", editsLost(c)), "undo the edits, or run k3s-budget apply --overwrite-edits")
	case stance.DryRun:
		return nil
	}
	if err := check(ctx, c); err != nil {
		return err
	}
	if c.Refusal != nil || !repair {
		return c.Refusal
	}
	if stance.MayRepair != nil {
		if err := stance.MayRepair(); err != nil {
			return err
		}
	}
	if c.Goal.Entry == nil {
		// The revert that this finishes made its own room, on another server.
		return nil
	}
	return e.roomForRepair(ctx, c)
}
