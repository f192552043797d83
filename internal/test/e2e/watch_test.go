package e2e

import (
	"context"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// fromCache starts a watch at whatever the API has cached. With no version, it
// waits for the cache to reach the datastore's revision, and fails if the kind is quiet.
func fromCache(fields string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: fields, ResourceVersion: "0"}
}

// failOnBrokenWatch keeps a guard that saw nothing from passing for one that saw no harm.
func failOnBrokenWatch(ctx context.Context, t testing.TB, event watch.Event) {
	if event.Type == watch.Error && ctx.Err() == nil {
		t.Errorf("a watch broke: %v", event.Object)
	}
}
