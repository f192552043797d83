// Package addons turns one of k3s's stock manifests into the two files that
// put a budget in its place: a marker that makes k3s skip stock, and an owned
// copy. Its functions read no file, clock or cluster, so every server derives
// the same bytes from the same stock and budget.
package addons

import (
	"path"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/kube"
)

// Marker is the content of a marker. It is all comments, because k3s parses
// the file when it deletes a disabled addon.
const Marker = `# k3s-budget marker, format 1
# Makes k3s skip its stock file in favour of the .budget.yaml in this folder.
`

// Addon is a workload that k3s ships as a plain manifest. Its paths are
// relative to k3s's manifests folder.
type Addon struct {
	// Name is the Deployment in kube-system, and the entry in the budget.
	Name string
	// Component is the name that k3s's --disable takes.
	Component string
	// Stock is k3s's own file.
	Stock string
}

// All lists the addons.
func All() []Addon {
	return []Addon{
		{budget.CoreDNS, "coredns", "coredns.yaml"},
		{budget.MetricsServer, "metrics-server", "metrics-server/metrics-server-deployment.yaml"},
		{budget.LocalPath, "local-storage", "local-storage.yaml"},
	}
}

// MarkerPath is in the component's folder, so that --disable deletes it. A
// marker that outlived a disable would leave the cluster without the addon
// once the disable was lifted.
func (a Addon) MarkerPath() string { return path.Join(a.Component, path.Base(a.Stock)+".skip") }

// CopyPath keeps stock's name up to the first dot, which k3s takes as the
// Addon's name. The copy thus takes over the stock objects instead of replacing them.
func (a Addon) CopyPath() string {
	stem, _, _ := strings.Cut(path.Base(a.Stock), ".")
	return path.Join(a.Component, stem+".budget.yaml")
}

// Deployment is the addon's workload.
func (a Addon) Deployment() kube.Ref { return kube.Deployments.Named(metav1.NamespaceSystem, a.Name) }
