package engine

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/fit"
	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/kube/resize"
	"github.com/k3s-budget/k3s-budget/internal/kube/units"
	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/record"
)

const (
	poll = 200 * time.Millisecond
	// slowestRetry is the longest pause between tries of a write that keeps losing, or that the API keeps failing.
	slowestRetry = 2 * time.Second

	resumeHint = "the change is recorded: the k3s-budget agent or the next run finishes it, or rolls it back"
)

// change records a target first, and then works toward it.
func (e *Engine) change(ctx context.Context, c *plan.Change, run Run) (plan.Result, error) {
	if err := e.persist(ctx, c.Goal.Name, run, func() error { return e.begin(ctx, c, run) }); err != nil {
		return plan.ResultNotStarted, err
	}
	return e.runToCompletion(ctx, c.Goal.Name, c.Goal.Entry, run)
}

// finishStoring steps an entry through the last stage of its change, and puts what came of that in the plan's change.
func (e *Engine) finishStoring(ctx context.Context, c *plan.Change, run Run) error {
	for {
		step, err := e.stepPersistently(ctx, c.Goal.Name, run)
		if err != nil {
			return c.About(err)
		}
		if step.Change != nil && step.Change.Note != "" {
			c.HeldBy, c.Note = step.Change.HeldBy, step.Change.Note
		}
		if change := step.Item.Change; change == nil || change.Stage != record.Storing {
			return nil
		}
		if !step.Moved() {
			sleep(ctx, poll)
		}
	}
}

func (e *Engine) stepPersistently(ctx context.Context, name string, run Run) (step *Step, err error) {
	err = e.persist(ctx, name, run, func() (err error) {
		step, err = e.Step(ctx, name, StepOptions{Actor: Operator})
		return err
	})
	if err != nil {
		return nil, hint.With(err, resumeHint)
	}
	tell(name, step, run)
	return step, nil
}

// begin records a change. Without the cluster none can be watched, so the target is recorded as applied at once.
func (e *Engine) begin(ctx context.Context, c *plan.Change, run Run) error {
	seen := e.observe(Operator, record.Item{}, c)
	if e.hasPods(c) {
		// The entries ahead of this one may have taken minutes.
		now := *c
		live, err := kube.Get[workload.Workload](ctx, e.API, c.Live.Ref())
		if now.Live = live; live != nil && !live.Settled() {
			_, err = e.readPods(ctx, &now, &seen)
		}
		if err != nil {
			return err
		}
	}
	terms := record.Change{TimeoutSeconds: int64(math.Ceil(run.Timeout.Seconds())), AllowEviction: run.AllowEviction, OverwriteEdits: run.OverwriteEdits, NoWait: !run.Wait}
	saved, err := e.Store.Update(ctx, func(r *record.Record) error {
		item, target := r.Item(c.Goal.Name), record.To(c.Goal.Entry)
		switch {
		case item.Unknown != nil:
			return item.Unknown
		case e.API == nil:
			item.Applied, item.Change, item.Failure, item.Format1, item.Unsent = target, nil, nil, nil, true
		default:
			if c.Origin != nil && item.Origin.Equal(c.Goal.Origin) {
				item.Origin = c.Origin
			}
			item = Begin(item, target, terms, seen)
		}
		r.Put(c.Goal.Name, item)
		return nil
	})
	if err == nil {
		for _, warning := range saved.Warnings {
			run.Warn(warning)
		}
	}
	return err
}

