// Package plan holds the types that routes, the engine and the reports share.
// Every command works from one Plan, so no two can disagree on what is wanted.
package plan

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/fit"
	"github.com/k3s-budget/k3s-budget/internal/host/disk"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/kube/owner"
	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
	"github.com/k3s-budget/k3s-budget/internal/record"
)

// ErrNotYet marks a refusal that k3s will lift by itself as it starts.
var ErrNotYet = errors.New("k3s is not ready")

// ErrEviction marks a plan that fits only by evicting pods.
var ErrEviction = errors.New("this would evict pods")

// Route changes a workload in the way that its owner will not undo.
type Route interface {
	// Look compares the goal with the disk and the cluster, and writes nothing.
	// It keeps no memory: doing each Change's Next and looking again reaches
	// the goal from any state, including one left by a killed process.
	Look(ctx context.Context, goal Goal) (*Change, error)
}

// Goal is where one entry should end up.
type Goal struct {
	Name string
	// Entry is nil to hand the workload back to its owner.
	Entry *budget.Entry
	// Previous is the entry that is recorded as applied.
	Previous *budget.Entry
	// Moving is set while an apply or revert is under way, or being planned.
	Moving bool
	// Parting asks for the first step of a hand-back, where a route has two.
	Parting bool
	// Insist is set when an operator is asking, rather than the agent.
	Insist bool
	// Glance says that nobody will read the change's Edits, which cost a request for each object.
	Glance bool

	// The rest is set for a workload that is found by its name, before its route is picked.

	// Origin is what the record has of the owner's own values.
	Origin *record.Origin
	Live   *workload.Workload
	Owner  owner.Owner
	// Peers are the goals of the other entries in the owner's batch, which one
	// write must carry too, whether or not they are changing. A HelmChart's
	// may lack their workload.
	Peers []Goal
}

// Purpose says why an Action is due, which decides whether the agent may take it.
type Purpose int

const (
	// Repair brings the workload to its goal.
	Repair Purpose = iota
	// Follow carries the owner's own change through, and goes on during a pause.
	Follow
	// Tidy touches nothing that the cluster sees, and is not reported.
	Tidy
)

// Action is one write.
type Action struct {
	Purpose Purpose
	// Done describes it in the past tense.
	Done string
	Do   func(context.Context) error
}

// File is a file that a change creates (Old is nil), alters or removes (New is nil).
type File struct {
	Path     string
	Old, New []byte
	// Stock is the file that this one stands in for, if any. Creating or
	// removing a copy is best read as a change from or to that.
	Stock disk.File
}

// Change is the distance between one entry's goal and what is live.
type Change struct {
	Goal  Goal
	Owner owner.Owner

	// Live is the workload now; without a cluster, as the files declare it.
	// Planned is the same at the goal. Either is nil when unknown.
	Live, Planned *workload.Workload
	// Now and Wanted hold the budgeted fields.
	Now, Wanted budget.Values
	// Restarts says whether reaching the goal replaces the pods.
	Restarts bool
	// Job, if set, is a pod that the owner runs to make the change.
	Job *corev1.Pod
	// Reserve is set for a reservation on a node that is known.
	Reserve *fit.Reserve
	// Restart says that what is on disk awaits a restart of k3s.
	Restart error
	// Shrinks says that the old pods must be lowered in place to make room.
	Shrinks bool
	Files   []File
	// Edits are hand edits that reaching the goal would overwrite.
	Edits []string
	// KeepEdits says how to keep them, where the owner has a place for them.
	KeepEdits string
	// Origin, if set, is recorded before Next is done.
	Origin *record.Origin
	// Unrecorded says that the record does not hold the goal yet.
	Unrecorded bool

	// Skipped says why there is nothing to budget.
	Skipped error
	// Manual says why the goal cannot be written from here, though it can be checked.
	Manual error
	// Refusal says why the goal must not be written. No flag overrides it.
	Refusal error
	// Eviction says whom the change would preempt.
	Eviction error
	// Failure says that the owner has rejected what was written.
	Failure error
	// Rival names another server whose file is in force instead of ours.
	Rival    error
	Warnings []error

	// Check, if set, tries the change without making it.
	Check func(context.Context) error
	// Next is the next write, or nil when none is due.
	Next *Action
	// Waiting says what the owner has yet to do, as the object of "waiting for".
	Waiting string
	// Watch lists the objects whose change calls for another look.
	Watch []kube.Ref
}

// Plan is what a command would do, in order.
type Plan struct {
	// Source names the budget.
	Source  string
	Changes []*Change
	// Dropped are entries that stay in force though the budget no longer has them.
	Dropped []string
	// Forecast is nil until the plan is checked against a cluster.
	Forecast *fit.Forecast
	// Unchecked says why the cluster was not consulted.
	Unchecked error
	Warnings  []error
}
