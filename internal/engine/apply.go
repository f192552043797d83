package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/record"
)

// Run says how to carry a request out.
type Run struct {
	Wait           bool
	Timeout        time.Duration
	OverwriteEdits bool
	AllowEviction  bool
	// Progress is told of each write and, at every look, of what is awaited.
	Progress func(name, text string)
	// Warn is told of problems that do not end the run.
	Warn func(error)
	// Checking, if set, is told what is looked at before anything is written.
	Checking func(what string)
	// Step, if set, is told as each entry's change begins.
	Step func(step, steps int)
}

func (r Run) checking(what string) {
	if r.Checking != nil {
		r.Checking(what)
	}
}

// Apply plans, checks and runs a request, one entry at a time. A failed entry
// is rolled back and ends the run; earlier ones stay. An entry that cannot be
// read is left out, and is the run's error. The outcome is nil if there was no plan.
func (e *Engine) Apply(ctx context.Context, request Request, run Run) (*plan.Outcome, error) {
	if err := e.needCluster(); err != nil {
		return nil, err
	}
	request.overwriteEdits = run.OverwriteEdits
	run.checking("reading the workloads")
	p, err := e.Plan(ctx, request)
	if err != nil {
		return nil, err
	}
	if finished, err := e.finishOthers(ctx, p, run); err != nil {
		return nil, err
	} else if finished {
		if p, err = e.Plan(ctx, request); err != nil {
			return nil, err
		}
	}
	if e.API != nil && p.Differs() {
		run.checking("checking that the cluster accepts the changes, and that the new pods fit")
	}
	err = cmp.Or(e.Check(ctx, p), e.checkRecordSize(ctx, p))
	outcome := &plan.Outcome{Plan: p, Results: map[string]plan.Result{}}
	steps := 0
	for _, c := range p.Changes {
		if outcome.Results[c.Goal.Name] = e.resultSoFar(c); outcome.Results[c.Goal.Name] == plan.ResultNotStarted {
			steps++
		}
	}
	if err != nil {
		return outcome, err
	}
	for _, warning := range p.AllWarnings() {
		run.Warn(warning)
	}
	if err := refuse(p, request, run); err != nil {
		return outcome, err
	}
	defer e.guardRestart(ctx, run)
	var changed []*plan.Change
	for i, c := range p.Changes {
		run := run
		// On a tight node, a step must be over before the next can count on its room.
		run.Wait = run.Wait || p.Forecast != nil && p.Forecast.Tight && i < len(p.Changes)-1
		if outcome.Results[c.Goal.Name] != plan.ResultNotStarted {
			continue
		}
		if run.Step != nil {
			run.Step(len(changed)+1, steps)
		}
		outcome.Results[c.Goal.Name], err = e.change(ctx, c, run)
		if changed = append(changed, c); err != nil {
			err = c.About(err)
			break
		}
	}
	// Values are stored last, so that the entries of one owner share one write.
	for _, c := range changed {
		if result := outcome.Results[c.Goal.Name]; c.Store != nil && result != plan.ResultStarted && result != plan.ResultNotStarted && ctx.Err() == nil {
			err = cmp.Or(err, e.finishStoring(ctx, c, run))
		}
	}
	if err != nil {
		return outcome, err
	}
	return outcome, cmp.Or(e.repairRecord(ctx, p), p.Unread())
}

func (e *Engine) resultSoFar(c *plan.Change) plan.Result {
	switch {
	case c.State == plan.Unknown:
		return plan.ResultUnknown
	case !c.Writable():
		return plan.ResultSkipped
	case c.State == plan.Refused:
	case !c.Differs():
		return plan.ResultUnchanged
	case e.API == nil && c.Live == nil && !c.Unrecorded && !c.Due():
		// It is recorded already, and only k3s's first start is missing.
		return plan.ResultUnchanged
	}
	return plan.ResultNotStarted
}

func refuse(p *plan.Plan, request Request, run Run) error {
	if err := p.Refusal(); err != nil {
		return err
	}
	for _, c := range p.Changes {
		switch {
		case c.State == plan.Manual && len(request.Names) > 0 && c.Differs():
			return c.About(c.Reason)
		case c.Eviction() != nil && !run.AllowEviction:
			return c.About(c.Reason)
		case len(c.Edits) > 0 && c.Writable() && !run.OverwriteEdits:
			return hint.With(c.About(editsLost(c.Edits)), "pass --overwrite-edits to discard them, or "+cmp.Or(c.KeepEdits, "undo the edits"))
		}
	}
	return nil
}

// checkRecordSize refuses a plan that adds more to the record than the cluster can store.
func (e *Engine) checkRecordSize(ctx context.Context, p *plan.Plan) error {
	snap, err := e.Store.Last(ctx)
	if err != nil {
		return err
	}
	after, grows := snap.Clone(), false
	for _, c := range p.Changes {
		if item := after.Item(c.Goal.Name); c.Unrecorded && c.Writable() && c.Goal.Entry != nil {
			item.Applied, item.Origin, grows = record.To(c.Goal.Entry), cmp.Or(c.Origin, item.Origin), true
			after.Put(c.Goal.Name, item)
		}
	}
	if !grows {
		return nil
	}
	return after.Fits()
}

// finishOthers sees through the changes that another run began on other
// entries, since this run's checks assume a cluster at rest.
func (e *Engine) finishOthers(ctx context.Context, p *plan.Plan, run Run) (bool, error) {
	if e.API == nil || e.Host == nil || !run.Wait {
		return false, nil
	}
	snap, err := e.Store.Last(ctx)
	if err != nil {
		return false, err
	}
	finished := false
	for _, name := range snap.Names() {
		change := snap.Items[name].Change
		// A repair is the agent's to finish, and may be waiting for a workload that is no concern of this run.
		if change == nil || change.Direction == record.Repair || slices.ContainsFunc(p.Changes, func(c *plan.Change) bool { return c.Goal.Name == name }) {
			continue
		}
		run.Progress(name, "finishing a change that an earlier run began")
		_, err := e.runToCompletion(ctx, name, change.Target.Entry, run)
		if err = cmp.Or(e.finishStoring(ctx, &plan.Change{Goal: plan.Goal{Target: plan.Target{Name: name}}}, run), err); away(err) != nil || ctx.Err() != nil {
			return false, err
		} else if err != nil {
			run.Warn(fmt.Errorf("%s: %w", name, err))
		}
		finished = true
	}
	return finished, nil
}

// repairRecord restores what a run that had nothing to change may still find
// amiss: a lost record, or the litter of a killed write.
func (e *Engine) repairRecord(ctx context.Context, p *plan.Plan) error {
	if e.Host == nil {
		return nil
	}
	snap, err := e.SaveRecord(ctx)
	if err != nil {
		return err
	}
	for _, c := range p.Changes {
		if _, known := snap.Items[c.Goal.Name]; known && c.Next != nil && !c.Differs() {
			if _, err := e.Step(ctx, c.Goal.Name, StepOptions{Actor: Operator}); err != nil && !errors.Is(err, kube.ErrStale) {
				return err
			}
		}
	}
	return nil
}

// SaveRecord reads the record, and brings the cluster's copy and this server's cache up to date.
func (e *Engine) SaveRecord(ctx context.Context) (*record.Snapshot, error) {
	snap, err := e.Store.Load(ctx)
	if err != nil || !snap.Unsaved {
		return snap, err
	}
	return e.Store.Update(ctx, func(*record.Record) error { return nil })
}
