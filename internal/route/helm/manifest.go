package helm

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	autoscalingv2 "k8s.io/api/autoscaling/v2"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/kube/object"
	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
)

// Manifest is what one revision installs. An object that names no namespace has the release's.
type Manifest struct {
	objects object.Objects
	// hooks are the templates that hooks came from.
	hooks []string
}

func (s *stored) manifest(namespace string) (*Manifest, error) {
	objects, err := object.Decode([]byte(s.Manifest))
	m := &Manifest{objects: objects}
	for i, o := range objects {
		objects[i].Ref.Namespace = cmp.Or(o.Ref.Namespace, namespace)
	}
	for _, hook := range s.Hooks {
		m.hooks = append(m.hooks, hook.Path)
	}
	return m, err
}

// Has reports whether the manifest declares an object.
func (m *Manifest) Has(ref kube.Ref) bool { return m.objects.Find(ref) != nil }

// tree returns an object without its nulls, or nil.
func (m *Manifest) tree(ref kube.Ref) Tree {
	var tree map[string]any
	if json.Unmarshal(m.objects.Find(ref), &tree) != nil {
		return nil
	}
	dropNulls(tree)
	return tree
}

// dropNulls also drops what is then empty of resources, which templates write in many ways.
func dropNulls(value any) {
	items, _ := value.([]any)
	for _, item := range items {
		dropNulls(item)
	}
	for key, inner := range table(value) {
		if dropNulls(inner); inner == nil || hollow(inner) && (key == "resources" || key == "requests" || key == "limits") {
			delete(table(value), key)
		}
	}
}

// Values returns what the manifest declares for a live workload and its
// autoscaler, at those fields of like that it has a place for.
func (m *Manifest) Values(live *workload.Workload, like budget.Values) budget.Values {
	tree := m.tree(live.Ref())
	text, err := json.Marshal(tree)
	var w workload.Workload
	if tree == nil || err != nil || json.Unmarshal(text, &w) != nil {
		return budget.Values{}
	}
	if live.HPA != nil {
		if ceiling, ok := m.tree(live.HPARef()).get(Path{"spec", "maxReplicas"}).(float64); ok {
			w.HPA = &autoscalingv2.HorizontalPodAutoscaler{Spec: autoscalingv2.HorizontalPodAutoscalerSpec{MaxReplicas: int32(ceiling)}}
		}
	}
	return w.Values(like)
}

// Place is a field of an object, in the form of object.Mismatches.
type Place struct {
	Ref  kube.Ref
	Path string
}

// PlacesOf returns where the given fields stand, of those that a workload has a place for.
func PlacesOf(w *workload.Workload, fields ...budget.Values) (places []Place) {
	for _, like := range fields {
		for field := range w.Values(like) {
			ref := w.Ref()
			if field.Key == budget.MaxReplicas {
				ref = w.HPARef()
			}
			places = append(places, placeIn(ref, w.Path(field)))
		}
	}
	return places
}

// placeIn leaves the API version out, as a chart may use another than we do.
func placeIn(ref kube.Ref, path string) Place {
	ref.Type.APIVersion = ""
	return Place{ref, path}
}

func (p Place) String() string { return p.Ref.String() + ": " + p.Path }

// Differences says how another manifest differs from m, apart from some places. It names fields, never values.
func (m *Manifest) Differences(other *Manifest, apart []Place) []string {
	var found []string
	for _, ref := range m.objects.Without(other.objects) {
		found = append(found, "delete "+ref.String())
	}
	for _, ref := range other.objects.Without(m.objects) {
		found = append(found, "create "+ref.String())
	}
	for _, o := range m.objects {
		if text := other.objects.Find(o.Ref); text == nil || slices.Equal(text, o.JSON) {
			continue
		}
		for _, path := range differences("", map[string]any(m.tree(o.Ref)), map[string]any(other.tree(o.Ref))) {
			if place := placeIn(o.Ref, path); !slices.Contains(apart, place) {
				found = append(found, "change "+place.String())
			}
		}
	}
	for _, hook := range m.hooks {
		if !slices.Contains(other.hooks, hook) {
			found = append(found, "drop the hook "+hook)
		}
	}
	return found
}

func differences(path string, a, b any) []string {
	if reflect.DeepEqual(a, b) {
		return nil
	}
	var paths []string
	listA, _ := a.([]any)
	listB, _ := b.([]any)
	switch {
	case (a == nil || table(a) != nil) && (b == nil || table(b) != nil):
		keys := slices.AppendSeq(slices.Collect(maps.Keys(table(a))), maps.Keys(table(b)))
		slices.Sort(keys)
		for _, key := range slices.Compact(keys) {
			paths = append(paths, differences(strings.TrimPrefix(path+"."+key, "."), table(a)[key], table(b)[key])...)
		}
	case strings.HasSuffix(path, "ontainers") && len(listA) == len(listB):
		for i := range listA {
			paths = append(paths, differences(fmt.Sprintf("%s[%v]", path, table(listA[i])["name"]), listA[i], listB[i])...)
		}
	}
	if paths == nil {
		return []string{path}
	}
	return paths
}
