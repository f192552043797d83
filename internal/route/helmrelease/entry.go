package helmrelease

import (
	"maps"
	"slices"
	"strings"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/route/helm"
)

// releaseEntry is one entry's part in its release.
type releaseEntry struct {
	plan.Goal
	release *helm.Release
	// budgeted is what the entry sets, and released what it has stopped setting.
	budgeted, released budget.Values
	keys               map[budget.Field]helm.Key
}

func entryOf(goal plan.Goal, release *helm.Release) *releaseEntry {
	origin := goal.Origin.Clone()
	m := &releaseEntry{Goal: goal, release: release, keys: helm.Keys(origin), released: budget.Values{}}
	if plan.Compare(goal).State == plan.Refused {
		// The entry is refused in its own right, and its keys stay as they are.
		m.keys = nil
		return m
	}
	if m.budgeted = goal.Live.Named(goal.Entry); goal.InProgress {
		m.released = origin.Values
		maps.DeleteFunc(m.released, func(f budget.Field, _ budget.Value) bool { return m.budgeted.Has(f) })
	}
	return m
}

// entriesOf lists a goal and its peers, in an order that is the same from each of them.
func entriesOf(goal plan.Goal, release *helm.Release) (own *releaseEntry, all []*releaseEntry) {
	own = entryOf(goal, release)
	all = []*releaseEntry{own}
	for _, peer := range goal.Peers {
		m := entryOf(peer, release)
		for _, field := range m.unmet(release.Manifest) {
			if !peer.InProgress {
				// The operator's own upgrade has replaced it, and only an apply of that entry may undo that.
				delete(m.budgeted, field)
			}
		}
		all = append(all, m)
	}
	slices.SortFunc(all, func(a, b *releaseEntry) int { return strings.Compare(a.Name, b.Name) })
	return own, all
}

// unmet lists the budgeted fields at which a manifest says something else.
func (m *releaseEntry) unmet(manifest *helm.Manifest) []budget.Field {
	declared := manifest.Values(m.Live, m.budgeted)
	return slices.DeleteFunc(m.budgeted.Fields(), func(f budget.Field) bool { return declared.Has(f) && declared[f].Equal(m.budgeted[f]) })
}

// lingering lists the released fields whose keys still hold a value of ours.
func (m *releaseEntry) lingering() []budget.Field {
	return slices.DeleteFunc(m.released.Fields(), func(f budget.Field) bool {
		key, ok := m.keys[f]
		if !ok {
			return true
		}
		restored := m.release.Values.Clone()
		restored.Restore(key)
		return restored.Equal(m.release.Values)
	})
}

// due reports whether the release's values must change for this entry.
func (m *releaseEntry) due() bool { return len(m.unmet(m.release.Manifest))+len(m.lingering()) > 0 }

// wanted is the budget, and for what it no longer sets, whatever the manifest says.
func (m *releaseEntry) wanted(manifest *helm.Manifest) budget.Values {
	wanted := manifest.Values(m.Live, m.Live.Values(m.released))
	if m.Live.HPA != nil {
		delete(wanted, budget.Field{Key: budget.Replicas})
	}
	maps.Copy(wanted, m.budgeted)
	return wanted
}
