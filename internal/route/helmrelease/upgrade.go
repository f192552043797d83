package helmrelease

import (
	"context"
	"errors"
	"fmt"
	"slices"

	autoscalingv2 "k8s.io/api/autoscaling/v2"

	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/record"
	"github.com/k3s-budget/k3s-budget/internal/route/helm"
	"github.com/k3s-budget/k3s-budget/internal/route/patch"
)

// upgrade makes the change one upgrade of the release, or says why it cannot be.
func (r Route) upgrade(ctx context.Context, c *plan.Change, release *helm.Release) error {
	own, entries := entriesOf(c.Goal, release)
	p := upgradePlan{release, entries}
	var after *helm.Manifest
	err := p.findKeys(ctx)
	if unproven := p.reproduce(ctx); unproven != nil {
		// A chart that does not reproduce also explains a key that was not found.
		err = unproven
	} else if err == nil {
		_, after, err = p.prove(ctx)
	}
	switch {
	case errors.Is(err, errShared):
		c.Set(plan.Refused, err)
		return nil
	case errors.Is(err, errUnproven), errors.Is(err, helm.ErrNoHelm), errors.Is(err, helm.ErrNoKey), errors.Is(err, helm.ErrFailed):
		c.Set(plan.Manual, hint.With(fmt.Errorf("%s: %w", release, err), p.advice(hint.Of(err))))
		return nil
	case err != nil:
		return err
	}
	record.SetUndo(c.Origin, own.keys)
	c.Aim(own.wanted(after))
	c.Check = func(ctx context.Context) error { return r.admit(ctx, entries, after) }
	c.Next = &plan.Action{Done: "upgraded " + release.String(), Do: func(ctx context.Context) error {
		// Only keys that the record has are set, or a revert could not take them out again.
		_, recorded := entriesOf(c.Goal, release)
		values, _, err := upgradePlan{release, recorded}.prove(ctx)
		if err != nil {
			return err
		}
		if err = release.Upgrade(ctx, r.API, values); errors.Is(err, helm.ErrFailed) {
			return fmt.Errorf("%w (see helm history %s -n %s)", err, release.Name, release.Namespace)
		}
		return err
	}}
	return r.edits(ctx, c, release)
}

// admit puts the new values before the API's admission, which helm's dry run does not.
func (r Route) admit(ctx context.Context, entries []*releaseEntry, after *helm.Manifest) error {
	for _, m := range entries {
		direct, err := patch.Route{API: r.API}.Direct(ctx, m.Live, m.wanted(after))
		if err == nil && direct.Check != nil {
			err = direct.Check(ctx)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// edits names the live differences that an upgrade would undo, apart from budgeted ones.
func (r Route) edits(ctx context.Context, c *plan.Change, release *helm.Release) error {
	drift, err := release.Drift(ctx, r.API)
	if err != nil {
		return err
	}
	_, entries := entriesOf(c.Goal, release)
	budgeted := upgradePlan{release, entries}.places()
	for _, d := range drift {
		if slices.Contains(budgeted, d.Place) {
			continue
		}
		if scaled, err := r.autoscaled(ctx, d.Place); err != nil {
			return err
		} else if scaled {
			c.Warnings = append(c.Warnings, fmt.Errorf("the upgrade puts %s back to the chart's replicas, until its autoscaler acts", d.Ref))
			continue
		}
		c.Edits, c.KeepEdits = append(c.Edits, d.String()), "move the edits into the release's values with your own helm upgrade"
	}
	return nil
}

// autoscaled reports whether a place is one that an autoscaler writes.
func (r Route) autoscaled(ctx context.Context, place helm.Place) (bool, error) {
	if place.Path != "spec.replicas" {
		return false, nil
	}
	hpas, err := kube.List[autoscalingv2.HorizontalPodAutoscaler](ctx, r.API, kube.HPAs.In(place.Ref.Namespace), kube.Selector{})
	return slices.ContainsFunc(hpas, func(hpa autoscalingv2.HorizontalPodAutoscaler) bool {
		return hpa.Spec.ScaleTargetRef.Kind == place.Ref.Type.Kind && hpa.Spec.ScaleTargetRef.Name == place.Ref.Name
	}), err
}
