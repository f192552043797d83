package engine

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/kube/owner"
	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/record"
)

// recordedPeers returns the goals of the record's other entries that share a write with one of goals.
func recordedPeers(snap *record.Snapshot, goals []*found) []*found {
	batches, named := map[owner.Owner]bool{}, map[string]bool{}
	for _, f := range goals {
		if named[f.Name] = true; f.Batch != (owner.Owner{}) && f.Storing {
			batches[f.Batch] = true
		}
	}
	if len(batches) == 0 {
		return nil
	}
	var rest []plan.Goal
	for name, item := range snap.Items {
		if batches[item.Batch()] && !named[name] {
			if restores(item.Change) {
				// The owner is still to carry what is applied.
				item.Change = nil
			}
			rest = append(rest, goalOf(name, item))
		}
	}
	slices.SortFunc(rest, func(a, b plan.Goal) int { return strings.Compare(a.Name, b.Name) })
	return snapGoals(snap, rest...)
}

// addPeers tells each goal of the others in its batch. One that could not be read blocks no other.
func addPeers(goals, others []*found) {
	batches := map[owner.Owner][]*found{}
	for _, f := range slices.Concat(goals, others) {
		if f.unknown == nil && f.Batch != (owner.Owner{}) {
			batches[f.Batch] = append(batches[f.Batch], f)
		}
	}
	for _, f := range goals {
		for _, other := range batches[f.Batch] {
			if other != f {
				peer := other.ofOwner()
				peer.Peers = nil
				f.Peers = append(f.Peers, peer)
			}
		}
	}
}

// refuseSecondNames refuses a second name for one workload, as the two entries would fight.
func refuseSecondNames(goals []*found, snap *record.Snapshot) {
	first := map[budget.Address]string{}
	for _, f := range goals {
		if f.Live == nil {
			continue
		}
		at := f.Live.Address()
		if first[at] == "" {
			first[at] = f.Name
		}
		if f.Entry == nil || f.Origin != nil || f.Direct || f.refusal != nil {
			continue
		}
		if first[at] != f.Name {
			f.refusal = errTwice(first[at])
		}
		for _, name := range []string{at.String(), at.Namespace + "/" + at.Name, at.Name} {
			recorded, _ := budget.AddressOf(name)
			if origin := snap.Items[name].Origin; origin != nil && name != f.Name && origin.Kind == at.Kind && recorded.Same(at) {
				f.refusal = hint.With(fmt.Errorf("%s is already budgeted as %s", f.Live.Ref(), name), "use only that name, or run k3s-budget revert "+name+" first")
			}
		}
	}
}

func errTwice(first string) error {
	return hint.With(errors.New("the budget also has this workload as "+first), "join the two entries into one")
}
