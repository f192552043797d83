package engine

import (
	"fmt"
	"time"

	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/record"
)

// DefaultTimeout is how long a change may go without progress.
const DefaultTimeout = 5 * time.Minute

// Next decides what happens to one entry. It reads no clock, file or cluster.
// An item that comes back changed is saved before the effect takes place.
func Next(item record.Item, seen Observation) (record.Item, Effect) {
	next, effect := transition(item, seen)
	effect.Status = statusOf(next, seen)
	return next, effect
}

func transition(item record.Item, seen Observation) (record.Item, Effect) {
	switch {
	case item.Unknown != nil:
		return item, Effect{}
	case seen.Actor == Reader:
		return item, Effect{Problem: heldBack(item, seen)}
	case seen.Origin != nil && seen.writable() && !seen.Origin.Equal(item.Origin):
		item.Origin = seen.Origin
		return item, Effect{Kind: LookAgain}
	case item.Change == nil:
		return hold(item, seen)
	case seen.Offline:
		if item.Change.Stage == record.Room || seen.PeerInRoom {
			return item, Effect{}
		}
		return item, write(seen)
	case item.Change.Direction == record.Repair && repairIsOff(item, seen):
		item.Change = nil
		return item, Effect{Kind: LookAgain, RaisePods: true}
	case item.Change.Stage == record.Room && seen.writable():
		return makeRoom(item, seen)
	}
	return roll(item, seen)
}

// write makes the route's next write, if it has one. The agent tries it first.
func write(seen Observation) Effect {
	switch {
	case seen.Write == nil || seen.WriteError != nil:
		return Effect{}
	case *seen.Write == plan.Tidy || seen.Actor == Operator:
	case seen.DryRun == nil:
		return Effect{Kind: TryWrite}
	case seen.DryRun.Refusal != nil:
		return Effect{Problem: seen.DryRun.Refusal}
	}
	return Effect{Kind: Write}
}

// Begin returns an item with a change to target under way, in the place of any
// other. change has its timeout and what it may override; seen needs the health and the drift.
func Begin(item record.Item, target record.Target, change record.Change, seen Observation) record.Item {
	change.Target, change.Stage, change.Before = target, record.Room, seen.Rollout.Health
	if change.Direction = record.Apply; target.Reverted {
		change.Direction = record.Revert
	}
	if item.Change != nil {
		// What an unfinished change has broken is no standard for this one.
		change.Before = item.Change.Before
	} else if !target.Reverted && target.Entry.Equal(item.Applied.Entry) {
		change.Drift = seen.Drift
	}
	item.Change, item.Failure, item.Format1 = &change, nil, nil
	return item
}

// enter moves an item's change to another stage.
func enter(item record.Item, stage record.Stage) record.Item {
	item.Change = new(*item.Change)
	item.Change.Stage = stage
	return item
}

// finish ends a change that has reached its target, or its first step.
func finish(item record.Item, seen Observation) (record.Item, Effect) {
	if seen.Handover {
		return enter(item, record.Release), Effect{Kind: LookAgain}
	}
	change := item.Change
	if change.Direction == record.Rollback && item.Failure != nil {
		item.Failure = new(*item.Failure)
		item.Failure.Result = record.RolledBack
	}
	if item.Lacking = seen.Rollout.Lacking; change.Direction != record.Repair && !restores(change) && seen.Budgeted != nil {
		// What the entry no longer sets is the owner's again.
		item.OriginLost = change.Target.Reverted && item.Origin != nil && item.Origin.Unsure
		item.Origin = item.Origin.Only(seen.Budgeted.Has)
	}
	if item.Applied, item.Change = change.Target, nil; item.Applied.Reverted {
		item.Lacking = 0
	}
	return item, Effect{Kind: LookAgain, RaisePods: true}
}

// restores reports whether a change puts back the drift that a failed one replaced.
func restores(change *record.Change) bool {
	return change != nil && change.Direction == record.Rollback && len(change.Drift) > 0
}

// fail turns a change into its rollback. One with nothing to go back to ends
// there, and so does a rollback that fails in its turn.
func fail(item record.Item, seen Observation, why error) (record.Item, Effect) {
	change := item.Change
	failure := record.Failure{Direction: change.Direction, Reason: why.Error(), Result: record.Stopped}
	switch reapplies := change.Target.Entry.Equal(item.Applied.Entry); {
	case change.Direction != record.Rollback && (!reapplies || len(change.Drift) > 0):
		if reapplies {
			failure.Template = seen.Template
		}
		return rollBack(item, failure), Effect{Kind: LookAgain, Problem: fmt.Errorf("rolling back: %w", why)}
	case seen.Handover:
		return finish(item, seen)
	case change.Direction == record.Rollback && item.Failure != nil:
		failure = *item.Failure
		failure.Result, failure.RollbackReason = record.Stopped, why.Error()
	case change.Direction == record.Repair:
		failure.Template = seen.Template
	}
	item.Change, item.Failure = nil, &failure
	return item, Effect{Kind: LookAgain, RaisePods: true}
}

func rollBack(item record.Item, failure record.Failure) record.Item {
	failure.Result = record.RollingBack
	item = enter(item, record.Room)
	item.Change.Direction, item.Change.Target, item.Change.Planned, item.Failure = record.Rollback, item.Applied, nil, &failure
	return item
}

// Along returns the item of an entry that shares one write with another, once
// that other has gone from before to after. They leave the first stage
// together, and are rolled back together.
func Along(peer, before, after record.Item) record.Item {
	switch {
	case peer.Change == nil || before.Change == nil || after.Change == nil:
	case peer.Change.Direction == record.Repair || before.Change.Direction == record.Repair:
		// A repair patches its own workload alone.
	case after.Change.Direction == record.Rollback && before.Change.Direction != record.Rollback && peer.Change.Direction != record.Rollback:
		failure := *after.Failure
		failure.Direction, failure.Template = peer.Change.Direction, ""
		return rollBack(peer, failure)
	case before.Change.Stage == record.Room && after.Change.Stage == record.Roll && peer.Change.Stage == record.Room:
		return enter(peer, record.Roll)
	}
	return peer
}
