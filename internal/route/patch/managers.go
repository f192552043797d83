package patch

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/kube/object"
	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
)

func ours(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == kube.Manager }

// claimed reports whether the API lists us as a manager of the object.
func claimed(meta *metav1.ObjectMeta) bool { return slices.ContainsFunc(meta.ManagedFields, ours) }

// disown takes us off the object's managers. With us listed, the owner's next
// server-side apply would fail on a conflict.
func (r Route) disown(ctx context.Context, ref kube.Ref) error {
	live, err := kube.Get[metav1.PartialObjectMetadata](ctx, r.API, ref)
	if err != nil || live == nil || !claimed(&live.ObjectMeta) {
		return err
	}
	others := slices.DeleteFunc(live.ManagedFields, ours)
	if len(others) == 0 {
		// An empty list would mean "no change".
		others = []metav1.ManagedFieldsEntry{{}}
	}
	patch := metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{ResourceVersion: live.ResourceVersion, ManagedFields: others}}
	_, err = kube.Write[metav1.PartialObjectMetadata]{Ref: ref, Body: patch}.Patch(ctx, r.API, types.MergePatchType)
	return err
}

var installers = []string{"kubectl-client-side-apply", "kubectl-create", "kubectl-replace"}

// installed reports whether a field's value came from a whole manifest, and
// not from a hand edit or from us.
func installed(w *workload.Workload, field budget.Field) bool {
	meta, path := &w.ObjectMeta, fieldpath.MakePathOrDie("spec", string(field.Key))
	if section, name := field.Key.Resource(); section != "" {
		list, _ := w.Locate(field.Container)
		path = fieldpath.MakePathOrDie("spec", "template", "spec", list, fieldpath.KeyByFields("name", field.Container), "resources", section, string(name))
	} else if field.Key == budget.MaxReplicas {
		meta = &w.HPA.ObjectMeta
	}
	return slices.ContainsFunc(object.Managers(meta, path), func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Operation == metav1.ManagedFieldsOperationApply || slices.Contains(installers, entry.Manager)
	})
}
