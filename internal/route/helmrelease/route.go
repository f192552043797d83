// Package helmrelease budgets the workloads of a Helm release that was
// installed by hand. It puts the budget into the release's values with one
// upgrade, after proving that the upgrade changes nothing else.
package helmrelease

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/kube/owner"
	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/route/helm"
	"github.com/k3s-budget/k3s-budget/internal/route/patch"
)

// maxFailures is how many failed revisions in a row the agent may leave. Its
// rollback gets one more, since a failed upgrade may have been half applied.
func maxFailures(goal plan.Goal) int {
	const tries = 3
	if goal.Entry.Equal(goal.Previous) {
		return tries + 1
	}
	return tries
}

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

// Inspect implements plan.Route. It runs helm only when an upgrade is due and the goal is moving.
func (r Route) Inspect(ctx context.Context, goal plan.Goal) (*plan.Change, error) {
	c := plan.Compare(goal)
	if c.State == plan.Refused {
		return c, nil
	}
	release, err := r.Releases.Read(ctx, r.API, goal.Owner.Namespace, goal.Owner.Name)
	switch {
	case errors.Is(err, helm.ErrNoRelease):
		return outside(c, err), nil
	case errors.Is(err, helm.ErrUnreadable), apierrors.IsForbidden(err):
		c.Set(plan.Manual, hint.With(err, "set the values with your own helm upgrade, and check with k3s-budget verify"))
		return c, nil
	case err != nil:
		return nil, err
	}
	c.Watch = append(c.Watch, release.Watch()...)
	latest, own := release.Latest, entryOf(goal, release)
	if !release.Manifest.Has(c.Live.Ref()) && latest.Status == helm.Deployed {
		return outside(c, fmt.Errorf("%s is marked as part of %s, whose manifest lacks it", c.Live.Ref(), release)), nil
	}
	// Our own failed upgrade is followed by one that works, or the release would stay failed.
	due := own.due() || latest.Ours && latest.Status != helm.Deployed
	if !due {
		c.Aim(own.wanted(release.Manifest))
	}
	switch {
	case !goal.InProgress && own.due():
		if goal.Entry.Equal(goal.Previous) {
			c.Warnings = append(c.Warnings, hint.With(fmt.Errorf("%s has lost the budget, and is not upgraded unattended", release),
				"run k3s-budget apply, and pass --reset-then-reuse-values (helm 3.14 or later) to your own helm upgrade"))
		}
	case latest.Status != helm.Deployed && (!latest.Ours || !goal.InProgress):
		if unsettled := errUnsettled(release); goal.InProgress && (due || !c.Now.Equal(c.Wanted)) {
			c.Set(plan.Refused, unsettled)
		} else if !latest.Busy() || !c.Now.Equal(c.Wanted) {
			c.Warnings = append(c.Warnings, unsettled)
		}
	case !due:
		return c, r.patch(ctx, c)
	case latest.Busy():
		r.await(c, release)
		return c, r.edits(ctx, c, release)
	case release.Failures >= maxFailures(goal) && !goal.Interactive:
		c.Set(plan.Rejected, fmt.Errorf("the last %d upgrades of %s have failed", release.Failures, release))
	default:
		return c, r.upgrade(ctx, c, release)
	}
	return c, nil
}

// outside is the change of a workload that bears Helm's marks, with no release behind them.
func outside(c *plan.Change, why error) *plan.Change {
	if c.Goal.Entry == nil {
		// No values are left to restore.
		c.Aim(budget.Values{})
		return c
	}
	c.Set(plan.Manual, hint.With(why, "set the values where it is installed from; if Helm no longer has it, remove its meta.helm.sh annotations"))
	return c
}

func errUnsettled(release *helm.Release) error {
	latest := release.Latest
	advice := fmt.Sprintf("finish it with your own helm upgrade, or undo it: helm rollback %s -n %s", release.Name, release.Namespace)
	if latest.Ours {
		advice = "run k3s-budget apply"
	} else if latest.Busy() {
		advice = fmt.Sprintf("wait for that helm to end; if it was killed, run helm rollback %s -n %s", release.Name, release.Namespace)
	}
	return hint.With(fmt.Errorf("revision %d of %s is %s", latest.Number, release, latest.Status), advice)
}

// await deals with an upgrade of ours that has not ended: its helm may outlive the command that started it.
func (r Route) await(c *plan.Change, release *helm.Release) {
	// Another server's clock may be minutes off, but hardly a day.
	if r.Clock.Age(release.String(), strconv.Itoa(release.Latest.Number)) < helm.Patience && time.Since(release.Latest.Began) < 24*time.Hour {
		c.WaitFor("helm to finish upgrading the release")
		return
	}
	c.Next = &plan.Action{
		Done: fmt.Sprintf("marked revision %d of %s as failed, as its helm was killed", release.Latest.Number, release),
		Do:   func(ctx context.Context) error { return release.Abandon(ctx, r.API) },
	}
}

// patch brings the live objects to what the manifest already says, which takes no upgrade.
func (r Route) patch(ctx context.Context, c *plan.Change) error {
	direct, err := patch.Route{API: r.API}.Direct(ctx, c.Live, c.Wanted)
	if err == nil {
		c.Next, c.Check = direct.Next, direct.Check
	}
	return err
}