// persist calls do until it neither loses to another writer nor goes unanswered,
// with growing pauses, for as long as the run's timeout.
func (e *Engine) persist(ctx context.Context, name string, run Run, do func() error) error {
	began := time.Now()
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, slowestRetry) {
		err := do()
		switch {
		case ctx.Err() != nil:
			return errors.New("interrupted")
		case !errors.Is(err, kube.ErrStale) && !kube.Unanswered(err) || time.Since(began) > run.Timeout+2*slowestRetry:
			return err
		case errors.Is(err, kube.ErrAway):
			run.Progress(name, "waiting for the cluster to answer")
			e.reconnect(ctx)
		case errors.Is(err, kube.ErrFailed):
			run.Progress(name, "trying again: "+err.Error())
		}
		sleep(ctx, pause)
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// runToCompletion steps an entry until its change has ended, one way or the other.
func (e *Engine) runToCompletion(ctx context.Context, name string, target *budget.Entry, run Run) (plan.Result, error) {
	for pause := poll / 8; ; {
		step, err := e.stepPersistently(ctx, name, run)
		if err != nil {
			return plan.ResultStarted, err
		}
		if result, err := conclude(step, target, run.Wait); result != "" {
			if err == nil && result != plan.ResultStarted {
				warnOfRest(step, result, run)
			} else if step.Item.Failure != nil {
				err = e.tellOfLowered(ctx, step, err)
			}
			return result, err
		}
		if !step.Moved() {
			sleep(ctx, pause)
			pause = min(2*pause, poll)
		}
	}
}

func tell(name string, step *Step, run Run) {
	for _, warning := range step.Warnings {
		run.Warn(step.Change.About(warning))
	}
	switch {
	case step.Did != "":
		run.Progress(name, step.Did)
	case step.Waiting != "" && !step.Moved():
		run.Progress(name, "waiting for "+step.Waiting)
	}
}

// conclude returns the entry's result, or "" while there is more to do.
func conclude(step *Step, target *budget.Entry, wait bool) (plan.Result, error) {
	item, c := step.Item, step.Change
	if item.Change != nil && item.Change.Stage == record.Storing {
		// The change has its result, whatever comes of that stage.
		item.Change = nil
	}
	switch {
	case c == nil || item.Change != nil && item.Change.Direction == record.Rollback:
		return "", nil
	case item.Failure != nil && item.Failure.Result == record.RolledBack:
		return plan.ResultFailed, hint.With(item.Failure, "the previous state is restored: fix the problem above and run the command again")
	case item.Failure != nil:
		return plan.ResultFailed, hint.With(item.Failure, "fix the problem above; k3s-budget verify shows the current state")
	case !item.Heading().Entry.Equal(target):
		return plan.ResultFailed, hint.With(errors.New("another command has changed it meanwhile"), "see k3s-budget diff")
	case item.Change != nil && !wait && !step.Moved() && item.Change.Stage != record.Room && !c.Handover && len(c.Files) == 0:
		return plan.ResultStarted, nil
	case item.Change != nil || step.Moved() && !step.RaisePods:
		return "", nil
	case c.State == plan.Refused || c.State == plan.Unknown:
		return plan.ResultStarted, c.Reason
	case c.State == plan.Waiting:
		return plan.ResultStarted, nil
	case target == nil && item.OriginLost:
		return plan.ResultValuesUnknown, nil
	case c.InPlace && c.State == plan.RestartNeeded:
		return plan.ResultRestartNeeded, nil
	case len(step.Rollout.Behind) > 0 && (target != nil || step.Rollout.Excused > 0):
		// The old pods of a reverted workload that is merely broken go by themselves once it is fixed.
		return plan.ResultRestartNeeded, nil
	case target == nil:
		return plan.ResultReverted, nil
	}
	return plan.ResultApplied, nil
}

// tellOfLowered keeps a rollback that has left pods lowered from saying that all is as before.
func (e *Engine) tellOfLowered(ctx context.Context, step *Step, failure error) error {
	pods, _ := e.lowered(ctx, step.Change.Live) // The failure is what matters if they cannot be read.
	var all []string
	for _, pod := range pods {
		all = append(all, fmt.Sprintf("pod %s is lowered to %s of CPU, from %s", pod.Name, units.CPU(fit.Requests(resize.Lowered(pod, nil)).CPU), units.CPU(fit.Requests(resize.Original(pod)).CPU)))
	}
	if len(all) == 0 {
		return failure
	}
	return hint.With(failure, "the workload has its earlier values again, but other pods have taken its room, so "+strings.Join(all, "; ")+". The k3s-budget agent raises it when there is room")
}

// warnOfRest says what a change that has ended leaves undone.
func warnOfRest(step *Step, result plan.Result, run Run) {
	warn := func(text, advice string) { run.Warn(step.Change.About(hint.With(errors.New(text), advice))) }
	r := step.Rollout
	if result == plan.ResultValuesUnknown {
		warn("its original values are unknown, as k3s-budget's record of them was lost, so it may still have the budget's",
			"apply its manifest or chart again; a server that still has the old record in its cache restores them by itself")
	}
	if c := step.Change; c.InPlace && c.State == plan.RestartNeeded {
		run.Warn(c.About(c.Reason))
	}
	if len(r.Behind) > 0 {
		warn(strings.Join(r.Behind, "; "), "each pod gets the new values when it is replaced")
	}
	if len(r.Down) > 0 {
		warn("not waiting for its pods on nodes that are not Ready: "+strings.Join(r.Down, ", "), "see kubectl get nodes")
	}
	if r.Lacking > 0 {
		warn("it lacks "+units.Count(int(r.Lacking), "ready pod")+", as it did before", "see kubectl -n "+step.Change.Live.Namespace+" get pods")
	}
}
