package helm

import (
	"slices"
	"strings"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
)

// generic drops the words of a key that say nothing about whose it is.
var generic = strings.NewReplacer("-", "", "resources", "", "replicacount", "", "maxreplicas", "", "replicas", "", "autoscaling", "", "deployment", "")

// Guess returns the likeliest key of a field by its name alone, for advice
// where FindKey cannot answer. sure says that the budget names it.
func (r *Release) Guess(w *workload.Workload, entry *budget.Entry, field budget.Field) (path Path, sure bool) {
	if given := givenPath(entry, field); given != nil {
		return leaf(given, field.Key), true
	}
	within := r.Manifest.subchart(w.Ref())
	candidates, best := r.Values.resources(), within.with("resources")
	switch field.Key {
	case budget.Replicas:
		candidates, best = r.Values.counts(), within.with("replicaCount")
	case budget.MaxReplicas:
		candidates, best = r.Values.counts(), within.with("autoscaling", "maxReplicas")
	}
	// The best key spells out the most of the workload's and the container's names, and nothing else.
	names, most := generic.Replace(strings.TrimPrefix(w.Name, r.Name)+" "+field.Container), -1
	for _, path := range candidates {
		ceiling := strings.HasPrefix(path[len(path)-1], "max")
		if len(path) <= len(within) || !slices.Equal(path[:len(within)], within) || ceiling != (field.Key == budget.MaxReplicas) {
			continue
		}
		words := strings.Fields(generic.Replace(strings.ToLower(strings.Join(path[len(within):], " "))))
		if len(words) > most && !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(names, word) }) {
			best, most = path, len(words)
		}
	}
	if field.Container != "" {
		best = leaf(best, field.Key)
	}
	return best, false
}
