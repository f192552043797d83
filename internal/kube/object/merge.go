package object

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"reflect"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	kjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"github.com/k3s-budget/k3s-budget/internal/kube"
)

// Merge applies a strategic merge patch, which for a kind of unknown shape is a JSON merge patch.
func Merge(kind kube.Kind, original, patch json.RawMessage) (merged json.RawMessage, err error) {
	// The library panics on some lists that are not of the shape it expects.
	defer func() {
		if recover() != nil {
			err = errors.New("a list in it has items of the wrong shape")
		}
	}()
	if shape := goType(kind); shape != nil {
		return strategicpatch.StrategicMergePatch(original, patch, shape)
	}
	return jsonpatch.MergePatch(original, patch)
}

// Applied returns what k3s makes of a live object when it applies next in the place of last.
func Applied(kind kube.Kind, live, last, next json.RawMessage) (json.RawMessage, error) {
	meta, err := strategicpatch.NewPatchMetaFromStruct(goType(kind))
	if err != nil {
		return nil, err
	}
	patch, err := strategicpatch.CreateThreeWayMergePatch(last, next, live, meta, true)
	if err != nil {
		return nil, err
	}
	return Merge(kind, live, patch)
}

// Leftovers lists the fields of a live object that last sets and next does not,
// and returns what Applied would make of it. A kind of unknown shape has none.
func Leftovers(kind kube.Kind, live, last, next json.RawMessage) (paths []string, applied json.RawMessage, err error) {
	if goType(kind) == nil || last == nil {
		return nil, nil, nil
	}
	// k3s keeps marks of its own in these two, so neither ever goes as a whole.
	if next, err = jsonpatch.MergePatch(next, []byte(`{"metadata": {"labels": {}, "annotations": {}}}`)); err != nil {
		return nil, nil, err
	}
	if kind.Kind == kube.Deployments.Kind {
		// A manifest leaves the replicas out so that others can scale.
		if last, err = jsonpatch.MergePatch(last, []byte(`{"spec": {"replicas": null}}`)); err != nil {
			return nil, nil, err
		}
	}
	kept, errKept := Applied(kind, live, next, next)
	if applied, err = Applied(kind, live, last, next); err != nil || errKept != nil {
		return nil, nil, cmp.Or(err, errKept)
	}
	paths, err = Mismatches(kept, applied)
	return paths, applied, err
}

// UnknownFields lists the fields of an object that its kind does not have. Its error is a value of the wrong type.
func UnknownFields(kind kube.Kind, text json.RawMessage) (faults []string, err error) {
	shape := goType(kind)
	if shape == nil {
		return nil, nil
	}
	unknown, err := kjson.UnmarshalStrict(text, shape)
	for _, fault := range unknown {
		faults = append(faults, fault.Error())
	}
	return faults, err
}

// Equal compares two objects, whatever the order of their keys.
func Equal(a, b json.RawMessage) bool {
	var x, y any
	return json.Unmarshal(a, &x) == nil && json.Unmarshal(b, &y) == nil && reflect.DeepEqual(x, y)
}

// YAML is an object in one spelling, for comparing by eye.
func YAML(text json.RawMessage) []byte {
	out, _ := yaml.JSONToYAML(text) // An object that is absent is empty.
	return bytes.TrimPrefix(out, []byte("null\n"))
}
