package helmchart

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/record"
	"github.com/k3s-budget/k3s-budget/internal/route/helm"
)

// budgeted returns a goal's values with every container named, by the record
// where the workload is absent.
func budgeted(goal plan.Goal) budget.Values {
	if goal.Entry == nil || goal.Live != nil {
		return goal.Live.Named(goal.Entry)
	}
	values := budget.Values{}
	for field, value := range goal.Entry.Values {
		if section, _ := field.Key.Resource(); section != "" && field.Container == "" {
			for _, recorded := range goal.Origin.Clone().Values.Fields() {
				if recorded.Key == field.Key && !goal.Entry.Values.Has(recorded) {
					field = recorded
				}
			}
		}
		values[field] = value
	}
	return values
}

func leaf(table helm.Path, key budget.Key) helm.Path {
	return slices.Concat(table, strings.Split(string(key), "."))
}

// keys returns the keys of a goal that need no search. A valuesPath outranks
// the record without replacing it, so that a rollback finds the earlier key.
func (l *look) keys(goal plan.Goal) map[budget.Field]helm.Key {
	keys := helm.Keys(goal.Origin)
	for field := range budgeted(goal) {
		if given := goal.Entry.ValuesPath(field.Container); given != "" && field.Container != "" {
			if path := leaf(strings.Split(given, "."), field.Key); !slices.Equal(path, keys[field].Path) {
				keys[field] = l.note(path)
			}
		}
	}
	return keys
}

func (l *look) note(path helm.Path) helm.Key {
	if l.release != nil {
		if key, err := l.release.Values.Note(path); err == nil {
			return key
		}
	}
	return helm.Key{Path: path}
}

// findKeys gives each budgeted field a key in the change's origin, or leaves the change to the operator.
func (l *look) findKeys(ctx context.Context, c *plan.Change) error {
	if c.Live == nil {
		return nil
	}
	keys, values, recorded := l.keys(c.Goal), budgeted(c.Goal), helm.Keys(c.Origin)
	for _, field := range values.Fields() {
		if _, known := recorded[field]; known {
			continue
		}
		if l.release == nil {
			c.Set(plan.Manual, hint.With(fmt.Errorf("%s has no release yet", c.Owner), "run this again once "+l.job.ref.String()+" has succeeded"))
			return nil
		}
		key, given := keys[field]
		if !given {
			path, err := l.search(ctx, c, field)
			if errors.Is(err, helm.ErrNoKey) {
				c.Set(plan.Manual, err)
				return nil
			} else if err != nil {
				return err
			}
			key = l.note(path)
		}
		recorded[field] = key
		record.SetUndo(c.Origin, recorded)
		// A hand edit is not what a revert goes back to.
		if own, ok := l.release.Manifest.Values(c.Live, values)[field]; ok {
			c.Origin.Values[field] = own
		}
	}
	return nil
}

// traefik reports whether the release is of traefik's chart, whose keys have
// stayed the same from chart 19 to 40. Hosts with k3s rarely have helm to find them.
func (l *look) traefik() bool { return l.release.Chart == budget.Traefik }

func (l *look) search(ctx context.Context, c *plan.Change, field budget.Field) (helm.Path, error) {
	switch {
	case !l.traefik():
	case field.Key == budget.Replicas:
		return helm.Path{"deployment", "replicas"}, nil
	case field.Key == budget.MaxReplicas:
		return helm.Path{"autoscaling", "maxReplicas"}, nil
	case field.Container == budget.Traefik || field.Container == c.Live.Name:
		return leaf(helm.Path{"resources"}, field.Key), nil
	}
	path, err := l.release.FindKey(ctx, c.Live, c.Goal.Entry, field)
	if !errors.Is(err, helm.ErrNoHelm) && !errors.Is(err, helm.ErrFailed) {
		return path, err
	}
	unknown := fmt.Errorf("%w is known for %s: %w", helm.ErrNoKey, field, err)
	if field.Container == "" {
		return nil, hint.With(unknown, "run this where helm 3.13 or later can render the chart, or set the count in the chart's values yourself")
	}
	tables, sole := l.release.Candidates()
	if sole {
		return leaf(tables[0], field.Key), nil
	}
	advice := "add a valuesPath to the entry, with the key that holds the container's requests and limits"
	var names []string
	for _, table := range tables {
		names = append(names, table.String())
	}
	if len(names) > 0 {
		advice += "; the chart has " + strings.Join(names, ", ")
	}
	return nil, hint.With(unknown, advice)
}

// followOwner returns the goal's origin with what the chart would give today
// without our keys, since its values may have changed after they were recorded.
func (l *look) followOwner(goal plan.Goal) *record.Origin {
	if goal.Origin == nil || l.release == nil {
		return goal.Origin
	}
	origin := goal.Origin.Clone()
	for field, key := range helm.Keys(origin) {
		if _, set := l.chart.ours.Set[key.Path.String()]; !set && l.job.delivered && goal.Live != nil && !budgeted(goal).Has(field) {
			// Our key is out of the release, so there is nothing left to predict.
			if value, ok := l.release.Manifest.Values(goal.Live, origin.Values)[field]; ok {
				origin.Values[field] = value
			}
			continue
		}
		value, known := l.chart.values.merged.Quantity(key.Path)
		if !known {
			value, known = l.release.Values.Defaults.Quantity(key.Path)
		}
		// A value that no key gave came from a template, and none is no count.
		if gave := key.User.JSON != "" || key.Default.JSON != ""; (known || gave) && (field.Container != "" || !value.None()) {
			origin.Values[field] = value
		}
	}
	return origin
}
