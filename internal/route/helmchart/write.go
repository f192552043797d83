package helmchart

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/route/helm"
)

// errTaken marks a key that the HelmChart's own author sets, and would set again.
var errTaken = errors.New("is in the HelmChart's own spec.set")

// handEdits are the field managers of changes that nothing will make again.
var handEdits = []string{"kubectl-edit", "kubectl-patch"}

// write is all that we are to own of a HelmChart's spec.
type write struct {
	spec helmSpec
	// due says that the HelmChart differs from it.
	due bool
}

// write returns our keys as they stand, with those of add set, and less those
// that the goal and the peers which are at their goal have given up.
func (l *look) write(goal plan.Goal, add []*helm.Entry) (write, error) {
	set := maps.Clone(l.chart.ours.Set)
	kept := map[string]bool{}
	for _, g := range append(slices.Clone(goal.Peers), goal) {
		own := g.Name == goal.Name
		for field, key := range helm.Keys(g.Origin) {
			name := key.Path.String()
			dropped := g.Entry == nil || g.Live != nil && !g.Live.Named(g.Entry).Has(field) || own && goal.NotStored
			if dropped && g.InProgress && (own || g.Storing) && !kept[name] {
				delete(set, name)
			} else if value, had := l.chart.ours.Set[name]; had {
				set[name], kept[name] = value, true
			}
		}
	}
	for _, e := range add {
		for field, value := range e.Budgeted {
			key, known := e.Keys[field]
			if !known {
				continue
			}
			setting, err := l.setting(e.Goal, field, key, value)
			if err != nil && e == add[0] {
				return write{}, err
			} else if setting != nil {
				set[key.Path.String()] = *setting
			} else if err == nil {
				delete(set, key.Path.String())
			}
		}
	}
	w := write{due: !maps.Equal(set, l.chart.ours.Set)}
	if len(set) > 0 {
		w.spec.Set = set
	}
	if len(l.chart.values.merged) == 0 && len(set) == 0 {
		w.spec.ValuesContent = l.placeholder()
	}
	w.due = w.due || len(set) == 0 && w.spec.ValuesContent != l.chart.ours.ValuesContent
	if len(add) > 0 && len(l.chart.values.merged) == 0 && l.chart.Spec.ValuesContent != l.chart.ours.ValuesContent {
		return w, hint.With(fmt.Errorf("the valuesContent of %s sets nothing, so helm would keep the budget's values after a revert", l.chart.ref()), "remove valuesContent, or put a value in it")
	}
	return w, nil
}

// placeholder returns values that change nothing, for a chart whose only values
// were ours. Given none at all, helm upgrade would reuse those of the last revision.
func (l *look) placeholder() string {
	if len(l.chart.ours.Set) == 0 {
		if l.job.delivered {
			return ""
		}
		return l.chart.ours.ValuesContent
	}
	// A key that the chart is known to have passes its schema.
	for _, name := range slices.Sorted(maps.Keys(l.chart.ours.Set)) {
		if top, _, nested := strings.Cut(name, "."); nested {
			return fmt.Sprintf("%q: {}", top)
		}
	}
	return "global: {}"
}

// setting returns what to put in spec.set for a field, or nil if nothing is needed.
// helm-controller passes a number or null with --set, and any other text with --set-string.
func (l *look) setting(goal plan.Goal, field budget.Field, key helm.Key, value budget.Value) (*intstr.IntOrString, error) {
	path, others := key.Path, &l.chart.values
	name := path.String()
	theirs, given := others.merged.Quantity(path)
	_, present := l.chart.Spec.Set[name]
	_, ours := l.chart.ours.Set[name]
	switch depth := others.merged.Decides(path); {
	case given && theirs.Equal(value) && (present && !ours || value.None() && depth < len(path)):
		return nil, nil
	case present && !ours && (goal.Previous == nil || !l.chart.managed(handEdits, "set", name)):
		return nil, hint.With(fmt.Errorf("%s %w, which would undo a change made here", name, errTaken),
			fmt.Sprintf("remove it where %s is written, or set it to %s there", l.chart.ref(), value))
	case depth > 0 && depth < len(path):
		return nil, hint.With(fmt.Errorf("%s gives %s a value that is not a mapping, so helm could not set %s", others.sourceOf(path), path[:depth], name),
			fmt.Sprintf("there, write %s: {} or leave the key out", path[depth-1]))
	case field.Container == "":
		return new(intstr.FromInt32(value.Int32())), nil
	case !value.None():
		return new(intstr.FromString(value.String())), nil
	case l.defaulted(key):
		return new(intstr.FromString("null")), nil
	case given && !theirs.None():
		// With no default to cancel, the null would reach the manifest, where Kubernetes reads it as 0.
		return nil, hint.With(fmt.Errorf("%s is set in %s, and helm can remove only a chart's own default", name, others.sourceOf(path)), "take it out there")
	}
	return nil, nil
}

func (l *look) defaulted(key helm.Key) bool {
	if l.release != nil {
		value, _ := l.release.Values.Defaults.Quantity(key.Path)
		return !value.None()
	}
	return key.Default.Depth == len(key.Path) && key.Default.JSON != "" && key.Default.JSON != "null"
}

// send applies the write. The UID keeps it from creating a HelmChart, and the
// version from landing on one whose values were not checked.
func (l *look) send(ctx context.Context, w write, dryRun bool) error {
	c := l.chart
	body := helmResource{c.TypeMeta, metav1.ObjectMeta{Namespace: c.Namespace, Name: c.Name, UID: c.UID}, w.spec}
	if !dryRun {
		body.ResourceVersion = c.ResourceVersion
	}
	_, err := kube.Write[helmResource]{Ref: c.ref(), Body: body, DryRun: dryRun, Force: true}.Patch(ctx, l.api, types.ApplyPatchType)
	return err
}
