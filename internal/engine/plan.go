package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/record"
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

	// Skip, if set, leaves some of the budget's entries out.
	Skip func(*budget.Entry) bool

	skipEditCheck, exporting, overwriteEdits bool
}

// Plan works out what the request would change. It writes nothing.
func (e *Engine) Plan(ctx context.Context, request Request) (*plan.Plan, error) {
	return e.plan(ctx, request, true)
}

// Observe is Plan for how things stand, not for what a command would do about
// it. It runs no other program, and so foresees fewer refusals.
func (e *Engine) Observe(ctx context.Context, request Request) (*plan.Plan, error) {
	return e.plan(ctx, request, false)
}

func (e *Engine) plan(ctx context.Context, request Request, command bool) (*plan.Plan, error) {
	snap, err := e.Store.Load(ctx)
	if err != nil {
		return nil, err
	}
	p := &plan.Plan{Unchecked: e.Away, Warnings: slices.Concat(e.Warnings, snap.Warnings)}
	goals, err := e.goals(ctx, request, snap, p)
	if err != nil {
		return nil, err
	}
	// unfinished is true of a change under way, and of a revert or rollback that did not finish.
	unfinished := func(name string) bool {
		item := snap.Item(name)
		return item.Change != nil && item.Change.Direction != record.Repair && (command || item.Change.Stage != record.Storing) || item.Applied.Reverted && item.Origin != nil
	}
	for i, goal := range goals {
		goals[i].SkipEditCheck, goals[i].Exporting, goals[i].OverwriteEdits = request.skipEditCheck, request.exporting, request.overwriteEdits
		goals[i].Planning, goals[i].Storing, goals[i].Describe = command, command, true
		goals[i].Interactive, goals[i].InProgress = command, command && (goal.Entry != nil || goal.Previous != nil || unfinished(goal.Name))
	}
	if p.Changes, err = e.inspect(ctx, snapGoals(snap, goals...), snap); err != nil {
		return nil, err
	}
	for _, c := range p.Changes {
		c.Unrecorded = unfinished(c.Goal.Name) || !c.Goal.Entry.Equal(c.Goal.Previous)
		if c.State == plan.Skipped && len(request.Names) > 0 {
			return nil, fmt.Errorf("%s: %w", c.Goal.Name, c.Reason)
		}
		if command && e.hasPods(c) && c.Goal.Entry != nil && !c.Differs() && !c.Live.Settled() {
			c.Warnings = append(c.Warnings, hint.With(errors.New("the budget is in place, but some of its pods are old or not ready"), "k3s-budget verify says why"))
		}
	}
	if request.Revert && len(request.Names) == 0 {
		p.Changes = slices.DeleteFunc(p.Changes, func(c *plan.Change) bool {
			return !c.Goal.InProgress && !c.Due() && c.State != plan.Refused && c.State != plan.Unknown
		})
	}
	return p, nil
}

func (e *Engine) goals(ctx context.Context, request Request, snap *record.Snapshot, p *plan.Plan) ([]plan.Goal, error) {
	wanted, among := request.Budget, "an addon or an applied entry"
	switch {
	case request.Revert:
		wanted = &budget.Budget{}
	case wanted == nil:
		wanted = DefaultBudget(snap)
	}
	wanted, err := e.rename(ctx, wanted)
	if err != nil {
		return nil, err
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
		known = slices.Compact(slices.Sorted(slices.Values(slices.Concat(known, snap.Names(), slices.DeleteFunc(budget.AddonNames(), func(name string) bool { return !e.OnDisk(name) })))))
	} else {
		among = "in the budget (" + wanted.Source + ")"
	}
	names, err := Choose(request.Names, known, among)
	if err != nil {
		return nil, err
	}
	var goals []plan.Goal
	cores := sync.OnceValues(func() (int64, error) { return e.cores(ctx) })
	for _, name := range names {
		goal := plan.Goal{Target: plan.Target{Name: name}, Entry: wanted.Entry(name), Previous: snap.Applied(name), Origin: snap.Items[name].Origin}
		if goal.Entry != nil && request.Skip != nil && request.Skip(goal.Entry) {
			continue
		}
		if goal.Entry != nil {
			if err := checkCores(goal.Entry, cores); err != nil {
				return nil, err
			}
			for _, warning := range goal.Entry.Warnings() {
				p.Warnings = append(p.Warnings, errors.New(warning))
			}
		}
		if request.exporting && goal.Entry.Via != "" {
			owned := *goal.Entry
			owned.Via = ""
			goal.Entry, goal.Previous, goal.Origin = &owned, nil, nil
		}
		if goal.Entry.Equal(goal.Previous) {
			// Another spelling of the same values must not rewrite a file.
			goal.Entry = goal.Previous.PlacedAs(goal.Entry)
		}
		goals = append(goals, goal)
	}
	return goals, nil
}
