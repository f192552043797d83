// Package helmchart budgets the workloads of a HelmChart, such as k3s's traefik.
// It patches the workload, and then, where that is proved to change nothing
// else, owns a few keys of the live object's spec.set by server-side apply.
// Those outrank every other source of values, and k3s leaves them alone, so
// nothing of the operator's is edited and a restart runs no Job.
package helmchart

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/kube/owner"
	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/record"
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
	// release is nil while the chart is not installed.
	release *helm.Release
}

// Inspect implements plan.Route.
func (r Route) Inspect(ctx context.Context, goal plan.Goal) (*plan.Change, error) {
	c := begin(goal)
	if c.State == plan.Refused {
		return c, nil
	}
	if c.Store = (&plan.Store{}); goal.Storing || goal.Describe {
		if err := r.store(ctx, c); err != nil {
			return nil, err
		}
	}
	if c.Live == nil {
		return c, nil
	}
	return c, helm.Patch(ctx, r.Env, c, cmp.Or(c.Live.Annotations["meta.helm.sh/release-namespace"], c.Live.Namespace), goal.Owner.Name)
}

func refOf(o owner.Owner) kube.Ref { return kube.HelmCharts.Named(o.Namespace, o.Name) }

// begin is plan.Compare, also for a workload that a reinstall has taken away.
func begin(goal plan.Goal) *plan.Change {
	if goal.Live != nil {
		return plan.Compare(goal)
	}
	address, _ := budget.AddressOf(goal.Name)
	c := &plan.Change{Goal: goal, Owner: goal.Owner, Watch: append(owner.Refs(address), refOf(goal.Owner))}
	if goal.Entry != nil {
		c.Set(plan.Skipped, fmt.Errorf("%s has yet to install its workload again", goal.Owner))
	}
	return c
}

// store fills in the second step.
func (r Route) store(ctx context.Context, c *plan.Change) (err error) {
	l := &look{api: r.API}
	if l.chart, err = readChart(ctx, r.API, c.Owner); l.chart == nil || l.chart.DeletionTimestamp != nil {
		return err
	}
	if l.job, err = readJob(ctx, r.API, l.chart); err != nil {
		return err
	}
	var own *helm.Entry
	why := errors.New("the chart has no workload")
	if c.Live != nil {
		if l.release, why = r.Releases.Read(ctx, r.API, l.chart.target(), l.chart.Name); why != nil && !helm.Unavailable(why) {
			return why
		}
	}
	if l.release != nil {
		own = l.release.EntryOf(c.Goal)
		l.followOwner(c)
		if !c.Goal.Storing {
			helm.Describe(c, own.Stored(), nil)
			return nil
		}
	}
	var add []*helm.Entry
	if own != nil && c.Goal.Entry != nil && !c.Goal.NotStored && !own.Stored() && !l.hasKeys(own) {
		if l.job.running && l.job.failure == nil && !c.Goal.Planning && l.chart.policy != reinstall {
			// The proof is of the release that this Job will leave.
			c.Store.Waiting = l.job.awaited
			return nil
		}
		if add, why = l.prove(ctx, c, own); why != nil && !helm.Unproven(why) {
			return why
		}
	} else if own != nil {
		c.Store.Values = own.Settings()
	}
	w, err := l.write(c.Goal, add)
	if err != nil {
		return err
	}
	if len(add) > 0 {
		record.SetUndo(c.Origin, own.Keys)
	}
	if c.Goal.Entry == nil {
		why = nil
	}
	helm.Describe(c, own != nil && (own.Stored() || len(add) > 0 || l.hasKeys(own) && !c.Goal.NotStored), why)
	return l.advance(ctx, c, own, w)
}

// advance says what is next for the HelmChart.
func (l *look) advance(ctx context.Context, c *plan.Change, own *helm.Entry, w write) error {
	ours := len(helm.Keys(c.Goal.Origin)) > 0 && c.Goal.InProgress
	switch {
	case w.due && l.job.busy:
		// helm-controller would stop that helm halfway, and the release would count as failed.
		c.Store.Waiting = l.job.awaited
	case w.due:
		if own != nil && c.Goal.Entry == nil && c.Goal.Planning {
			c.Job = l.job.pod
			if err := l.release.Assume(own).Guard(ctx, l.api, c, keepEdits); err != nil {
				return err
			}
		}
		c.Store.Job = l.job.pod
		c.Store.Next = &plan.Action{Done: "updated " + l.chart.ref().String() + ", to store the change in its values", Do: func(ctx context.Context) error { return l.send(ctx, w, false) }}
	case !ours || l.job.delivered || c.Goal.Planning:
	case l.job.failure != nil:
		c.Store.Failure = l.job.failure
	default:
		c.Store.Waiting = l.job.awaited
	}
	return nil
}

const keepEdits = "move the edits into the chart's values, in its HelmChartConfig"
