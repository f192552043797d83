// Package helmrelease budgets the workloads of a Helm release that was
// installed by hand. It patches the workload, and then puts the budget into the
// release's values with one upgrade, if that is proved to change nothing else.
package helmrelease

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/k3s-budget/k3s-budget/internal/kube/owner"
	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/record"
	"github.com/k3s-budget/k3s-budget/internal/route/helm"
)

// Route is the plan.Route of Helm releases.
type Route struct {
	plan.Env
	Releases *helm.Cache
}

// Claims implements plan.Route.
func (Route) Claims(t plan.Target) bool {
	return t.Live != nil && t.Owner.Kind == owner.HelmRelease && !t.AutoscalerOnly
}

// WritesInBatches implements plan.Batcher.
func (Route) WritesInBatches() {}

// Inspect implements plan.Route. It reads the release, which is large, only
// where the goal asks about the values, and runs helm only to store them.
func (r Route) Inspect(ctx context.Context, goal plan.Goal) (*plan.Change, error) {
	c := plan.Compare(goal)
	if c.State == plan.Refused {
		return c, nil
	}
	if c.Store = (&plan.Store{}); goal.Storing || goal.Describe {
		release, err := r.Releases.Read(ctx, r.API, goal.Owner.Namespace, goal.Owner.Name)
		if helm.Unavailable(err) {
			helm.Describe(c, false, storedOnly(goal, err))
		} else if err == nil {
			err = r.store(ctx, c, release)
		}
		if err != nil && !helm.Unavailable(err) {
			return nil, err
		}
	}
	return c, helm.Patch(ctx, r.Env, c, goal.Owner.Namespace, goal.Owner.Name)
}

// storedOnly drops the reason why a revert cannot reach values that it has put nothing in.
func storedOnly(goal plan.Goal, why error) error {
	if goal.Entry == nil && (len(helm.Keys(goal.Origin)) == 0 || errors.Is(why, helm.ErrNoRelease)) {
		return nil
	}
	return why
}

func (r Route) store(ctx context.Context, c *plan.Change, release *helm.Release) error {
	own, latest := release.EntryOf(c.Goal), release.Latest
	helm.Follow(c, release.Manifest, own.Holds)
	switch {
	case c.Goal.Storing && latest.Ours && latest.Status != helm.Deployed:
		r.clearUp(c, release)
		helm.Describe(c, false, nil)
		return nil
	case !own.Due() || !c.Goal.Storing || c.Goal.NotStored:
		c.Store.Values = own.Settings()
		helm.Describe(c, own.Stored(), nil)
		return nil
	case latest.Status != helm.Deployed:
		helm.Describe(c, false, fmt.Errorf("revision %d of the release is %s", latest.Number, latest.Status))
		return nil
	}
	proof, why := release.Prove(ctx, own)
	if why == nil {
		c.Store.Values = own.Settings()
		why = proof.Guard(ctx, r.API, c, "move the edits into the release's values with your own helm upgrade")
	}
	if why != nil && !helm.Unproven(why) {
		return why
	}
	if helm.Describe(c, why == nil, why); why != nil {
		return nil
	}
	record.SetUndo(c.Origin, own.Keys)
	helm.Follow(c, proof.Manifest, own.Budgeted.Has)
	c.Store.Next = &plan.Action{Done: "upgraded " + release.String() + ", to store the change in its values", Do: func(ctx context.Context) error {
		return release.Upgrade(ctx, r.API, proof.Values)
	}}
	return nil
}

// clearUp deals with an upgrade of ours that has not succeeded. Its helm may outlive the command that started it.
func (r Route) clearUp(c *plan.Change, release *helm.Release) {
	latest := release.Latest
	// Another server's clock may be minutes off, but hardly a day.
	if latest.Busy() && r.Clock.Age(release.String(), strconv.Itoa(latest.Number)) < helm.Patience && time.Since(latest.Began) < 24*time.Hour {
		c.Store.Waiting = "helm to finish upgrading the release"
		return
	}
	c.Store.Next = &plan.Action{
		Done: fmt.Sprintf("removed revision %d of %s, an upgrade by k3s-budget that did not finish", latest.Number, release),
		Do:   func(ctx context.Context) error { return release.Discard(ctx, r.API) },
	}
}
