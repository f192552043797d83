// Package manual is the route of workloads whose owner must not be fought: the
// operator's own manifest file, GitOps and operators. It writes nothing, and
// says what to put where.
package manual

import (
	"context"
	"fmt"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/kube/owner"
	"github.com/k3s-budget/k3s-budget/internal/plan"
)

// Route is the plan.Route that leaves the writing to the operator.
type Route struct{ API *kube.Client }

// Claims implements plan.Route.
func (Route) Claims(plan.Target) bool { return true }

// Inspect implements plan.Route.
func (r Route) Inspect(ctx context.Context, goal plan.Goal) (*plan.Change, error) {
	c := plan.Compare(goal)
	if c.Origin = nil; c.State == plan.Refused {
		return c, nil
	}
	place, err := r.place(ctx, goal.Owner)
	if err != nil {
		return nil, err
	}
	var documents []string
	for _, patch := range c.Live.Patches(c.Wanted) {
		text, err := yaml.Marshal(patch)
		if err != nil {
			return nil, err
		}
		documents = append(documents, string(text))
	}
	why := fmt.Errorf("it belongs to %s, which would undo a change made here", goal.Owner)
	if len(documents) > 0 {
		why = hint.With(why, place+", and check with k3s-budget verify:\n"+strings.TrimSpace(strings.Join(documents, "---\n")))
	}
	if goal.Entry != nil {
		c.Set(plan.Manual, why)
		return c, nil
	}
	// It has changed hands since it was budgeted, so all that is left to revert is the record.
	c = &plan.Change{Goal: goal, Owner: goal.Owner}
	if len(documents) > 0 {
		c.Warnings = []error{why}
	}
	return c, nil
}

// place says where a patch goes, as the start of a sentence.
func (r Route) place(ctx context.Context, o owner.Owner) (string, error) {
	switch {
	case o.Kind == owner.Manifest:
		addon, err := kube.Get[struct{ Spec struct{ Source string } }](ctx, r.API, kube.Addons.Named(o.Namespace, o.Name))
		if err != nil || addon == nil {
			return "merge this into its file in k3s's manifests folder", err
		}
		return "merge this into " + addon.Spec.Source, nil
	case o.Kind == owner.Flux && o.Type == "HelmRelease":
		return "commit this in the HelmRelease, as a patch under spec.postRenderers[].kustomize.patches", nil
	case o.Kind == owner.Flux && o.Type == "FluxInstance":
		return "commit this in the FluxInstance, as a patch under spec.kustomize.patches", nil
	case o.Kind == owner.Flux:
		return "commit this to the " + o.Type + "'s source, merged into the object or as a patch", nil
	case o.Kind == owner.Fleet:
		return "commit this to the bundle's source, merged into the object, as a patch or as chart values", nil
	case o.Kind == owner.ArgoCD:
		return "commit this to the Application's source, merged into the object, as a patch or as chart values", nil
	}
	return "have its owner produce these values", nil
}
