package helmchart

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/route/helm"
)

// hasKeys reports whether the HelmChart has our keys for the whole of an entry.
func (l *look) hasKeys(e *helm.Entry) bool {
	for field, value := range e.Budgeted {
		key, known := e.Keys[field]
		if !known {
			return false
		}
		want, err := l.setting(e.Goal, field, key, value)
		if have, set := l.chart.ours.Set[key.Path.String()]; err != nil || want != nil && (!set || have != *want) {
			return false
		}
	}
	return len(e.Budgeted) > 0
}

// prove returns the entries whose keys may be set, own being the first, or else why own's may not.
func (l *look) prove(ctx context.Context, c *plan.Change, own *helm.Entry) (entries []*helm.Entry, why error) {
	var proof *helm.Proof
	obstacle := l.obstacle()
	if l.traefikKeys(own) {
		proof = l.release.Assume(own)
	} else if obstacle != nil && !c.Goal.Exporting {
		// That spares the runs of helm.
		return nil, obstacle
	} else if proof, why = l.release.Prove(ctx, own); why != nil {
		return nil, why
	}
	if c.Store.Values = own.Settings(); obstacle != nil {
		return nil, obstacle
	}
	if why = proof.Guard(ctx, l.api, c, keepEdits); why != nil {
		return nil, why
	}
	w, why := l.write(c.Goal, proof.Entries)
	if why != nil {
		return nil, why
	}
	if refusal := l.send(ctx, w, true); refusal != nil {
		// A webhook that is down must not hold up the patch.
		return nil, errors.New(plan.DryRunFailed(refusal).Error())
	}
	return proof.Entries, nil
}

// obstacle says why no Job may be run for the sake of storing a budget.
func (l *look) obstacle() error {
	switch c := l.chart; {
	case c.unsupported() != nil:
		return c.unsupported()
	case c.policy == reinstall:
		return fmt.Errorf("if a Job failed, helm-controller would uninstall the release, as the failurePolicy of %s is reinstall", c.policyFrom)
	case c.values.fault != nil:
		return c.values.fault
	case l.job.failure != nil:
		return fmt.Errorf("the chart is failing already: %w", l.job.failure)
	case !l.job.delivered:
		return errors.New("helm-controller has yet to finish with the chart")
	}
	return nil
}

// traefikKeys gives an entry the keys of traefik's chart, which have stayed the
// same from chart 19 to 40, as hosts with k3s rarely have helm to find them. It
// reports whether those are all that the entry needs. The chart derives other settings from limits.
func (l *look) traefikKeys(e *helm.Entry) bool {
	keys := maps.Clone(e.Keys)
	for field, value := range e.Budgeted {
		var path helm.Path
		switch section, name := field.Key.Resource(); {
		case l.release.Chart != budget.Traefik || e.Entry.ValuesPath(field.Container) != "":
			return false
		case field.Key == budget.Replicas && value.Int32() > 0:
			path = helm.Path{"deployment", "replicas"}
		case field.Key == budget.MaxReplicas:
			path = helm.Path{"autoscaling", "maxReplicas"}
		case section == "requests" && (field.Container == budget.Traefik || field.Container == e.Live.Name):
			path = helm.Path{"resources", section, string(name)}
		default:
			return false
		}
		if _, known := keys[field]; !known {
			var err error
			if keys[field], err = l.release.Values.Note(path); err != nil {
				return false
			}
		}
	}
	e.Keys = keys
	return true
}

// followOwner makes a change go back to what the chart would give today without our keys.
func (l *look) followOwner(c *plan.Change) {
	keys, budgeted := helm.Keys(c.Origin), c.Live.Named(c.Goal.Entry)
	ours := func(field budget.Field) bool {
		key, known := keys[field]
		_, set := l.chart.ours.Set[key.Path.String()]
		return known && (set || !l.job.delivered)
	}
	for field, key := range keys {
		if !ours(field) {
			continue
		}
		value, known := l.chart.values.merged.Quantity(key.Path)
		if !known {
			value, known = l.release.Values.Defaults.Quantity(key.Path)
		}
		// A value that no key gave came from a template, and none is no count.
		if gave := key.User.JSON != "" || key.Default.JSON != ""; (known || gave) && (field.Container != "" || !value.None()) {
			if c.Origin.Values[field] = value; c.Wanted.Has(field) && !budgeted.Has(field) {
				c.Wanted[field] = value
			}
		}
	}
	helm.Follow(c, l.release.Manifest, ours)
}
