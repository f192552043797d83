package helmchart

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	helmv1 "github.com/k3s-io/helm-controller/pkg/apis/helm.cattle.io/v1"

	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/route/helm"
	"github.com/k3s-budget/k3s-budget/internal/route/patch"
)

// prepare fills in a change that takes a write to the HelmChart, and so a Job.
func (l *look) prepare(ctx context.Context, goal plan.Goal, c *plan.Change, w write) error {
	// Taking our keys out is never held up by what is wrong with the chart.
	if fresh := goal.Entry != nil && !goal.Entry.Equal(goal.Previous); fresh && l.chart.values.fault != nil {
		c.Set(plan.Refused, l.chart.values.fault)
		return nil
	} else if fresh && l.job.failure != nil && len(l.chart.ours.Set) == 0 {
		c.Set(plan.Refused, hint.With(fmt.Errorf("the chart is failing already: %w", l.job.failure), "mend that first; see kubectl -n "+l.job.ref.Namespace+" logs job/"+l.job.ref.Name))
		return nil
	}
	if l.chart.policy == helmv1.FailurePolicyReinstall {
		c.Warnings = append(c.Warnings, hint.With(errors.New("if this upgrade fails, helm-controller will uninstall the release and install it again, as its failurePolicy is reinstall"),
			fmt.Sprintf("set spec.failurePolicy in %s to retry or, on an older k3s, to abort", l.chart.policyFrom)))
	}
	direct, err := l.direct(ctx, c)
	if err != nil {
		return err
	}
	c.Job = l.job.pod
	c.Check = func(ctx context.Context) error {
		if err := l.send(ctx, w, true); err != nil {
			return plan.DryRunFailed(err)
		}
		if direct.Check != nil {
			// What would reject the workload would otherwise fail the upgrade.
			if err := direct.Check(ctx); err != nil {
				return err
			}
		}
		return l.render(ctx, goal, c)
	}
	c.Next = &plan.Action{Done: "updated " + l.chart.ref().String(), Do: func(ctx context.Context) error { return l.send(ctx, w, false) }}
	switch {
	case l.job.busy:
		// helm-controller would stop that helm halfway, and the release would count as failed.
		c.Next = nil
		c.WaitFor(l.job.awaited)
	case l.job.delivered && l.release != nil && c.Live != nil:
		if err := l.clearWay(ctx, goal, c); err != nil {
			return err
		}
		return l.listEdits(ctx, goal, c)
	}
	return nil
}

// direct returns the change that would patch the workload itself.
func (l *look) direct(ctx context.Context, c *plan.Change) (*plan.Change, error) {
	if c.Live == nil {
		return &plan.Change{}, nil
	}
	return patch.Route{API: l.api}.Direct(ctx, c.Live, c.Wanted)
}

// clearWay first patches any workload of the write whose budgeted fields were
// edited by hand. helm 4 fails on such a field, unless it has the new value already.
func (l *look) clearWay(ctx context.Context, goal plan.Goal, c *plan.Change) error {
	changes := []*plan.Change{c}
	for _, peer := range goal.Peers {
		peer.Origin = l.followOwner(peer)
		changes = append(changes, begin(peer))
	}
	at := slices.IndexFunc(changes, func(c *plan.Change) bool { return c.Live != nil && l.edited(c) })
	if at < 0 {
		return nil
	}
	direct, err := l.direct(ctx, changes[at])
	if err == nil && direct.Due() {
		c.Next = direct.Next
	}
	return err
}

// edited reports whether a field that is to change has been changed by hand.
func (l *look) edited(c *plan.Change) bool {
	for field, value := range l.release.Manifest.Values(c.Live, c.Wanted) {
		if now := c.Now[field]; !now.Equal(value) && !now.Equal(c.Wanted[field]) {
			return true
		}
	}
	return false
}

// places lists the fields that the write is meant to change.
func places(goal plan.Goal) []helm.Place {
	var places []helm.Place
	for _, g := range append(slices.Clone(goal.Peers), goal) {
		if g.Live != nil {
			places = append(places, helm.PlacesOf(g.Live, budgeted(g), g.Origin.Clone().Values)...)
		}
	}
	return places
}

// listEdits names the other hand edits, which the Job would undo or fail on.
func (l *look) listEdits(ctx context.Context, goal plan.Goal, c *plan.Change) error {
	drift, err := l.release.Drift(ctx, l.api)
	meant := places(goal)
	for _, d := range drift {
		if !slices.Contains(meant, d.Place) {
			c.Edits, c.KeepEdits = append(c.Edits, d.String()), "move the edits into the chart's values, in its HelmChartConfig"
		}
	}
	return err
}

// render tries a new budget on the stored chart, where there is a helm that can.
func (l *look) render(ctx context.Context, goal plan.Goal, c *plan.Change) error {
	if l.release == nil || l.traefik() || c.Live == nil || goal.Entry == nil || goal.Entry.Equal(goal.Previous) {
		return nil
	}
	before, err := l.release.Render(ctx, l.release.Values)
	if errors.Is(err, helm.ErrNoHelm) || errors.Is(err, helm.ErrFailed) {
		return nil
	} else if err != nil {
		return err
	}
	values, keys := l.release.Values.Clone(), l.keys(goal)
	for field, value := range budgeted(goal) {
		values.Set(keys[field].Path, field.Key, value)
	}
	after, err := l.release.Render(ctx, values)
	if err == nil {
		err = l.unheeded(goal, c, after)
	}
	if err != nil {
		return hint.With(fmt.Errorf("dry run: %w", err), "check the entry's values, and its valuesPath if it has one")
	}
	if more := before.Differences(after, places(goal)); len(more) > 0 {
		c.Warnings = append(c.Warnings, errors.New("with these values the chart will also "+strings.Join(more, "; ")))
	}
	return nil
}
