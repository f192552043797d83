// Package helmchart budgets the workloads of a HelmChart, such as k3s's traefik.
// It owns a few keys of the live object's spec.set, by server-side apply. Those
// outrank every other source of values, and k3s leaves them alone, so nothing of
// the operator's is edited and a restart runs no Job.
package helmchart

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/kube/owner"
	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/route/helm"
)

// Route is the plan.Route of HelmCharts.
type Route struct {
	plan.Env
	Releases *helm.Cache
}

// Claims implements plan.Route.
func (Route) Claims(t plan.Target) bool { return t.Owner.Kind == owner.HelmChart && !t.AutoscalerOnly }

// WritesInBatches implements plan.Batcher.
func (Route) WritesInBatches() {}

// look is what one call of Inspect has read.
type look struct {
	api   *kube.Client
	chart *chart
	job   *job
	// release is nil while the chart is not installed. It is large, and so is
	// not read either for a goal that has been reached.
	release *helm.Release
}

// Inspect implements plan.Route.
func (r Route) Inspect(ctx context.Context, goal plan.Goal) (*plan.Change, error) {
	chart, err := readChart(ctx, r.API, goal.Owner)
	if err != nil {
		return nil, err
	}
	if chart == nil || chart.DeletionTimestamp != nil {
		c := begin(goal)
		c.Watch = append(c.Watch, refOf(goal.Owner))
		c.WaitFor(goal.Owner.String() + ", which is being deleted")
		return c, nil
	}
	l := &look{api: r.API, chart: chart}
	if l.job, err = readJob(ctx, r.API, chart); err != nil {
		return nil, err
	}
	if !l.reached(goal) {
		l.release, err = r.Releases.Read(ctx, r.API, chart.target(), chart.Name)
		if err != nil && !errors.Is(err, helm.ErrNoRelease) {
			return nil, err
		}
	}
	goal.Origin = l.followOwner(goal)
	c := begin(goal)
	c.Watch = append(c.Watch, chart.watch...)
	if c.State == plan.Refused {
		return c, nil
	}
	if why := chart.unsupported(); why != nil && goal.Entry != nil {
		return c.Set(plan.Manual, why), nil
	}
	if err := l.findKeys(ctx, c); c.State == plan.Manual || err != nil {
		return c, err
	}
	goal.Origin = c.Origin
	return c, l.advance(ctx, goal, c)
}

func refOf(o owner.Owner) kube.Ref { return kube.HelmCharts.Named(o.Namespace, o.Name) }

// begin is plan.Compare, also for a workload that a reinstall has taken away.
func begin(goal plan.Goal) *plan.Change {
	if goal.Live != nil {
		return plan.Compare(goal)
	}
	address, _ := budget.AddressOf(goal.Name)
	return &plan.Change{Goal: goal, Owner: goal.Owner, Origin: goal.Origin, Watch: owner.Refs(address)}
}

// reached reports whether the HelmChart, its Job and the workload all carry the goal.
func (l *look) reached(goal plan.Goal) bool {
	values, keys := budgeted(goal), l.keys(goal)
	for field := range keys {
		if !values.Has(field) {
			return false
		}
	}
	if goal.Live == nil || !l.job.delivered || len(keys) < len(values) || !goal.Live.Values(values).Equal(values) {
		return false
	}
	w, err := l.write(goal)
	return err == nil && !w.due
}

// advance says what is next for a goal whose keys are known.
func (l *look) advance(ctx context.Context, goal plan.Goal, c *plan.Change) error {
	w, err := l.write(goal)
	if errors.Is(err, errTaken) {
		c.Set(plan.Manual, err)
		return nil
	}
	if c.Refuse(cmp.Or(err, l.checkLimits(goal))) {
		return nil
	}
	if goal.Interactive || w.due {
		c.Warnings = append(c.Warnings, l.overrides(goal)...)
	}
	if w.due {
		return l.prepare(ctx, goal, c, w)
	}
	switch {
	case !l.job.delivered && l.job.failure != nil:
		c.Set(plan.Rejected, l.job.failure)
	case !l.job.delivered:
		c.WaitFor(l.job.awaited)
	case goal.Live == nil && goal.Entry != nil:
		c.WaitFor(goal.Owner.String() + " to install the workload")
	case goal.Live != nil:
		return l.hold(ctx, goal, c)
	}
	return nil
}

// hold mends a workload that differs from a release which has the budget.
// A Job would do no more than this, and helm 4 would fail on the edited field.
func (l *look) hold(ctx context.Context, goal plan.Goal, c *plan.Change) error {
	if l.release == nil && !c.Now.Equal(c.Wanted) {
		c.WaitFor(goal.Owner.String() + " to have a release")
		return nil
	}
	if l.release != nil {
		if err := l.unheeded(goal, c, l.release.Manifest); err != nil {
			c.Set(plan.Rejected, err)
			return nil
		}
	}
	direct, err := l.direct(ctx, c)
	if err == nil {
		c.Next, c.Check = direct.Next, direct.Check
		c.Refuse(direct.Refusal())
	}
	return err
}

// unheeded names a budgeted field that a manifest lacks, though its key was set.
func (l *look) unheeded(goal plan.Goal, c *plan.Change, manifest *helm.Manifest) error {
	values := budgeted(goal)
	rendered := maps.Clone(values)
	maps.Copy(rendered, manifest.Values(c.Live, values))
	for _, field := range values.Fields() {
		if !rendered[field].Equal(values[field]) {
			return fmt.Errorf("the chart does not take %s from %s: it gives %s, not %s", field, l.keys(goal)[field].Path, rendered[field], values[field])
		}
	}
	return nil
}
