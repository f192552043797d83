package engine

import (
	"time"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/record"
)

// Actor is who is looking at an entry, which decides how far a step may go.
type Actor int

const (
	// Reader writes nothing: status, verify, the metrics and an agent's dry run.
	Reader Actor = iota
	// Agent makes its own checks before each write.
	Agent
	// Operator is a command, which has checked its whole plan beforehand.
	Operator
)

// Observation is all that Next knows of an entry beside its item.
type Observation struct {
	Actor Actor
	// Offline says that the cluster is away, so that no change can be watched.
	Offline bool
	// Paused says that a pause has yet to run out.
	Paused bool
	// Stalled is how long this process has seen the change under way make no progress.
	Stalled time.Duration

	// Route and Reason are the route's view, and Write the purpose of its next write, if it has one.
	Route  plan.State
	Reason error
	Write  *plan.Purpose
	// Handover says that the route has a second step of this revert to come.
	Handover bool
	// Origin is what the route wants recorded of the owner's values, or nil.
	Origin *record.Origin
	// Budgeted has the fields that the target sets. It is nil if they are not known.
	Budgeted budget.Values
	// Unrecorded says that the route's goal is not what is applied, but what the budget file wants.
	Unrecorded bool
	// Differences say which values are not the goal's, and Drift holds those live values.
	Differences []string
	Drift       budget.Values
	// File is a file of ours that is missing or out of date.
	File string
	// Edits are hand edits that the write would overwrite.
	Edits []string
	// Rolls says that reaching the goal changes pods.
	Rolls bool
	// Template identifies the pod template at the goal.
	Template string

	Rollout workload.Rollout
	// Trouble is a pod's own reason for not being ready, and Refused the API's for not creating one.
	Trouble, Refused string
	// Altered says which requests or limits of the new pods are not as the change planned them.
	Altered []string
	// Resized says which of the workload's current pods have other values than their template.
	Resized []string

	// Store is set if the route has that step, and Storing if it was asked about it in this look.
	Store   *Store
	Storing bool
	// Holdback is the caller's reason to put off a repair.
	Holdback error

	// The rest is unset until an Effect has asked for it.

	DryRun *DryRun
	Room   *Room
	// WriteError is why the last Effect's write failed.
	WriteError error
}

// Store is how the storing of an entry's values stands.
type Store struct {
	// Write says that a write is due, and Job that it makes the owner run a pod.
	Write, Job        bool
	Waiting           string
	Failure, Obstacle error
}

// DryRun is the answer of trying a write without making it.
type DryRun struct{ Refusal error }

// Room says how a rollout fits admission and the cluster as it is at this moment.
type Room struct {
	// Short says why it does not, and Eviction that it would if pods were preempted.
	Short    error
	Eviction bool
	// Shrink says that the old pods must be lowered in place first.
	Shrink bool
	// Refusal says why the API would not take the new pod, and Planned what it would give that pod.
	Refusal error
	Planned budget.Values
	// Freeing says that a terminating pod is about to give up its room.
	Freeing bool
}

// EffectKind is what the engine does once it has saved the item that Next returned.
type EffectKind int

const (
	// Rest does nothing until something changes.
	Rest EffectKind = iota
	// Wait looks again soon.
	Wait
	// LookAgain looks again at once.
	LookAgain
	// TryWrite, MeasureRoom and MeasureJob fill in the Observation, and ask Next again.
	TryWrite
	MeasureRoom
	MeasureJob
	// Write makes the route's next write, and WriteStore that of its Store step.
	Write
	WriteStore
	// LowerPods lowers the old pods in place.
	LowerPods
	// LowerPending lowers the new pods that have no room, so that they can start.
	LowerPending
	// DeleteBlocker deletes the Rollout's Blocker.
	DeleteBlocker
)

// Effect is what is to happen to one entry.
type Effect struct {
	Kind EffectKind
	// RaisePods restores, before the item is saved, the pods that made room and were not replaced.
	RaisePods bool
	// Repairs says that the write undoes drift.
	Repairs bool
	// Waiting is the object of "waiting for".
	Waiting string
	// Problem is worth telling the operator.
	Problem error
	Status  plan.EntryStatus
}

func (s Observation) due() bool { return s.Write != nil && *s.Write != plan.Tidy }

func (s Observation) repairs() bool { return s.Write != nil && *s.Write == plan.Repair }

// writable reports whether this process can take the entry to its goal.
func (s Observation) writable() bool {
	return s.Route != plan.Refused && s.Route != plan.Manual && s.Route != plan.Skipped && s.Route != plan.Unknown
}

// unwritten says what the route has yet to do, or "" once the workload has the goal's values.
func (s Observation) unwritten() string {
	switch {
	case s.Route == plan.Unknown:
		return "the API server to answer"
	case !s.writable():
		return "a server that can make the change"
	case s.Route == plan.Waiting:
		return s.Reason.Error()
	case s.Write != nil || s.File != "" || s.Route == plan.Rejected:
		return "the change to be written"
	case len(s.Differences) > 0 && s.Rolls:
		return "the workload to carry the new values"
	}
	return ""
}

// progress grows as a change comes nearer to its end, and does not if pods merely flap.
func (s Observation) progress() int {
	const phase = 1 << 20
	switch {
	case s.due() || !s.writable():
		return 0
	case s.unwritten() != "":
		return phase
	case s.Store != nil && s.Store.Write:
		return phase
	case s.Rollout.Unseen:
		return 2 * phase
	}
	return 3*phase + s.Rollout.Progress
}
