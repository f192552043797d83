package workload

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/kube"
)

// Patch is a strategic merge patch that holds budgeted fields and nothing else.
type Patch struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name            string `json:"name"`
		Namespace       string `json:"namespace"`
		ResourceVersion string `json:"resourceVersion,omitempty"`
	} `json:"metadata"`
	Spec struct {
		Replicas    *int32 `json:"replicas,omitempty"`
		MaxReplicas *int32 `json:"maxReplicas,omitempty"`
		Template    struct {
			Spec map[string][]containerPatch `json:"spec"`
		} `json:"template,omitzero"`
	} `json:"spec"`
}

type containerPatch struct {
	Name string `json:"name"`
	// Resources is keyed by requests and limits. A nil quantity removes one.
	Resources map[string]map[corev1.ResourceName]*resource.Quantity `json:"resources"`
}

func newPatch(ref kube.Ref) *Patch {
	p := &Patch{APIVersion: ref.Type.APIVersion, Kind: ref.Type.Kind}
	p.Metadata.Namespace, p.Metadata.Name = ref.Namespace, ref.Name
	return p
}

// Ref is the object to patch.
func (p *Patch) Ref() kube.Ref {
	return kube.Kind{APIVersion: p.APIVersion, Kind: p.Kind}.Named(p.Metadata.Namespace, p.Metadata.Name)
}

// Patches returns what gives the workload those values that it lacks. The
// autoscaler's comes first, or a lower request would scale out to the old ceiling.
func (w *Workload) Patches(values budget.Values) []*Patch {
	var patches []*Patch
	now, own := w.Values(values), newPatch(w.Ref())
	differing := budget.Values{}
	for field, value := range values {
		switch {
		case value.Equal(now[field]):
		case field.Key == budget.MaxReplicas:
			patches = append(patches, newPatch(w.HPARef()))
			patches[0].Spec.MaxReplicas = new(value.Int32())
		case field.Key == budget.Replicas:
			own.Spec.Replicas = new(value.Int32())
		default:
			differing[field] = value
		}
	}
	if len(differing) > 0 {
		own.Spec.Template.Spec = w.containerPatches(differing)
	}
	if len(differing) > 0 || own.Spec.Replicas != nil {
		patches = append(patches, own)
	}
	return patches
}

// containerPatches keeps the pod's order, since the API would adopt any other.
func (w *Workload) containerPatches(values budget.Values) map[string][]containerPatch {
	lists := map[string][]containerPatch{}
	for _, c := range Containers(&w.Spec.Template.Spec) {
		patch := containerPatch{c.Name, map[string]map[corev1.ResourceName]*resource.Quantity{}}
		for field, value := range values {
			if field.Container != c.Name {
				continue
			}
			section, name := field.Key.Resource()
			if patch.Resources[section] == nil {
				patch.Resources[section] = map[corev1.ResourceName]*resource.Quantity{}
			}
			if patch.Resources[section][name] = nil; !value.None() {
				patch.Resources[section][name] = new(value.Quantity())
			}
		}
		if list, _ := w.Locate(c.Name); len(patch.Resources) > 0 {
			lists[list] = append(lists[list], patch)
		}
	}
	return lists
}
