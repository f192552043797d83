package addons

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/kube/object"
	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
)

// Carried is the budget entry that keeps someone's edits of an addon.
type Carried struct {
	// YAML is the entry, under addons.
	YAML string
	// LeftOut are differences that come from an older k3s, and so are no edits.
	LeftOut []string
}

// Carry returns the entry that makes stock's objects like the edited ones. It
// begins with what entry has, which may be nil. YAML is "" if no edit is left.
// mayBeOld says that the edits may have been made to an earlier stock.
func (a Addon) Carry(stock, edited object.Objects, entry *budget.Entry, mayBeOld bool) (Carried, error) {
	var c Carried
	entry = new(*cmp.Or(entry, &budget.Entry{}))
	entry.Patches, entry.Values = slices.Clone(entry.Patches), maps.Clone(entry.Values)
	var older map[string]bool
	if mayBeOld {
		older = a.olderImages(stock, edited)
	}
	found := false
	for _, o := range stock {
		theirs := edited.Find(o.Ref)
		if theirs == nil {
			continue
		}
		var err error
		if o.Ref == a.Deployment() {
			var moved bool
			if theirs, moved, err = takeValues(o, theirs, entry, older != nil); err != nil {
				return c, err
			}
			found = found || moved
		}
		edits, err := object.Edits(o, theirs)
		if err != nil {
			return c, fmt.Errorf("%s: %w", o.Ref, err)
		}
		if older != nil {
			for _, path := range edits.Drop(func(edit object.Edit) bool { return edit.Lacks || older[edit.Text] }) {
				c.LeftOut = append(c.LeftOut, o.Ref.Type.Kind+" "+o.Ref.Name+": "+path)
			}
		}
		if body := edits.Patch(); body != nil {
			entry.Patches, found = append(entry.Patches, budget.Patch{Target: budget.Target{Kind: o.Ref.Type.Kind, Name: o.Ref.Name}, Body: body}), true
		}
	}
	if !found {
		return c, nil
	}
	text, err := entry.YAML("addons", a.Name)
	c.YAML = string(text)
	return c, err
}

// olderImages returns the edited Deployment's images that are earlier versions
// of stock's, which shows a copy from an older k3s. It is nil if there is none.
func (a Addon) olderImages(stock, edited object.Objects) (older map[string]bool) {
	ours, errOurs := workload.Decode(stock.Find(a.Deployment()))
	theirs, errTheirs := workload.Decode(edited.Find(a.Deployment()))
	if errOurs != nil || errTheirs != nil {
		return nil
	}
	split := func(image string) (name string, v *version.Version) {
		at := strings.LastIndex(image, ":")
		v, _ = version.ParseGeneric(image[at+1:]) // A tag such as latest is no version.
		return strings.TrimPrefix(image[:max(at, 0)], "docker.io/"), v
	}
	for _, now := range ours.Spec.Template.Spec.Containers {
		for _, then := range theirs.Spec.Template.Spec.Containers {
			name, was := split(then.Image)
			// k3s has renamed its images over time, but has kept them all under rancher/.
			if stockName, is := split(now.Image); now.Name == then.Name && was != nil && is != nil && was.LessThan(is) && (name == stockName || strings.HasPrefix(name, "rancher/")) {
				older = map[string]bool{then.Image: true}
			}
		}
	}
	return older
}

// takeValues moves the edited requests, limits and replicas into the entry,
// unless that has its own, and returns the object without those edits.
func takeValues(stock object.Object, edited json.RawMessage, entry *budget.Entry, older bool) (rest json.RawMessage, moved bool, err error) {
	ours, errOurs := workload.Decode(stock.JSON)
	theirs, errTheirs := workload.Decode(edited)
	if err := cmp.Or(errOurs, errTheirs); err != nil {
		return nil, false, err
	}
	fields := workload.Resources(&ours.Spec.Template.Spec)
	maps.Copy(fields, workload.Resources(&theirs.Spec.Template.Spec))
	fields[budget.Field{Key: budget.Replicas}] = budget.Value{}
	entry.Values = ours.Named(entry)
	was, now := ours.Values(fields), theirs.Values(fields)
	maps.DeleteFunc(was, func(field budget.Field, _ budget.Value) bool { return !now.Has(field) || older && now[field].None() })
	for field := range was {
		if !now[field].Equal(was[field]) && !entry.Values.Has(field) {
			entry.Values[field], moved = now[field], true
		}
	}
	rest = edited
	for _, patch := range theirs.Patches(was) {
		text, _ := json.Marshal(patch) // It is plain data.
		if rest, err = object.Merge(stock.Ref.Type, rest, text); err != nil {
			return nil, false, err
		}
	}
	if ours.Spec.Replicas == nil {
		rest, err = object.Merge(stock.Ref.Type, rest, []byte(`{"spec":{"replicas":null}}`))
	}
	return rest, moved, err
}
