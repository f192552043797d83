package helm

import "github.com/k3s-budget/k3s-budget/internal/kube/workload"

// Candidates lists the keys that may hold a container's requests and limits.
// It runs no helm. sole says that there is one key, and one container for it to feed.
func (r *Release) Candidates() (tables []Path, sole bool) {
	containers := 0
	for _, o := range r.Manifest.objects {
		// Any other kind of object has no pod template, and so counts for none.
		if w, err := workload.Decode(o.JSON); err == nil {
			containers += len(workload.Containers(&w.Spec.Template.Spec))
		}
	}
	tables = r.Values.resources()
	return tables, len(tables) == 1 && containers == 1
}
