package helm

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/record"
)

// Entry is one entry's part in a release.
type Entry struct {
	plan.Goal
	// Budgeted is what the entry sets, and Released what it has stopped setting, at the owner's recorded values.
	Budgeted, Released budget.Values
	Keys               map[budget.Field]Key

	release *Release
}

// EntryOf returns a goal's part in the release. The goal must have a workload.
func (r *Release) EntryOf(goal plan.Goal) *Entry {
	e := &Entry{Goal: goal, release: r, Budgeted: goal.Live.Named(goal.Entry), Released: budget.Values{}, Keys: Keys(goal.Origin)}
	if goal.InProgress {
		e.Released = goal.Origin.Clone().Values
		maps.DeleteFunc(e.Released, func(f budget.Field, _ budget.Value) bool { return e.Budgeted.Has(f) })
	}
	return e
}

// unmet lists the budgeted fields at which a manifest says something else.
func (e *Entry) unmet(manifest *Manifest) []budget.Field {
	declared := manifest.Values(e.Live, e.Budgeted)
	return slices.DeleteFunc(e.Budgeted.Fields(), func(f budget.Field) bool { return declared.Has(f) && declared[f].Equal(e.Budgeted[f]) })
}

// Holds reports whether the release's values have a value of ours for a field.
func (e *Entry) Holds(field budget.Field) bool {
	key, ok := e.Keys[field]
	if !ok {
		return false
	}
	restored := e.release.Values.Clone()
	restored.Restore(key)
	return !restored.Equal(e.release.Values)
}

// Stored reports whether the release's manifest has the whole budget.
func (e *Entry) Stored() bool { return len(e.unmet(e.release.Manifest)) == 0 }

// Due reports whether the release's values must change for this entry.
func (e *Entry) Due() bool { return !e.Stored() || slices.ContainsFunc(e.Released.Fields(), e.Holds) }

// patched reports whether the live workload is at the goal.
func (e *Entry) patched() bool {
	wanted := e.Live.Values(e.Released)
	for field := range wanted {
		wanted[field] = e.Released[field]
	}
	maps.Copy(wanted, e.Budgeted)
	return e.Live.Values(wanted).Equal(wanted)
}

// Follow makes a change go back to what a manifest says, for each field that
// ours does not pick out: the owner's values may have changed since they were recorded.
func Follow(c *plan.Change, manifest *Manifest, ours func(budget.Field) bool) {
	budgeted := c.Live.Named(c.Goal.Entry)
	for field, value := range manifest.Values(c.Live, c.Origin.Values) {
		if ours(field) {
			continue
		}
		if c.Origin.Values[field] = value; c.Wanted.Has(field) && !budgeted.Has(field) {
			c.Wanted[field] = value
		}
	}
	c.Aim(c.Wanted)
}

// findKeys gives each budgeted field its key, with what stands there without ours.
func (e *Entry) findKeys(ctx context.Context, bare Values) error {
	unmet := e.unmet(e.release.Manifest)
	for _, field := range e.Budgeted.Fields() {
		path, err := e.release.FindKey(ctx, e.Live, e.Entry, field)
		var key Key
		if err == nil {
			key, err = bare.Note(path)
		}
		if errors.Is(err, ErrNoKey) && !slices.Contains(unmet, field) {
			continue
		} else if err != nil {
			return err
		}
		key.Ours = []budget.Value{e.Budgeted[field]}
		for _, earlier := range e.Keys[field].Ours {
			if !earlier.Equal(key.Ours[0]) && e.release.Values.Holds(path, earlier) {
				key.Ours = append(key.Ours, earlier)
			}
		}
		e.Keys[field] = key
	}
	return nil
}

// recorded reports whether the record has the entry's keys, without which a revert could not take them out.
func (e *Entry) recorded() bool {
	found := e.Origin.Clone()
	record.SetUndo(found, e.Keys)
	return found.Equal(e.Origin)
}

// Settings lists the keys that carry the budget.
func (e *Entry) Settings() (settings []plan.Setting) {
	for _, field := range e.Budgeted.Fields() {
		if key, ok := e.Keys[field]; ok {
			settings = append(settings, plan.Setting{Path: key.Path, Key: field.Key, Value: e.Budgeted[field]})
		}
	}
	return settings
}
