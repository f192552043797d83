package helm

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/plan"
)

// Unproven reports whether an error means only that the entry's values cannot be
// stored. That is true of all but those that call for another look, as the patch needs no proof.
func Unproven(err error) bool {
	return err != nil && !kube.Unanswered(err) && !errors.Is(err, kube.ErrStale)
}

// Proof is a change of a release's values, for as many of its entries as it can be proved for.
type Proof struct {
	Values   Values
	Manifest *Manifest
	// Entries are those whose values it changes, the first being the one that it was asked for.
	Entries []*Entry

	release *Release
	// all are the release's entries that have a workload.
	all []*Entry
}

// Prove finds values that store an entry, and with it each of its peers that
// is changing too and can be proved. It sets the entry's Keys.
func (r *Release) Prove(ctx context.Context, own *Entry) (*Proof, error) {
	if !r.Manifest.Has(own.Live.Ref()) {
		return nil, fmt.Errorf("the release's manifest lacks %s", own.Live.Ref().String())
	}
	if err := r.reproduce(ctx); err != nil {
		return nil, err
	}
	p, bare := r.begin(own), r.Values.Clone()
	for _, e := range p.all {
		e.restore(bare)
	}
	if err := own.findKeys(ctx, bare); err != nil {
		return nil, err
	}
	var others []*Entry
	for _, e := range p.all[1:] {
		if !e.InProgress || !e.Due() || plan.Compare(e.Goal).State == plan.Refused {
			continue
		}
		if err := e.findKeys(ctx, bare); err != nil && !Unproven(err) {
			return nil, err
		} else if err == nil && (own.Planning || e.patched() && e.recorded()) {
			others = append(others, e)
		}
	}
	// Entries that share a key can be proved only together.
	err := p.try(ctx, append([]*Entry{own}, others...))
	if !Unproven(err) || len(others) == 0 {
		return p, err
	}
	if err := p.try(ctx, []*Entry{own}); err != nil {
		return nil, err
	}
	for _, e := range others {
		if err := p.try(ctx, append(slices.Clone(p.Entries), e)); err != nil && !Unproven(err) {
			return nil, err
		}
	}
	return p, nil
}

func (r *Release) begin(own *Entry) *Proof {
	p := &Proof{release: r, Manifest: r.Manifest, all: []*Entry{own}}
	for _, peer := range own.Peers {
		if peer.Live != nil {
			p.all = append(p.all, r.EntryOf(peer))
		}
	}
	p.Entries = p.all[:1]
	return p
}

// Assume is Prove for keys that are known to give the budget, and so runs no helm.
func (r *Release) Assume(own *Entry) *Proof {
	p := r.begin(own)
	p.Entries = slices.DeleteFunc(slices.Clone(p.all), func(e *Entry) bool { return e != own && (!e.InProgress || len(e.Keys) == 0) })
	return p
}

// restore takes the entry's values out.
func (e *Entry) restore(values Values) {
	for _, field := range slices.SortedFunc(maps.Keys(e.Keys), func(a, b budget.Field) int { return strings.Compare(a.String(), b.String()) }) {
		values.Restore(e.Keys[field])
	}
}

// reproduce proves that the stored chart and values give the installed manifest.
func (r *Release) reproduce(ctx context.Context) error {
	again, err := r.Render(ctx, r.Values)
	if err != nil && !errors.Is(err, ErrFailed) {
		return err
	}
	if err == nil {
		changes := r.Manifest.Differences(again, nil)
		if len(changes) == 0 {
			return nil
		}
		err = fmt.Errorf("an upgrade from the stored chart would %s", some(changes))
	}
	if names := r.Subcharts(); len(names) > 0 {
		return fmt.Errorf("the release does not hold its chart's subcharts (%s)", strings.Join(names, ", "))
	}
	return err
}

// try makes the proof that of these entries, if their values change nothing else.
func (p *Proof) try(ctx context.Context, entries []*Entry) error {
	values := p.release.Values.Clone()
	for _, e := range entries {
		e.restore(values)
	}
	for _, e := range entries {
		for _, setting := range e.Settings() {
			values.Set(setting.Path, setting.Key, setting.Value)
		}
	}
	after, err := p.release.Render(ctx, values)
	if err != nil {
		return err
	}
	for _, e := range p.all {
		declared := after.Values(e.Live, e.Budgeted)
		for _, field := range e.unmet(after) {
			if slices.Contains(entries, e) {
				return fmt.Errorf("with %s set, the chart still does not give %s %s of %s", e.Keys[field].Path.String(), e.Name, field.String(), e.Budgeted[field].String())
			} else if field.Container != "" && !declared[field].None() && (e.patched() || entries[0].Planning && e.InProgress) {
				return fmt.Errorf("an upgrade would undo the budget of %s", e.Name)
			}
		}
	}
	if changes := p.release.Manifest.Differences(after, places(entries)); len(changes) > 0 {
		return fmt.Errorf("the new values would also %s", some(changes))
	}
	p.Values, p.Manifest, p.Entries = values, after, entries
	return nil
}

// places lists where entries may change the release's objects.
func places(entries []*Entry) (all []Place) {
	for _, e := range entries {
		all = append(all, PlacesOf(e.Live, e.Budgeted, e.Released)...)
	}
	return all
}

// edits names the live differences that the upgrade would undo, apart from its own and those that are being reverted.
func (p *Proof) edits(ctx context.Context, api *kube.Client) ([]string, error) {
	drift, err := p.release.Drift(ctx, api)
	var edits []string
	meant := places(p.Entries)
	for _, e := range p.all {
		meant = append(meant, PlacesOf(e.Live, nil, e.Released)...)
	}
	for _, d := range drift {
		if !slices.Contains(meant, d.Place) {
			edits = append(edits, d.String())
		}
	}
	return edits, err
}

// Guard keeps hand edits from being lost to the upgrade. It returns why an entry
// is not stored, or nil. What takes a budget out is refused instead, until the operator decides.
func (p *Proof) Guard(ctx context.Context, api *kube.Client, c *plan.Change, keep string) error {
	edits, err := p.edits(ctx, api)
	switch {
	case err != nil || len(edits) == 0 || c.Goal.OverwriteEdits:
		return err
	case c.Goal.Entry == nil && c.Goal.Planning:
		c.Edits, c.KeepEdits = edits, keep
		return nil
	}
	return fmt.Errorf("an upgrade would undo changes to live objects: %s", some(edits))
}

func some(changes []string) string {
	const most = 3
	if len(changes) > most {
		return fmt.Sprintf("%s; and %d more", strings.Join(changes[:most], "; "), len(changes)-most)
	}
	return strings.Join(changes, "; ")
}
