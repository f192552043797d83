package workload

import (
	"slices"
	"strings"

	"github.com/k3s-budget/k3s-budget/internal/budget"
)

// BudgetName returns the last of the known entries that stands for the workload,
// or else the plainest name that tells it from all the others.
func (w *Workload) BudgetName(known []string, all []*Workload) string {
	if w.Custom() {
		return w.Address().String()
	}
	address, exact := budget.Address{Namespace: w.Namespace, Name: w.Name}, w.Address()
	shared := slices.ContainsFunc(all, func(o *Workload) bool {
		return o != w && o.Name == w.Name && o.Namespace == w.Namespace && !o.Custom() && !o.RunsJobs()
	})
	for _, name := range slices.Backward(known) {
		if !strings.HasSuffix(name, w.Name) {
			continue
		}
		if named, _ := budget.AddressOf(name); named == exact || named == address && (!shared || w.Kind == "Deployment") {
			return name
		}
	}
	packaged := strings.HasSuffix(w.Annotations["objectset.rio.cattle.io/owner-gvk"], "Kind=Addon") || w.Name == budget.Traefik
	switch addon, _ := budget.AddressOf(w.Name); {
	case shared:
		return exact.String()
	case packaged && addon == address:
		return w.Name
	}
	return address.String()
}
