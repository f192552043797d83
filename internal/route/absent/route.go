// Package absent is the route of an entry whose workload is not there. It
// writes nothing, and tells a name that never matched from a workload that has gone.
package absent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/kube/owner"
	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/route/helm"
)

// Route is the plan.Route of entries with no workload.
type Route struct{ plan.Env }

// Claims implements plan.Route.
func (Route) Claims(t plan.Target) bool { return t.Live == nil }

// Inspect implements plan.Route.
func (r Route) Inspect(ctx context.Context, goal plan.Goal) (*plan.Change, error) {
	c := &plan.Change{Goal: goal}
	if r.API == nil {
		return c.Set(plan.Skipped, hint.With(fmt.Errorf("the cluster is needed: %w", r.Away), "run this again with the cluster up")), nil
	}
	address, _ := budget.AddressOf(goal.Name)
	c.Watch = owner.Refs(address)
	switch {
	case goal.Entry == nil:
		// Nothing is left to revert, but for what a release's values still hold.
		if batch := goal.Origin.Clone().Batch; batch.Kind == owner.HelmRelease {
			for _, key := range helm.Keys(goal.Origin) {
				c.Warnings = append(c.Warnings, hint.With(fmt.Errorf("its workload is gone, so %s is not restored in %s", key.Path, batch),
					"if the release is still installed, take the key out with your own helm upgrade"))
			}
		}
	case goal.Name == budget.Traefik:
		c.Set(plan.Skipped, r.noTraefik())
	case goal.Previous != nil:
		c.Set(plan.Skipped, hint.With(errors.New("its workload is gone"),
			"the k3s-budget agent budgets it again if it comes back; to drop it, run k3s-budget revert "+goal.Name+" and take it out of the budget"))
	default:
		c.Refuse(owner.Missing(ctx, r.API, address))
	}
	return c, nil
}

func (r Route) noTraefik() error {
	const advice = "if you run your own traefik, move this entry under workloads: as NAMESPACE/NAME; otherwise remove the entry"
	if r.Host == nil {
		return hint.With(errors.New("the cluster has no traefik in kube-system"), advice)
	}
	if where, disabled := r.Host.Disabled(budget.Traefik); disabled {
		return hint.With(errors.New("disabled in "+where), advice)
	}
	skip := filepath.Join(r.Host.Manifests, "traefik.yaml.skip")
	if _, err := os.Lstat(skip); err == nil {
		return hint.With(errors.New("disabled by "+skip), advice)
	}
	return fmt.Errorf("%w: it has not installed traefik", plan.ErrNotYet)
}
