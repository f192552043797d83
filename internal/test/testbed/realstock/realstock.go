// Package realstock finds copies of k3s's own manifests and traces of real use,
// which this repository does not hold. It needs only the standard library, so that any test can use it.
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
	dir := folder("K3S_BUDGET_MANIFESTS", "k3s-manifests")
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

// Traces returns the path of each trace of real use, and skips the test if there
// is none. They are the .csv.gz files in $K3S_BUDGET_TRACES, or else in
// shared/traces beside the checkout.
func Traces(t testing.TB) []string {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(folder("K3S_BUDGET_TRACES", "traces"), "*.csv.gz"))
	if err != nil || len(files) == 0 {
		leftout.Skip(t, "traces of real use, which were not at hand (set K3S_BUDGET_TRACES)")
	}
	return files
}

func folder(variable, name string) string {
	_, here, _, _ := runtime.Caller(0)
	return cmp.Or(os.Getenv(variable), filepath.Join(filepath.Dir(here), "../../../../../shared", name))
}
