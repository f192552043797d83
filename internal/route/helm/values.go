package helm

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"

	"github.com/k3s-budget/k3s-budget/internal/budget"
)

// Values are the two layers of a release's values: the chart's, and above them the operator's.
type Values struct{ Defaults, User Tree }

// Clone returns a copy that can be changed.
func (v Values) Clone() Values { return Values{v.Defaults.clone(), v.User.clone()} }

// Equal reports whether both layers are the same.
func (v Values) Equal(o Values) bool { return reflect.DeepEqual(v, o) }

// Set makes a key of the operator's values carry a budgeted value.
func (v Values) Set(path Path, key budget.Key, value budget.Value) {
	// A null drops the chart's whole table, and a key put inside it would bring the rest back.
	for n := 1; n < len(path); n++ {
		if above, depth := v.User.reach(path[:n]); depth == n && above == nil {
			nulls := map[string]any{}
			for name, inner := range table(v.Defaults.get(path[:n])) {
				if inner != nil {
					nulls[name] = nil
				}
			}
			v.User.Set(path[:n], nulls)
		}
	}
	if value.None() && v.Defaults.get(path) == nil {
		// With no default to cancel, helm would hand the null to the templates.
		v.User.remove(path, len(path))
		return
	}
	v.User.Set(path, Scalar(key, value))
}

// Scalar is a budgeted value as charts expect it: a count as a number, a quantity as text, none as null.
func Scalar(key budget.Key, value budget.Value) any {
	if value.None() {
		return nil
	}
	if section, _ := key.Resource(); section == "" {
		return json.Number(fmt.Sprint(value.Int32()))
	}
	return value.String()
}

// Note returns what stands at a key, for Restore to put back. It refuses to
// take down anything but a quantity, which cannot be a secret.
func (v Values) Note(path Path) (Key, error) {
	key := Key{Path: path}
	for _, layer := range v.layers(&key) {
		value, depth := layer.tree.reach(path)
		if layer.before.Depth = depth; depth < len(path) && table(value) != nil {
			continue
		}
		if _, ok := quantityOf(value); !ok && value != "" {
			return key, fmt.Errorf("%w: %s holds something other than a quantity", ErrNoKey, path[:depth])
		}
		text, err := json.Marshal(value)
		if err != nil {
			return key, err
		}
		layer.before.JSON = string(text)
	}
	return key, nil
}

// Holds reports whether either layer has a value at a key.
func (v Values) Holds(path Path, value budget.Value) bool {
	return v.User.holds(path, value) || v.Defaults.holds(path, value)
}

func (t Tree) holds(path Path, values ...budget.Value) bool {
	held, ok := quantityOf(t.get(path))
	return ok && slices.ContainsFunc(values, held.Equal)
}

// Restore takes our value out of a key, in both layers: an upgrade with
// --reuse-values bakes it into the defaults. One that the operator has put there since stays.
func (v Values) Restore(key Key) {
	path := key.Path
	for _, layer := range v.layers(&key) {
		if !layer.tree.holds(path, key.Ours...) {
			continue
		}
		var before any
		known := decodeJSON(bytes.NewBufferString(layer.before.JSON), &before) == nil
		above := path[:layer.before.Depth]
		if known && len(above) == len(path) {
			layer.tree.Set(path, before)
			continue
		}
		layer.tree.remove(path, len(above))
		if rest, depth := layer.tree.reach(above); known && depth > 0 && depth == len(above) && hollow(rest) {
			layer.tree.Set(above, before)
		}
	}
}

type layer struct {
	tree   Tree
	before *Earlier
}

func (v Values) layers(key *Key) []layer {
	return []layer{{v.User, &key.User}, {v.Defaults, &key.Default}}
}

// quantityOf reads null as none.
func quantityOf(scalar any) (value budget.Value, ok bool) {
	switch scalar.(type) {
	case nil:
		return value, true
	case string, json.Number:
		err := value.UnmarshalText(fmt.Append(nil, scalar))
		return value, err == nil
	}
	return value, false
}
