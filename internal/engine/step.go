package engine

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/fit"
	"github.com/k3s-budget/k3s-budget/internal/host/state"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/kube/owner"
	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/record"
)

// StepOptions say who takes a step.
type StepOptions struct {
	Actor Actor
	// Holdback, if set, puts off any repair.
	Holdback error
}

// Step is one look at an entry, and what followed.
type Step struct {
	// Change is nil if the entry could not be looked at, as another process is at work on it.
	Change *plan.Change
	// Item is the entry's item after the step.
	Item record.Item
	Effect
	// Did describes the write, unless it is not worth a word.
	Did string
	// Rollout is how the pods stood, if they were read.
	Rollout workload.Rollout
	// Warnings are the problems of this step, Effect's included.
	Warnings []error
}

// Moved reports whether something was written, so that another step should follow at once.
func (s *Step) Moved() bool { return s.Kind == LookAgain || s.Kind == Write || s.Kind == DeleteBlocker }

// errUnlocked says that a step has found work to do, and must look again under the entry's lock.
var errUnlocked = errors.New("the entry is not locked")

// Step takes an entry one step toward what the record says. It returns
// kube.ErrStale if another writer came first.
func (e *Engine) Step(ctx context.Context, name string, options StepOptions) (step *Step, err error) {
	defer func() {
		if errors.Is(err, kube.ErrAway) {
			e.memory.forgetStalls()
		}
	}()
	// The agent hears of each change to the record, so most of its looks need no request for it.
	read := e.Store.Last
	if options.Actor == Operator {
		read = e.Store.Load
	}
	snap, err := read(ctx)
	if err != nil {
		return nil, err
	}
	key := e.lockKey(name, snap.Item(name))
	if options.Actor == Reader || key == "" || snap.Item(name).Change == nil {
		if step, err = e.step(ctx, snap, name, options, key == ""); !errors.Is(err, errUnlocked) {
			return step, err
		}
	}
	unlock, err := e.StateDir.LockEntry(ctx, key)
	if errors.Is(err, state.ErrHeld) {
		return &Step{Item: snap.Item(name), Effect: Effect{Kind: Wait, Waiting: "another k3s-budget on this server to finish its step"}}, nil
	} else if err != nil {
		return nil, err
	}
	defer unlock()
	if snap, err = e.Store.Load(ctx); err != nil {
		return nil, err
	}
	return e.step(ctx, snap, name, options, true)
}

// lockKey names what this server's processes must take turns at: files, or an
// owner's one write. For the rest it is "", as the API refuses a stale write by itself.
func (e *Engine) lockKey(name string, item record.Item) string {
	switch batch := item.Batch(); {
	case e.Host == nil:
		return ""
	case e.routes.OnDisk(name):
		return name
	case batch != owner.Owner{}:
		return batch.Namespace + "_" + batch.Name
	}
	return ""
}

func goalOf(name string, item record.Item) plan.Goal {
	goal := plan.Goal{Target: plan.Target{Name: name}, Entry: item.Heading().Entry, Previous: item.Applied.Entry, Origin: item.Origin}
	switch change := item.Change; {
	case restores(change):
		goal.Direct, goal.Entry, goal.Origin = true, &budget.Entry{Name: name, Values: change.Drift}, nil
	case change != nil && change.Direction != record.Repair:
		goal.InProgress, goal.Handover = true, change.Target.Reverted && change.Stage != record.Release
	}
	return goal
}

// stepper carries out what Next decides for one look at an entry.
type stepper struct {
	*Engine
	snap    *record.Snapshot
	name    string
	item    record.Item
	change  *plan.Change
	seen    Observation
	pods    []*corev1.Pod
	verdict fit.Verdict
}

func (e *Engine) step(ctx context.Context, snap *record.Snapshot, name string, options StepOptions, mayWrite bool) (*Step, error) {
	s := &stepper{Engine: e, snap: snap, name: name, item: snap.Item(name)}
	if err := s.look(ctx, options); err != nil {
		return nil, err
	}
	step := &Step{Change: s.change, Rollout: s.seen.Rollout}
	for {
		step.Item, step.Effect = Next(s.item, s.seen)
		if step.Problem != nil {
			step.Warnings = append(step.Warnings, step.Problem)
		}
		idle := step.Item.Same(s.item) && (step.Kind == Rest || step.Kind == Wait)
		switch {
		case idle:
			return step, s.seen.WriteError
		case !mayWrite:
			return nil, errUnlocked
		}
		if again, err := s.act(ctx, step); !again || err != nil {
			return step, err
		}
	}
}

func (s *stepper) look(ctx context.Context, options StepOptions) error {
	goal := goalOf(s.name, s.item)
	goal.Interactive = options.Actor == Operator && goal.InProgress
	changes, err := s.inspect(ctx, snapGoals(s.snap, goal), s.snap)
	if err != nil {
		return err
	}
	c := changes[0]
	s.change, s.seen = c, s.observe(options.Actor, s.item, c)
	s.seen.Holdback = options.Holdback
	s.seen.PeerInRoom = slices.ContainsFunc(s.peers(), func(peer string) bool {
		change := s.snap.Items[peer].Change
		return change != nil && change.Stage == record.Room && change.Direction != record.Repair
	})
	// The controller's own figures are enough for a workload at rest.
	if s.hasPods(c) && s.seen.unwritten() == "" && (s.item.Change != nil || !c.Live.Settled()) {
		if s.pods, err = s.readPods(ctx, c, &s.seen); errors.Is(err, kube.ErrAway) {
			return err
		} else if err != nil {
			s.seen.Route, s.seen.Reason = plan.Unknown, err
		}
		if change := s.item.Change; change != nil && change.Planned != nil {
			s.seen.Altered = altered(change.Planned, s.seen.Rollout.Current)
		}
	}
	if s.seen.Stalled = s.memory.stalled(s.name, s.item, s.seen); s.item.Change != nil && s.seen.Stalled >= min(refusalGrace, s.item.Change.Timeout()) {
		s.explain(ctx, c, s.pods, &s.seen)
	}
	return nil
}

// peers lists the other entries of the same write.
func (s *stepper) peers() []string {
	return slices.DeleteFunc(s.snap.Batch(s.item.Batch()), func(peer string) bool { return peer == s.name })
}
