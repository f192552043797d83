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
	API      *kube.Client
	Releases *helm.Cache
}

// look is what one call of Look has read.
type look struct {
	api   *kube.Client
	chart *chart
	job   *job
	// release is nil while the chart is not installed. It is large, and so is
	// not read either for a goal that has been reached.
	release *helm.Release
}

// Look implements plan.Route.
func (r Route) Look(ctx context.Context, goal plan.Goal) (*plan.Change, error) {
	chart, err := readChart(ctx, r.API, goal.Owner)
	if err != nil {
		return nil, err
	}
	if chart == nil || chart.DeletionTimestamp != nil {
		c := begin(goal)
		c.Waiting, c.Watch = goal.Owner.String()+", which is being deleted", append(c.Watch, refOf(goal.Owner))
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
	if c.Refusal != nil {
		return c, nil
	}
	if goal.Entry != nil {
		c.Manual = chart.unsupported()
	}
	if c.Manual == nil {
		err = l.findKeys(ctx, c)
	}
	if c.Manual != nil || err != nil {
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
		c.Manual = err
		return nil
	}
	if c.Refusal = cmp.Or(err, l.checkLimits(goal)); c.Refusal != nil {
		return nil
	}
	if goal.Insist || w.due {
		c.Warnings = append(c.Warnings, l.overrides(goal)...)
	}
	if w.due {
		return l.prepare(ctx, goal, c, w)
	}
	switch {
	case !l.job.delivered:
		c.Waiting, c.Failure = l.job.awaited, l.job.failure
	case goal.Live == nil && goal.Entry != nil:
		c.Waiting = goal.Owner.String() + " to install the workload"
	case goal.Live != nil:
		return l.hold(ctx, goal, c)
	}
	return nil
}

// hold mends a workload that differs from a release which has the budget.
// A Job would do no more than this, and helm 4 would fail on the edited field.
func (l *look) hold(ctx context.Context, goal plan.Goal, c *plan.Change) error {
	if l.release == nil && !c.Now.Equal(c.Wanted) {
		c.Waiting = goal.Owner.String() + " to have a release"
		return nil
	}
	if l.release != nil {
		if c.Failure = l.unheeded(goal, c, l.release.Manifest); c.Failure != nil {
			c.Waiting = "the chart to heed its values"
			return nil
		}
	}
	direct, err := l.direct(ctx, c)
	if err == nil {
		c.Next, c.Check, c.Refusal = direct.Next, direct.Check, direct.Refusal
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
			return fmt.Errorf("the chart does not take %s from %s: it gives %s, not %s", field, helm.Path(l.keys(goal)[field].Path), rendered[field], values[field])
		}
	}
	return nil
}
