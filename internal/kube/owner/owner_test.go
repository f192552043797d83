package owner

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

func TestEachKeeperIsToldByItsMarks(t *testing.T) {
	const (
		release = "meta.helm.sh/release-name: shop, meta.helm.sh/release-namespace: web"
		hashed  = "labels: {objectset.rio.cattle.io/hash: ab12}, "
		owned   = "objectset.rio.cattle.io/owner-namespace: kube-system, objectset.rio.cattle.io/owner-name: traefik, objectset.rio.cattle.io/owner-gvk: "
	)
	for _, c := range []struct{ name, marks, want string }{
		{"a label that any chart sets", "labels: {app.kubernetes.io/instance: shop}", "plain YAML"},
		{"k3s's deploy loop", hashed + "annotations: {" + owned + "'k3s.cattle.io/v1, Kind=Addon'}", "k3s manifest traefik"},
		{"svclb", hashed + "annotations: {" + owned + "'/v1, Kind=Service'}", "the operator of Service kube-system/traefik"},
		{"Fleet", hashed + "annotations: {objectset.rio.cattle.io/id: default-shop, " + release + "}", "Fleet release web/shop"},
		{"an object set with no release", hashed + "annotations: {objectset.rio.cattle.io/id: agent}", "the operator of object set agent"},
		{"Flux's Helm", "labels: {helm.toolkit.fluxcd.io/name: shop, helm.toolkit.fluxcd.io/namespace: apps}, annotations: {" + release + "}", "Flux HelmRelease apps/shop"},
		{"Flux's kustomize", "labels: {kustomize.toolkit.fluxcd.io/name: shop, kustomize.toolkit.fluxcd.io/namespace: apps}", "Flux Kustomization apps/shop"},
		{"a ResourceSet", "labels: {resourceset.fluxcd.controlplane.io/name: shop, resourceset.fluxcd.controlplane.io/namespace: apps}", "Flux ResourceSet apps/shop"},
		{"Flux's own controllers", "labels: {fluxcd.controlplane.io/name: flux, fluxcd.controlplane.io/namespace: flux-system}", "Flux FluxInstance flux-system/flux"},
		{"Argo CD 3", "annotations: {argocd.argoproj.io/tracking-id: 'shop:apps/Deployment:web/shop'}", "Argo CD Application shop"},
		{"Argo CD 2", "labels: {app.kubernetes.io/instance: shop}, managedFields: [{manager: argocd-controller}]", "Argo CD Application shop"},
		{"Argo CD 2 with its own label", "labels: {argocd.argoproj.io/instance: shop}", "Argo CD Application shop"},
	} {
		var object metav1.ObjectMeta
		if err := yaml.UnmarshalStrict([]byte("{"+c.marks+"}"), &object); err != nil {
			t.Fatalf("%s: %v", c.name, err)
		}
		if got := marked(&object).String(); got != c.want {
			t.Errorf("%s: the owner is %q, want %q", c.name, got, c.want)
		}
	}
}
