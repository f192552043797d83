// Package realstock finds copies of k3s's own manifests, which this repository
// does not hold. It needs only the standard library, so that any test can use it.
package realstock

import (
	"cmp"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/k3s-budget/k3s-budget/internal/test/testbed/leftout"
)

// Sets returns the folder of each set of manifests, by its name, and skips the
// test if there is none. They are the folders in $K3S_BUDGET_MANIFESTS, or else
// in shared/k3s-manifests beside the checkout.
func Sets(t testing.TB) map[string]string {
	t.Helper()
	_, here, _, _ := runtime.Caller(0)
	dir := cmp.Or(os.Getenv("K3S_BUDGET_MANIFESTS"), filepath.Join(filepath.Dir(here), "../../../../../shared/k3s-manifests"))
	files, err := filepath.Glob(filepath.Join(dir, "*/coredns.yaml"))
	if err != nil || len(files) == 0 {
		leftout.Skip(t, "k3s's real manifests, which were not at hand (set K3S_BUDGET_MANIFESTS)")
	}
	sets := map[string]string{}
	for _, file := range files {
		sets[filepath.Base(filepath.Dir(file))] = filepath.Dir(file)
	}
	return sets
}
