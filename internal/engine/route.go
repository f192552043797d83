package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/kube/owner"
	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/route/addon"
	"github.com/k3s-budget/k3s-budget/internal/route/helm"
	"github.com/k3s-budget/k3s-budget/internal/route/helmchart"
	"github.com/k3s-budget/k3s-budget/internal/route/helmrelease"
	"github.com/k3s-budget/k3s-budget/internal/route/kubelet"
	"github.com/k3s-budget/k3s-budget/internal/route/manual"
	"github.com/k3s-budget/k3s-budget/internal/route/patch"
)

func (e *Engine) manifests() *addon.Route {
	return &addon.Route{Host: e.Host, API: e.API, StateDir: string(e.state), Offline: e.options.Offline}
}

// routeOf is the one place that picks a route by a workload's owner.
func (e *Engine) routeOf(o owner.Owner) plan.Route {
	switch o.Kind {
	case owner.HelmChart:
		return helmchart.Route{API: e.API, Releases: &e.releases}
	case owner.Nobody:
		return patch.Route{API: e.API}
	case owner.HelmRelease:
		return helmrelease.Route{API: e.API, Releases: &e.releases}
	default:
		return manual.Route{API: e.API}
	}
}

// look compares one subject with its goal.
func (e *Engine) look(ctx context.Context, s *subject, relief bool) (*plan.Change, error) {
	c := &plan.Change{Goal: s.Goal, Owner: s.Owner, Refusal: s.refusal}
	switch {
	case addon.Takes(s.Name):
		return e.manifests().Look(ctx, s.Goal)
	case s.Name == budget.Reserved:
		return kubelet.Route{Host: e.Host, API: e.API, Relief: relief}.Look(ctx, s.Goal)
	case s.refusal != nil || s.idle():
		return c, nil
	case e.API == nil:
		c.Skipped = hint.With(fmt.Errorf("the cluster is needed: %w", e.Away), "run this again with the cluster up")
		return c, nil
	case s.Live == nil && s.Owner.Kind != owner.HelmChart:
		return c, e.absent(ctx, c)
	}
	c, err := e.routeOf(s.Owner).Look(ctx, s.ofOwner())
	if err != nil {
		return nil, err
	}
	if c.Goal.Entry, c.Goal.Previous, c.Goal.Origin = s.Entry, s.Previous, s.Origin; !s.split() || c.Refusal != nil || c.Planned == nil {
		return c, nil
	}
	var route plan.Route = manual.Route{API: e.API}
	if s.scaler.Kind == owner.Nobody {
		route = e.routeOf(s.scaler)
	}
	ceiling, err := route.Look(ctx, s.ofScaler())
	if err == nil {
		join(c, ceiling)
	}
	return c, err
}

// absent fills in the change of a workload that is not there. Nothing is left of it to revert.
func (e *Engine) absent(ctx context.Context, c *plan.Change) error {
	address, _ := budget.AddressOf(c.Goal.Name)
	c.Watch = owner.Refs(address)
	switch {
	case c.Goal.Entry == nil:
		for _, key := range c.Goal.Origin.Clone().Helm {
			if batch := c.Goal.Origin.Batch; batch.Kind == owner.HelmRelease {
				c.Warnings = append(c.Warnings, hint.With(fmt.Errorf("its workload is gone, so %s is not restored in %s", helm.Path(key.Path), batch),
					"if the release is still installed, take the key out with your own helm upgrade"))
			}
		}
	case c.Goal.Name != budget.Traefik:
		if c.Refusal = owner.Missing(ctx, e.API, address); away(c.Refusal) {
			return c.Refusal
		}
	case e.Host == nil:
		c.Skipped = errors.New("the cluster has no traefik in kube-system")
	default:
		c.Skipped = fmt.Errorf("%w: it has not installed traefik", plan.ErrNotYet)
		if where, disabled := e.Host.Disabled(budget.Traefik); disabled {
			c.Skipped = errors.New("disabled in " + where)
		} else if skip := filepath.Join(e.Host.Manifests, "traefik.yaml.skip"); exists(skip) {
			c.Skipped = errors.New("skipped by " + skip)
		}
	}
	return nil
}

// join adds the change of an autoscaler that has another owner than its workload.
func join(c, ceiling *plan.Change) {
	c.Refusal, c.Warnings, c.Watch = ceiling.Refusal, append(c.Warnings, ceiling.Warnings...), append(c.Watch, ceiling.Watch...)
	if c.Manual == nil && ceiling.Manual != nil && ceiling.Differs() {
		c.Manual = fmt.Errorf("%s: %w", c.Live.HPARef(), ceiling.Manual)
	}
	if c.Manual != nil {
		c.Next = nil
	} else {
		c.Next = cmp.Or(ceiling.Next, c.Next)
	}
	if c.Origin != nil && ceiling.Origin != nil {
		maps.Copy(c.Origin.Values, ceiling.Origin.Values)
	}
	wanted := maps.Clone(c.Wanted)
	maps.Copy(wanted, ceiling.Wanted)
	c.Aim(wanted)
	checks := slices.DeleteFunc([]func(context.Context) error{c.Check, ceiling.Check}, func(f func(context.Context) error) bool { return f == nil })
	c.Check = func(ctx context.Context) (err error) {
		for _, check := range checks {
			err = cmp.Or(err, check(ctx))
		}
		return err
	}
}
