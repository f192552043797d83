package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/fit"
	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/record"
	"github.com/k3s-budget/k3s-budget/internal/route/addon"
)

// Request says what to plan.
type Request struct {
	// Budget is nil when there is no file.
	Budget *budget.Budget
	// Names narrows the request to some entries.
	Names []string
	// Prune also reverts the entries that the budget has dropped.
	Prune bool
	// Revert hands the entries back, whatever the budget says.
	Revert bool

	glance bool
}

// Plan works out what the request would change. It writes nothing.
func (e *Engine) Plan(ctx context.Context, request Request) (*plan.Plan, error) {
	snap, err := e.Record(ctx)
	if err != nil {
		return nil, err
	}
	return e.plan(ctx, snap, request, true)
}

// Observe is Plan for how things stand. It runs no helm, and so foresees fewer refusals.
func (e *Engine) Observe(ctx context.Context, request Request) (*plan.Plan, error) {
	snap, err := e.Record(ctx)
	if err != nil {
		return nil, err
	}
	return e.plan(ctx, snap, request, false)
}

// plan with moving unset only observes: it asks how things stand, not what an
// operator's command would do about it.
func (e *Engine) plan(ctx context.Context, snap *record.Snapshot, request Request, moving bool) (*plan.Plan, error) {
	p := &plan.Plan{Unchecked: e.Away, Warnings: slices.Concat(e.warnings, snap.Warnings)}
	goals, err := e.goals(ctx, request, snap, p)
	if err != nil {
		return nil, err
	}
	// An origin that outlives its entry is left by a rollback that did not finish.
	unsettled := func(name string) bool {
		item := snap.Items[name]
		return item != nil && (item.Pending != nil || item.Applied.Reverted && item.Origin != nil)
	}
	for i, goal := range goals {
		goals[i].Glance = request.glance
		goals[i].Insist, goals[i].Moving = moving, moving && (goal.Entry != nil || goal.Previous != nil || unsettled(goal.Name))
	}
	if p.Changes, err = e.lookAt(ctx, snap, goals...); err != nil {
		return nil, err
	}
	for _, c := range p.Changes {
		c.Unrecorded = unsettled(c.Goal.Name) || !c.Goal.Entry.Equal(c.Goal.Previous)
		if c.Skipped != nil && len(request.Names) > 0 {
			return nil, fmt.Errorf("%s: %w", c.Goal.Name, c.Skipped)
		}
		if moving && e.API != nil && c.Goal.Entry != nil && c.Live != nil && !c.Differs() && c.Live.Rolling() != "" {
			c.Warnings = append(c.Warnings, hint.With(errors.New("the budget is in place, but is waiting for "+c.Live.Rolling()), "k3s-budget verify says why"))
		}
	}
	if request.Revert && len(request.Names) == 0 {
		p.Changes = slices.DeleteFunc(p.Changes, func(c *plan.Change) bool { return !c.Goal.Moving && !c.Due() && c.Refusal == nil })
	}
	return p, nil
}

func (e *Engine) goals(ctx context.Context, request Request, snap *record.Snapshot, p *plan.Plan) ([]plan.Goal, error) {
	request, err := e.asAddons(ctx, request)
	if err != nil {
		return nil, err
	}
	wanted, among := request.Budget, "an addon or an applied entry"
	switch {
	case request.Revert:
		wanted = &budget.Budget{}
	case wanted == nil:
		wanted = standIn(snap)
	}
	if request.Prune && len(wanted.Entries) == 0 {
		return nil, hint.With(fmt.Errorf("%s has no entries, so --prune would revert everything", wanted.Source), "if that is what you want, run k3s-budget revert")
	}
	p.Source = wanted.Source
	var known []string
	for _, entry := range wanted.Entries {
		known = append(known, entry.Name)
	}
	p.Dropped = snap.Dropped(wanted)
	if request.Revert || request.Prune {
		known, p.Dropped = append(known, p.Dropped...), nil
	}
	if request.Revert {
		// A run that was killed may have left files that the record knows nothing of.
		known = slices.Compact(slices.Sorted(slices.Values(slices.Concat(known, snap.Names(), addon.Names()))))
	} else {
		among = "in the budget (" + wanted.Source + ")"
	}
	names, err := choose(request.Names, known, among)
	if err != nil {
		return nil, err
	}
	var goals []plan.Goal
	for _, name := range names {
		goal := plan.Goal{Name: name, Entry: wanted.Entry(name), Previous: snap.Applied(name)}
		if item := snap.Items[name]; item != nil {
			goal.Origin = item.Origin
		}
		if goal.Entry != nil {
			if err := e.checkCores(ctx, goal.Entry); err != nil {
				return nil, err
			}
			for _, warning := range goal.Entry.Warnings() {
				p.Warnings = append(p.Warnings, errors.New(warning))
			}
		}
		if goal.Entry.Equal(goal.Previous) {
			// Another spelling of the same values must not rewrite a file.
			goal.Entry = goal.Previous
		}
		goals = append(goals, goal)
	}
	return goals, nil
}

// Check tries every change without making it, and notes in the plan what it finds.
func (e *Engine) Check(ctx context.Context, p *plan.Plan) error {
	var now *fit.Cluster
	group, together := errgroup.WithContext(ctx)
	group.SetLimit(parallel)
	if e.API != nil {
		group.Go(func() (err error) { now, err = fit.Read(together, e.API); return err })
	}
	for _, c := range p.Changes {
		if c.Writable() && c.Differs() && c.Refusal == nil {
			group.Go(func() error { return check(together, c) })
		}
	}
	if err := group.Wait(); err != nil || now == nil {
		return err
	}
	if err := forecast(ctx, p, now); err != nil {
		return err
	}
	if err := e.checkShrinks(ctx, p); err != nil {
		return err
	}
	return e.mindRestart(ctx, p)
}

// check sets the change's refusal. Its own error means that the cluster is away.
func check(ctx context.Context, c *plan.Change) error {
	if c.Restarts && c.Live != nil && c.Live.Spec.Paused {
		c.Refusal = hint.With(fmt.Errorf("the rollout of %s is paused", c.Live.Ref()), "resume it with kubectl rollout resume")
	} else if c.Check != nil {
		c.Refusal = c.Check(ctx)
	}
	if away(c.Refusal) {
		return c.Refusal
	}
	return nil
}

// Refusal returns what no flag can override in a checked plan, or nil.
func Refusal(p *plan.Plan) error {
	for _, c := range p.Changes {
		if c.Refusal != nil {
			return c.About(c.Refusal)
		}
	}
	return nil
}

func editsLost(c *plan.Change) error {
	return fmt.Errorf("this would overwrite hand edits: %s", strings.Join(c.Edits, "; "))
}
