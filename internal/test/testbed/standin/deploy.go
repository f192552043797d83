package standin

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	k3sv1 "github.com/k3s-io/api/k3s.cattle.io/v1"
	"github.com/rancher/wrangler/v3/pkg/objectset"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// kindsAnnotation lists the kinds of the last good apply, so that a kind which
// has left the file is still pruned.
const kindsAnnotation = "addon.k3s.cattle.io/gvks"

func (a *api) deploy(ctx context.Context, file string, forced bool) error {
	addon, err := a.addonFor(file)
	if err != nil {
		return err
	}
	addon.Spec.Source = file
	if addon.UID == "" {
		if addon, err = a.addons.Create(ctx, addon, metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	warn := func(reason, step string, err error) error {
		a.events.Eventf(addon, corev1.EventTypeWarning, reason, "%s manifest at %q failed: %v", step, file, err)
		return err
	}

	content, err := os.ReadFile(file)
	if err != nil {
		return warn("ReadManifestFailed", "Read", err)
	}
	checksum := fmt.Sprintf("%x", sha256.Sum256(content))
	if !forced && checksum == addon.Spec.Checksum {
		return nil
	}
	objects, err := decode(content)
	if err != nil {
		return warn("ParseManifestFailed", "Parse", err)
	}
	a.events.Eventf(addon, corev1.EventTypeNormal, "ApplyingManifest", "Applying manifest at %q", file)
	if err := a.converge(addon, objects, objects.GVKs()); err != nil {
		return warn("ApplyManifestFailed", "Applying", err)
	}
	a.events.Eventf(addon, corev1.EventTypeNormal, "AppliedManifest", "Applied manifest at %q", file)

	var kinds []string
	for _, kind := range objects.GVKs() {
		kinds = append(kinds, kind.String())
	}
	metav1.SetMetaDataAnnotation(&addon.ObjectMeta, kindsAnnotation, strings.Join(kinds, ";"))
	addon.Spec.Checksum = checksum
	_, err = a.addons.Update(ctx, addon, metav1.UpdateOptions{})
	return err
}

// remove deletes a disabled file's objects, then the file, then its Addon.
func (a *api) remove(ctx context.Context, file string) error {
	addon, err := a.addonFor(file)
	if err != nil {
		return err
	}
	// Any file in a disabled directory comes here, so it need not be a manifest.
	var kinds []schema.GroupVersionKind
	if content, err := os.ReadFile(file); err == nil {
		if objects, err := decode(content); err == nil {
			kinds = objects.GVKs()
		}
	}
	if err := a.converge(addon, objectset.NewObjectSet(), kinds); err != nil {
		return err
	}
	if err := os.Remove(file); err != nil {
		return err
	}
	a.events.Eventf(addon, corev1.EventTypeNormal, "DeletingManifest", "Deleting manifest at %q", file)
	if err := a.addons.Delete(ctx, addon.Name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

// addonFor returns the file's Addon, which has no UID if it is not stored yet.
func (a *api) addonFor(file string) (*k3sv1.Addon, error) {
	name, _, _ := strings.Cut(filepath.Base(file), ".")
	addon, err := a.cache.get(name)
	if addon == nil && err == nil {
		return k3sv1.NewAddon(metav1.NamespaceSystem, name, k3sv1.Addon{}), nil
	}
	return addon, err
}

// converge makes objects all that the Addon owns, among kinds and the kinds it had before.
func (a *api) converge(addon *k3sv1.Addon, objects *objectset.ObjectSet, kinds []schema.GroupVersionKind) error {
	for entry := range strings.SplitSeq(addon.Annotations[kindsAnnotation], ";") {
		if groupVersion, kind, ok := strings.Cut(entry, ", Kind="); ok {
			group, version, _ := strings.Cut(groupVersion, "/")
			kinds = append(kinds, schema.GroupVersionKind{Group: group, Version: version, Kind: kind})
		}
	}
	served, err := a.served(kinds)
	if err != nil {
		return err
	}
	// Ownership labels hash the owner's kind, which a typed client leaves empty.
	owner := k3sv1.NewAddon(addon.Namespace, addon.Name, *addon)
	return a.apply.WithOwner(owner).WithGVK(served...).Apply(objects)
}

// served drops kinds that the API lacks: nothing of them can be left to prune.
func (a *api) served(kinds []schema.GroupVersionKind) ([]schema.GroupVersionKind, error) {
	var served []schema.GroupVersionKind
	for _, kind := range kinds {
		if slices.Contains(served, kind) {
			continue
		}
		list, err := a.discovery.ServerResourcesForGroupVersion(kind.GroupVersion().String())
		if apierrors.IsNotFound(err) {
			continue
		}
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Kind == kind.Kind }) {
			served = append(served, kind)
		}
	}
	return served, nil
}
