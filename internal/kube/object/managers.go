package object

import (
	"bytes"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// Managers returns the entries of an object's managedFields that own a field.
func Managers(object *metav1.ObjectMeta, path fieldpath.Path) []metav1.ManagedFieldsEntry {
	var owning []metav1.ManagedFieldsEntry
	for _, entry := range object.ManagedFields {
		var fields fieldpath.Set
		if entry.FieldsV1 != nil && fields.FromJSON(bytes.NewReader(entry.FieldsV1.Raw)) == nil && fields.Has(path) {
			owning = append(owning, entry)
		}
	}
	return owning
}
