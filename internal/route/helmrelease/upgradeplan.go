package helmrelease

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/route/helm"
)

var (
	errUnproven = errors.New("it cannot be upgraded from here")
	errShared   = errors.New("one key of the chart's values sets both")
)

// upgradePlan is one upgrade, for all the entries of a release.
type upgradePlan struct {
	release *helm.Release
	entries []*releaseEntry
}

// bare returns the release's values with all of ours taken out.
func (p upgradePlan) bare() helm.Values {
	values := p.release.Values.Clone()
	for _, m := range p.entries {
		for _, fields := range []budget.Values{m.budgeted, m.released} {
			for _, field := range fields.Fields() {
				if key, ok := m.keys[field]; ok {
					values.Restore(key)
				}
			}
		}
	}
	return values
}

// findKeys gives each entry that is changing its keys, with what stands there now.
// It goes on after a field that has none, so that the advice can name the others.
func (p upgradePlan) findKeys(ctx context.Context) (missing error) {
	bare := p.bare()
	for _, m := range p.entries {
		unmet := m.unmet(p.release.Manifest)
		if !m.InProgress || len(unmet) == 0 {
			continue
		}
		for _, field := range m.budgeted.Fields() {
			switch err := m.findKey(ctx, field, bare); {
			case err == nil:
			case !errors.Is(err, helm.ErrNoKey):
				return err
			case slices.Contains(unmet, field) && missing == nil:
				missing = err
			}
		}
	}
	return missing
}

func (m *releaseEntry) findKey(ctx context.Context, field budget.Field, bare helm.Values) error {
	path, err := m.release.FindKey(ctx, m.Live, m.Entry, field)
	if err != nil {
		return err
	}
	key, err := bare.Note(path)
	if err != nil {
		return err
	}
	key.Ours = []budget.Value{m.budgeted[field]}
	for _, earlier := range m.keys[field].Ours {
		if !earlier.Equal(key.Ours[0]) && m.release.Values.Holds(path, earlier) {
			key.Ours = append(key.Ours, earlier)
		}
	}
	m.keys[field] = key
	return nil
}

// values returns what to upgrade to. It refuses entries that disagree on a key.
func (p upgradePlan) values() (helm.Values, error) {
	type claim struct {
		*releaseEntry
		field budget.Field
	}
	values, claims := p.bare(), map[string]claim{}
	for _, m := range p.entries {
		for _, field := range m.budgeted.Fields() {
			path := m.keys[field].Path
			if path == nil {
				continue
			}
			if first, ok := claims[path.String()]; ok && !first.budgeted[first.field].Equal(m.budgeted[field]) {
				return values, hint.With(fmt.Errorf("%w %s of %s and %s of %s: %s", errShared, first.field, first.Name, field, m.Name, path), "give both the same value")
			}
			claims[path.String()] = claim{m, field}
			values.Set(path, field.Key, m.budgeted[field])
		}
	}
	for _, m := range p.entries {
		for _, field := range m.lingering() {
			path := m.keys[field].Path
			if other, ok := claims[path.String()]; ok {
				return values, hint.With(fmt.Errorf("%w %s of %s and %s of %s: %s", errShared, field, m.Name, other.field, other.Name, path), "revert both together")
			}
		}
	}
	return values, nil
}

// reproduce proves that the stored chart and values give the installed manifest.
func (p upgradePlan) reproduce(ctx context.Context) error {
	again, err := p.release.Render(ctx, p.release.Values)
	if err != nil && !errors.Is(err, helm.ErrFailed) {
		return err
	}
	if err == nil {
		changes := p.release.Manifest.Differences(again, nil)
		if len(changes) == 0 {
			return nil
		}
		err = fmt.Errorf("an upgrade from the stored chart would %s", some(changes))
	}
	if names := p.release.Subcharts(); len(names) > 0 {
		return fmt.Errorf("%w: Helm does not store subcharts (%s), and %w", errUnproven, strings.Join(names, ", "), err)
	}
	return fmt.Errorf("%w: %w", errUnproven, err)
}

// prove returns the new values and their manifest, which differs from the installed one in budgeted fields alone.
func (p upgradePlan) prove(ctx context.Context) (helm.Values, *helm.Manifest, error) {
	values, err := p.values()
	if err != nil {
		return values, nil, err
	}
	after, err := p.release.Render(ctx, values)
	if err != nil {
		return values, nil, err
	}
	for _, m := range p.entries {
		for _, field := range m.unmet(after) {
			if key, ok := m.keys[field]; ok {
				return values, nil, fmt.Errorf("%w: with %s set, the chart still does not give %s %s of %s", errUnproven, key.Path, m.Name, field, m.budgeted[field])
			}
		}
	}
	if changes := p.release.Manifest.Differences(after, p.places()); len(changes) > 0 {
		return values, nil, hint.With(fmt.Errorf("%w: the new values would also %s", errUnproven, some(changes)), "where those are requests or limits, put them in the budget too")
	}
	return values, after, nil
}

// places lists where the entries may change the release's objects.
func (p upgradePlan) places() (places []helm.Place) {
	for _, m := range p.entries {
		places = append(places, helm.PlacesOf(m.Live, m.budgeted, m.released)...)
	}
	return places
}

func some(changes []string) string {
	const most = 4
	if len(changes) > most {
		return fmt.Sprintf("%s; and %d more", strings.Join(changes[:most], "; "), len(changes)-most)
	}
	return strings.Join(changes, "; ")
}
