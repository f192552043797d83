package engine

import (
	"fmt"
	"strings"
	"time"

	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/record"
)

// hold decides for an entry with no change under way.
func hold(item record.Item, seen Observation) (record.Item, Effect) {
	inSync := seen.writable() && len(seen.Differences) == 0
	switch {
	case seen.Offline:
	case item.Applied.Reverted && item.Origin != nil && item.Failure == nil && seen.writable():
		// It was reverted offline, or before its owner's values were found again.
		return Begin(item, item.Applied, unasked(), seen), Effect{Kind: LookAgain}
	case stopsRepairs(item.Failure) && inSync:
		item.Failure = nil
		return item, Effect{Kind: LookAgain}
	case seen.Actor == Agent && inSync && item.Lacking > 0 && seen.Rollout.Waiting == "":
		item.Lacking = 0
		return item, Effect{Kind: LookAgain}
	}
	if why := heldBack(item, seen); why != nil {
		return item, Effect{Problem: why}
	}
	// A revert that this server catches up with has made its own room, on another.
	if !seen.repairs() || !seen.Rolls || seen.Offline || item.Applied.Reverted {
		effect := write(seen)
		effect.Repairs = effect.Kind == Write && seen.repairs()
		return item, effect
	}
	return beginRepair(item, seen)
}

// unasked is a change that no command has set the terms of.
func unasked() record.Change { return record.Change{TimeoutSeconds: int64(DefaultTimeout.Seconds())} }

// stopsRepairs reports whether a failure is one of bringing the workload back to what is applied.
func stopsRepairs(f *record.Failure) bool {
	return f != nil && (f.Direction == record.Repair || f.Template != "")
}

// heldBack says why a repair that is due must wait, or returns nil.
func heldBack(item record.Item, seen Observation) error {
	switch f := item.Failure; {
	case !seen.repairs() || item.Change != nil && item.Change.Direction != record.Repair:
		return nil
	case f != nil && f.Template != "" && f.Template == seen.Template && len(seen.Differences) > 0:
		return hint.With(fmt.Errorf("not repairing, as the last try failed: %w", f), "fix the problem and run k3s-budget apply, or revert this entry")
	case seen.Actor == Operator:
		return nil
	case seen.Paused:
		return hint.With(fmt.Errorf("paused until %s, so the drift is not repaired", item.PausedUntil.Local().Format(time.DateTime)), "k3s-budget resume ends the pause")
	case len(seen.Edits) > 0 && !item.Applied.Reverted:
		return hint.With(fmt.Errorf("not repairing, as %w", editsLost(seen.Edits)), "undo the edits, or run k3s-budget apply --overwrite-edits")
	}
	return seen.Holdback
}

func editsLost(edits []string) error {
	return fmt.Errorf("this would overwrite hand edits: %s", strings.Join(edits, "; "))
}

// beginRepair makes the checks that a command would have made. A repair that
// they refuse is tried again at each look, since its cause may go.
func beginRepair(item record.Item, seen Observation) (record.Item, Effect) {
	var refusal error
	switch {
	case seen.DryRun == nil:
		return item, Effect{Kind: TryWrite}
	case seen.DryRun.Refusal != nil:
		refusal = seen.DryRun.Refusal
	case seen.Room == nil:
		return item, Effect{Kind: MeasureRoom}
	case seen.Room.Refusal != nil:
		refusal = seen.Room.Refusal
	case seen.Room.Short != nil && seen.Room.Freeing:
		return item, Effect{Kind: Wait, Waiting: awaitRoom}
	default:
		refusal = seen.Room.Short
	}
	if refusal != nil {
		if !stopsRepairs(item.Failure) {
			item.Failure = &record.Failure{Direction: record.Repair, Reason: refusal.Error(), Result: record.Refused}
		}
		return item, Effect{Problem: fmt.Errorf("not repairing: %w", refusal)}
	}
	// Drift starts a rollout of its own, so the pods' health at this moment is no standard.
	change := unasked()
	change.Direction, change.Target, change.Stage = record.Repair, item.Applied, record.Roll
	change.Before, change.Drift = workload.Health{Lacking: item.Lacking}, seen.Drift
	change.Planned, change.Template = seen.Room.Planned, seen.Template
	if item.Change = &change; stopsRepairs(item.Failure) {
		item.Failure = nil
	}
	if seen.Room.Shrink {
		change.Stage = record.Room
		return item, Effect{Kind: LookAgain}
	}
	return item, Effect{Kind: Write, Repairs: true}
}

// repairIsOff reports whether a repair under way has lost its footing: it is
// held back, the owner has changed the workload again, or the drift is of a kind that it cannot repair.
func repairIsOff(item record.Item, seen Observation) bool {
	if seen.Route == plan.Unknown {
		return false
	}
	return seen.Template != item.Change.Template && seen.Template != "" || heldBack(item, seen) != nil || seen.Route == plan.Skipped || seen.Route == plan.Manual ||
		seen.Route == plan.InSync && seen.Write == nil && len(seen.Differences) > 0
}
