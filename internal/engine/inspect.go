package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"
	"k8s.io/utils/ptr"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/kube/owner"
	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/record"
)

// parallel is how many entries are looked at together.
const parallel = 4

// each calls do for every item, a few at a time, until one fails or ctx ends.
func each[T any](ctx context.Context, items []T, do func(context.Context, T) error) error {
	if len(items) == 1 {
		return do(ctx, items[0])
	}
	group, together := errgroup.WithContext(ctx)
	group.SetLimit(parallel)
	for _, item := range items {
		if together.Err() != nil {
			break
		}
		group.Go(func() error { return do(together, item) })
	}
	return cmp.Or(group.Wait(), ctx.Err())
}

// away returns an error if it concerns all entries, and nil if it belongs to one.
func away(err error) error {
	if errors.Is(err, kube.ErrAway) || errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// snapGoals adds to goals what the record as a whole says.
func snapGoals(snap *record.Snapshot, goals ...plan.Goal) []*found {
	var all []*found
	for _, goal := range goals {
		item, known := snap.Items[goal.Name]
		goal.FirstSeen, goal.RecordLost, goal.Relief = !known || item.OriginLost, snap.Rebuilt, snap.Relief.Lasts()
		goal.Via = viaOf(goal)
		all = append(all, &found{Goal: goal, unknown: item.Unknown})
	}
	return all
}

// viaOf says what a goal is written to: for a revert, what it was written to.
func viaOf(goal plan.Goal) budget.Via {
	if entry := cmp.Or(goal.Entry, goal.Previous); entry != nil {
		return entry.Via
	}
	if goal.Origin != nil && goal.Origin.Route == string(budget.ViaPods) {
		return budget.ViaPods
	}
	return ""
}

// found is a goal with what the search for its workload came to.
type found struct {
	plan.Goal
	// scaler is the owner of the workload's autoscaler, if that is not the workload's and the goal has to do with it.
	scaler           owner.Owner
	refusal, unknown error
	change           *plan.Change
}

// idle reports whether the entry was reverted long ago.
func (f *found) idle() bool { return f.Entry == nil && !f.InProgress }

func (f *found) ofOwner() plan.Goal {
	if f.scaler == (owner.Owner{}) {
		return f.Goal
	}
	return f.Only(func(field budget.Field) bool { return field.Key != budget.MaxReplicas })
}

func (f *found) ofScaler() plan.Goal {
	goal := f.Only(func(field budget.Field) bool { return field.Key == budget.MaxReplicas })
	goal.Owner, goal.AutoscalerOnly, goal.Peers = f.scaler, true, nil
	return goal
}

// inspect finds each goal's workload and owner, and has its route inspect it.
// It fails only if the cluster is away: any other error is its entry's own.
func (e *Engine) inspect(ctx context.Context, goals []*found, snap *record.Snapshot) ([]*plan.Change, error) {
	e.routes.Refresh()
	finder := &owner.Finder{API: e.API}
	find := func(ctx context.Context, f *found) error {
		if f.unknown == nil {
			f.unknown = e.find(ctx, finder, f)
		}
		return away(f.unknown)
	}
	if err := each(ctx, goals, find); err != nil {
		return nil, err
	}
	others := recordedPeers(snap, goals)
	if err := each(ctx, others, find); err != nil {
		return nil, err
	}
	addPeers(goals, others)
	refuseSecondNames(goals, snap)
	err := each(ctx, goals, func(ctx context.Context, f *found) (err error) {
		if f.change, err = e.inspectOne(ctx, f); err != nil {
			f.change = (&plan.Change{Goal: f.Goal, Owner: f.Owner}).Set(plan.Unknown, err)
		}
		return away(f.change.Why(plan.Unknown))
	})
	var changes []*plan.Change
	for _, f := range goals {
		changes = append(changes, f.change)
	}
	return changes, err
}

func (e *Engine) find(ctx context.Context, finder *owner.Finder, f *found) (err error) {
	origin := ptr.Deref(f.Origin, record.Origin{})
	if origin.Route != "" && !e.routes.Has(origin.Route) {
		return record.NotUnderstood(fmt.Errorf("unknown route %q", origin.Route))
	}
	address, ok := budget.AddressOf(f.Name)
	if !ok || e.routes.OnDisk(f.Name) && !f.Direct && f.Via == "" || f.idle() || e.API == nil {
		return nil
	}
	if origin.Kind != "" && !address.Custom() {
		f.Live, err = finder.Find(ctx, budget.Address{Namespace: address.Namespace, Kind: origin.Kind, Name: address.Name})
	}
	if f.Live == nil && err == nil {
		f.Live, err = finder.Find(ctx, address)
	}
	switch {
	case errors.Is(err, owner.ErrAmbiguous):
		f.refusal = err
		return nil
	case err != nil:
		return err
	case f.Live != nil:
		err = findOwners(ctx, finder, f)
	default:
		var there bool
		if there, err = finder.Outlives(ctx, origin.Batch); there {
			f.Owner = origin.Batch
		}
	}
	if _, ok := e.routes.For(f.Target).Route.(plan.Batcher); ok {
		f.Batch = f.Owner
	}
	return err
}

func findOwners(ctx context.Context, finder *owner.Finder, f *found) (err error) {
	if f.Live.Custom() {
		f.Owner = owner.Owner{Kind: owner.Operator, Type: f.Live.Kind, Namespace: f.Live.Namespace, Name: f.Live.Name}
		return nil
	}
	if f.Owner, err = finder.Of(ctx, &f.Live.ObjectMeta); err != nil {
		return err
	}
	budgeted, ceiling := f.Live.Named(f.Entry), f.Has(budget.Field{Key: budget.MaxReplicas})
	if !ceiling && !f.Has(budget.Field{Key: budget.Replicas}) && (f.Live.Values(budgeted).Equal(budgeted) || f.Via != "" && !f.Planning) {
		// An autoscaler has no bearing on requests that stay as they are.
		return nil
	}
	if err := finder.AddAutoscaler(ctx, f.Live); err != nil || f.Live.HPA == nil || !ceiling || f.Direct {
		return err
	}
	if f.scaler, err = finder.Of(ctx, &f.Live.HPA.ObjectMeta); f.scaler == f.Owner {
		f.scaler = owner.Owner{}
	}
	return err
}

func (e *Engine) inspectOne(ctx context.Context, f *found) (*plan.Change, error) {
	if f.Entry != nil && f.Previous != nil && f.Entry.Via != f.Previous.Via {
		f.refusal = hint.With(fmt.Errorf("it is applied with via: %s, and that cannot change in place", cmp.Or(f.Previous.Via, budget.ViaOwner)), "run k3s-budget revert "+f.Name+" first")
	}
	if c := (&plan.Change{Goal: f.Goal, Owner: f.Owner}); f.unknown != nil || c.Refuse(f.refusal) || f.idle() && !e.routes.OnDisk(f.Name) {
		return c, f.unknown
	}
	row := e.routes.For(f.Target)
	c, err := row.Inspect(ctx, f.ofOwner())
	if err != nil {
		return nil, err
	}
	if c.Goal.Entry, c.Goal.Previous, c.Goal.Origin = f.Entry, f.Previous, f.Origin; f.scaler != (owner.Owner{}) && c.State != plan.Refused && c.Planned != nil {
		goal := f.ofScaler()
		ceiling, err := e.routes.For(goal.Target).Inspect(ctx, goal)
		if err != nil {
			return nil, err
		}
		join(c, ceiling)
	}
	if c.Origin != nil && c.Origin != f.Origin {
		c.Origin.Route = row.Name
	}
	if c.State == plan.InSync && c.Due() {
		c.State = plan.NeedsWrite
	}
	return c, nil
}

// join adds the change of an autoscaler that has another owner than its workload.
func join(c, ceiling *plan.Change) {
	c.Warnings, c.Watch, c.Next = append(c.Warnings, ceiling.Warnings...), append(c.Watch, ceiling.Watch...), cmp.Or(ceiling.Next, c.Next)
	switch {
	case c.Refuse(ceiling.Refusal()):
	case c.State == plan.Manual:
		c.Next = nil
	case ceiling.State == plan.Manual && ceiling.Differs():
		c.Set(plan.Manual, fmt.Errorf("%s: %w", c.Live.HPARef(), ceiling.Reason))
	}
	if c.Origin != nil && ceiling.Origin != nil {
		maps.Copy(c.Origin.Values, ceiling.Origin.Values)
	}
	wanted := maps.Clone(c.Wanted)
	maps.Copy(wanted, ceiling.Wanted)
	c.Aim(wanted)
	checks := slices.DeleteFunc([]func(context.Context) error{c.Check, ceiling.Check}, func(f func(context.Context) error) bool { return f == nil })
	c.Check = func(ctx context.Context) (err error) {
		for _, check := range checks {
			err = cmp.Or(err, check(ctx))
		}
		return err
	}
}
