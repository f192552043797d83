package engine

import (
	"cmp"
	"fmt"

	"k8s.io/utils/ptr"

	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/record"
)

// succeed records that a change has reached its target. What remains is to
// store the values with the owner, if the route has that step.
func succeed(item record.Item, seen Observation) (record.Item, Effect) {
	if seen.Handover {
		return enter(item, record.Release), Effect{Kind: LookAgain}
	}
	change := item.Change
	if change.Direction == record.Rollback && item.Failure != nil {
		item.Failure = new(*item.Failure)
		item.Failure.Result = record.RolledBack
	}
	if item.Applied, item.Lacking = change.Target, seen.Rollout.Lacking; item.Applied.Reverted {
		item.Lacking = 0
	}
	if change.Direction == record.Repair || restores(change) {
		item.Change = nil
	} else if seen.Store != nil {
		item = enter(item, record.Storing)
	} else {
		item = end(item, seen)
	}
	return item, Effect{Kind: LookAgain, RaisePods: true}
}

// end closes a change that has succeeded. What the entry no longer sets is the owner's again.
func end(item record.Item, seen Observation) record.Item {
	if item.Change = nil; seen.Budgeted != nil {
		item.OriginLost = item.Applied.Reverted && item.Origin != nil && item.Origin.Unsure
		item.Origin = item.Origin.Only(seen.Budgeted.Has)
	}
	return item
}

// store is the last stage of a change whose route stores its values. Nothing in it rolls the change back.
func store(item record.Item, seen Observation) (record.Item, Effect) {
	s, late := ptr.Deref(seen.Store, Store{}), seen.Stalled >= item.Change.Timeout()
	switch {
	case seen.Route == plan.Unknown && !late, seen.Store != nil && !seen.Storing:
		return item, Effect{Kind: Wait, Waiting: "its values to be stored"}
	case seen.Write != nil && seen.WriteError == nil && !late:
		// Storing has shown the owner's values to be others than were recorded.
		return item, write(seen)
	case seen.WriteError != nil:
		return notStored(item, seen, seen.WriteError)
	case s.Failure != nil:
		return notStored(item, seen, s.Failure)
	case late:
		return notStored(item, seen, timedOut(item.Change.Timeout(), cmp.Or(s.Waiting, "its values to be stored"), nil))
	case s.Write:
		return writeStore(item, seen)
	case s.Waiting != "":
		return item, Effect{Kind: Wait, Waiting: s.Waiting}
	}
	effect := Effect{Kind: LookAgain}
	if item.Applied.Reverted && s.Obstacle != nil {
		effect.Problem = s.Obstacle
	}
	return end(item, seen), effect
}

// writeStore stores the values, unless the pod that the owner runs for that has no room.
func writeStore(item record.Item, seen Observation) (record.Item, Effect) {
	switch room := seen.Room; {
	case !seen.Store.Job:
	case room == nil:
		return item, Effect{Kind: MeasureJob}
	case room.Short == nil || room.Eviction && item.Change.AllowEviction:
	case room.Freeing:
		return item, Effect{Kind: Wait, Waiting: awaitRoom}
	default:
		return notStored(item, seen, fmt.Errorf("the Job that would do it has no room: %w", room.Short))
	}
	return item, Effect{Kind: WriteStore}
}

// notStored gives up on storing. The first time, the route gets to take back what it has written.
func notStored(item record.Item, seen Observation, why error) (record.Item, Effect) {
	problem := fmt.Errorf("its values could not be stored, so only the k3s-budget agent keeps it applied: %w", why)
	if item.Heading().Reverted {
		problem = hint.With(fmt.Errorf("the workload is reverted, but the budget could not be taken out of its chart's values: %w", why), "apply and revert it again once that is fixed")
	}
	if item.Change.NotStored {
		return end(item, seen), Effect{Kind: LookAgain, Problem: problem}
	}
	item.Change = new(*item.Change)
	item.Change.NotStored = true
	return item, Effect{Kind: LookAgain, Problem: problem}
}
