package addon

import (
	"context"
	"path/filepath"
	"slices"

	"al.essio.dev/pkg/shellescape"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k3s-budget/k3s-budget/addons"
	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/host/disk"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/kube/owner"
	"github.com/k3s-budget/k3s-budget/internal/record/header"
)

// Names lists the entries that this route takes.
func Names() []string {
	var names []string
	for _, addon := range addons.All() {
		names = append(names, addon.Name)
	}
	return names
}

// Takes reports whether an entry is one of Names.
func Takes(name string) bool { return slices.Contains(Names(), name) }

func addonOf(name string) addons.Addon { return addons.All()[slices.Index(Names(), name)] }

// Packaged reports whether the Deployment of an addon's name is k3s's own, and
// not the operator's replacement for it.
func (r *Route) Packaged(ctx context.Context, name string) (bool, error) {
	addon := addonOf(name)
	if r.API == nil {
		_, disabled := r.Host.Disabled(addon.Component)
		return !disabled, nil
	}
	live, err := kube.Get[metav1.PartialObjectMetadata](ctx, r.API, kube.Deployments.Named(metav1.NamespaceSystem, name))
	if live == nil {
		return true, err
	}
	o, err := owner.Of(ctx, r.API, &live.ObjectMeta)
	return o.Kind == owner.Manifest && o.Name == addonName(addon.Stock), err
}

// signed returns the header of one of the addon's files, if it is there and ours.
// Look reports whatever is wrong with a file.
func (r *Route) signed(addon addons.Addon, path string) (header.Header, bool) {
	file, _ := disk.Read(filepath.Join(r.Host.Manifests, path))
	h, err := header.Read(file.Data, addon.Name)
	return h, err == nil
}

// Held returns the budget that each copy on disk carries, by entry: nil for a
// copy that a revert left halfway.
func (r *Route) Held() map[string]*budget.Entry {
	held := map[string]*budget.Entry{}
	for _, addon := range addons.All() {
		if header, _ := r.signed(addon, addon.CopyPath()); header.Entry != nil {
			held[addon.Name] = header.Entry
			if header.Entry.Rollout == budget.Parting {
				held[addon.Name] = nil
			}
		}
	}
	return held
}

// Present lists the entries that have a file of ours on this server.
func (r *Route) Present() []string {
	var names []string
	for _, addon := range addons.All() {
		if len(r.files(addon)) > 0 {
			names = append(names, addon.Name)
		}
	}
	return names
}

func (r *Route) files(addon addons.Addon) []string {
	var paths []string
	for _, path := range []string{addon.CopyPath(), addon.MarkerPath()} {
		if _, ours := r.signed(addon, path); ours {
			paths = append(paths, filepath.Join(r.Host.Manifests, path))
		}
	}
	return paths
}

// UndoByHand returns the shell commands that hand back each present addon.
func (r *Route) UndoByHand() []string {
	var commands []string
	for _, addon := range addons.All() {
		if files := r.files(addon); len(files) > 0 {
			commands = append(commands, "touch "+shellescape.Quote(filepath.Join(r.Host.Manifests, addon.Stock)), "rm -f "+shellescape.QuoteCommand(files))
		}
	}
	return commands
}
