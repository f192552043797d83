// Package plan holds the types that routes, the engine and the reports share.
// Every command works from one Plan, so no two can disagree on what is wanted.
package plan

import (
	"context"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/host/k3s"
	"github.com/k3s-budget/k3s-budget/internal/host/state"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/kube/owner"
	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
	"github.com/k3s-budget/k3s-budget/internal/record"
)

// Route changes a workload in the way that its owner will not undo.
type Route interface {
	// Claims reports whether the route is the one for a target. The first in the table that claims it takes it.
	Claims(Target) bool
	// Inspect compares the goal with the disk and the cluster, and writes nothing.
	// It keeps no memory: doing each Change's Next and inspecting again reaches
	// the goal from any state, including one left by a killed process.
	Inspect(context.Context, Goal) (*Change, error)
}

// OnDisk is a route that writes files on this server. It claims its entries by
// name alone, and works without the cluster too.
type OnDisk interface {
	// Held returns the budget that each of its files carries, by entry: nil for one that a revert left halfway.
	Held() map[string]*budget.Entry
	// Paths lists the files and folders whose change calls for another look.
	Paths() []string
}

// Copier is an OnDisk route whose files stand in for k3s's own, and so go stale with no agent.
type Copier interface {
	Supervised
	// Present lists the entries that have a file of ours on this server.
	Present() []string
}

// Supervised is a route whose work is unsafe with no agent, and so is taken away with the package.
type Supervised interface {
	// UndoByHand returns the shell commands that take it away.
	UndoByHand() []string
}

// Renamer is a route that takes some workloads under a name of its own.
type Renamer interface {
	// Rename returns that name, or "" if the workload is not one of them.
	Rename(context.Context, budget.Address) (string, error)
}

// Batcher is a route that stores all the entries of one owner in one write.
type Batcher interface{ WritesInBatches() }

// Env is what routes work with.
type Env struct {
	// Host is nil on a machine that is no k3s server.
	Host     *k3s.Host
	StateDir state.Dir
	// API is nil without a cluster, and Away then says why.
	API  *kube.Client
	Away error
	// Offline says that the operator has asked to do without the cluster.
	Offline bool
	Clock   *Clock
	// Warnings are about the host and cluster as a whole.
	Warnings []error
}

// Target is what a route is picked by.
type Target struct {
	Name string
	Via  budget.Via
	// Live is the entry's workload. It is nil if there is none, and for an entry that a route claims by name.
	Live  *workload.Workload
	Owner owner.Owner
	// AutoscalerOnly narrows the target to an autoscaler whose Owner is not its workload's.
	AutoscalerOnly bool
	// Direct asks for the live object to be patched, whoever owns it.
	Direct bool
}

// Goal is where one entry should end up.
type Goal struct {
	Target
	// Entry is nil to hand the workload back to its owner.
	Entry *budget.Entry
	// Previous is the entry that is recorded as applied.
	Previous *budget.Entry
	// Origin is what the record has of the owner's own values.
	Origin *record.Origin
	// FirstSeen says that the record knows nothing of the entry's past, and
	// RecordLost that this may be because an earlier record was lost.
	FirstSeen, RecordLost bool

	// InProgress is set while an apply or revert, or its rollback, is under way or being planned.
	InProgress bool
	// Handover asks for the first step of a revert, where a route has two.
	Handover bool
	// Interactive is set when an operator is asking, rather than the agent.
	Interactive bool
	// SkipEditCheck says that nobody will read the change's Edits, which cost a request for each object.
	SkipEditCheck bool
	// Planning is set while a command makes its plan, before any entry has been
	// written, and Exporting if that plan is only to be printed for the owners.
	Planning, Exporting bool
	// Storing asks for the Store step, NotStored says that it has failed, and Describe asks only whether it was done.
	Storing, NotStored, Describe bool
	// OverwriteEdits lets the Store step undo hand edits.
	OverwriteEdits bool
	// Relief says that pods are lowered, so that a node looks emptier than it is.
	Relief bool

	// Batch is the Owner, if its route is a Batcher. Peers are then the goals of
	// its other entries, whether or not they are
	// changing. They may lack their workload.
	Batch owner.Owner
	Peers []Goal
}

// Has reports whether the goal sets a field, or has it to restore.
func (g Goal) Has(field budget.Field) bool {
	return g.Entry != nil && g.Entry.Values.Has(field) || g.Origin != nil && g.Origin.Values.Has(field)
}

// Only returns the goal of some fields.
func (g Goal) Only(keep func(budget.Field) bool) Goal {
	g.Entry, g.Previous, g.Origin = g.Entry.Only(keep), g.Previous.Only(keep), g.Origin.Only(keep)
	return g
}
