package record

import (
	"errors"
	"maps"
	"slices"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/kube/owner"
)

// Origin is what a workload's owner had before the budget, which a revert
// restores. The packaged addons need none, as k3s keeps their stock files.
type Origin struct {
	// Kind pins a name that leaves the workload's kind open.
	Kind string `json:"kind"`
	// Batch is the Helm release or HelmChart, whose entries change in one write.
	Batch owner.Owner `json:"batch,omitzero"`
	// Values are the workload's own, with every container named.
	Values budget.Values `json:"values"`
	// Helm says where in the chart's values each field is set.
	Helm map[budget.Field]HelmKey `json:"helm,omitempty"`
}

// HelmKey is one key of a chart's values that we set, and what stood there before.
type HelmKey struct {
	Path []string `json:"path"`
	// User is the operator's value, and Default the chart's.
	User    HelmValue `json:"user,omitzero"`
	Default HelmValue `json:"default,omitzero"`
	// Ours are the values that we have put there, which tells them from the operator's later ones.
	Ours []budget.Value `json:"ours,omitempty"`
}

// HelmValue is what one layer of a chart's values had on the way to a key.
type HelmValue struct {
	// Depth is how many parts of the path existed.
	Depth int `json:"depth"`
	// JSON is the quantity or null that stood there, and empty for a table.
	JSON string `json:"json,omitempty"`
}

func (k HelmKey) equal(o HelmKey) bool {
	return slices.Equal(k.Path, o.Path) && k.User == o.User && k.Default == o.Default && slices.EqualFunc(k.Ours, o.Ours, budget.Value.Equal)
}

// Equal compares by value. A nil origin equals only nil.
func (o *Origin) Equal(p *Origin) bool {
	if o == nil || p == nil {
		return o == p
	}
	return o.Kind == p.Kind && o.Batch == p.Batch && o.Values.Equal(p.Values) && maps.EqualFunc(o.Helm, p.Helm, HelmKey.equal)
}

// Clone returns a copy that can be added to. That of nil is empty.
func (o *Origin) Clone() *Origin {
	clone := &Origin{Values: budget.Values{}, Helm: map[budget.Field]HelmKey{}}
	if o != nil {
		clone.Kind, clone.Batch = o.Kind, o.Batch
		maps.Copy(clone.Values, o.Values)
		maps.Copy(clone.Helm, o.Helm)
	}
	return clone
}

// Only returns the origin of some fields, or nil if it has none of them.
func (o *Origin) Only(keep func(budget.Field) bool) *Origin {
	kept := o.Clone()
	maps.DeleteFunc(kept.Values, func(f budget.Field, _ budget.Value) bool { return !keep(f) })
	maps.DeleteFunc(kept.Helm, func(f budget.Field, _ HelmKey) bool { return !keep(f) })
	if len(kept.Values) == 0 {
		return nil
	}
	return kept
}

func (o *Origin) validate() error {
	if o == nil {
		return nil
	}
	if !slices.Contains([]string{"Deployment", "StatefulSet", "DaemonSet"}, o.Kind) {
		return errors.New("its workload is of no known kind")
	}
	for _, key := range o.Helm {
		if len(key.Path) == 0 {
			return errors.New("a Helm key has no path")
		}
		if min(key.User.Depth, key.Default.Depth) < 0 || max(key.User.Depth, key.Default.Depth) > len(key.Path) {
			return errors.New("a Helm key's earlier value lies off its path")
		}
	}
	return nil
}

// Batch lists the entries of a Helm release or HelmChart.
func (r *Record) Batch(batch owner.Owner) []string {
	return slices.DeleteFunc(r.Names(), func(name string) bool {
		origin := r.Items[name].Origin
		return batch == owner.Owner{} || origin == nil || origin.Batch != batch
	})
}

// Moving lists an entry with those whose pending change goes in the same write.
func (r *Record) Moving(name string) []string {
	others := slices.DeleteFunc(r.Batch(r.Items[name].Origin.Clone().Batch), func(other string) bool { return other == name || r.Items[other].Pending == nil })
	return append([]string{name}, others...)
}

// MakingRoom reports whether an entry's change must not be written yet.
func (r *Record) MakingRoom(name string) bool {
	pending := r.Items[name].Pending
	return pending != nil && pending.Stage == Room
}
