package testbed

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/k3s-budget/k3s-budget/internal/test/testbed/leftout"
)

// Tool returns the path of a program that scripts/tools.sh has fetched.
// It skips the test under -short, and calls Missing if the program is absent.
func Tool(t testing.TB, name string) string {
	t.Helper()
	if testing.Short() {
		t.Skipf("-short leaves out tests that need %s", name)
	}
	path := filepath.Join(toolDir(t), name)
	if _, err := os.Stat(path); err != nil {
		Missing(t, name+" (make tools fetches it)")
	}
	return path
}

// Full, as a line of its own in a Test function, moves that test from make test
// to make test-full. scripts/tier.sh looks for the line, so go test by itself
// runs the test like any other.
func Full(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("-short leaves out the slow tests")
	}
}

// Missing ends a test that needs something this machine lacks. It skips, except
// with CI=true, where a green run must mean that everything ran.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("with CI=true nothing may be left out, and this test needs %s", what)
	}
	leftout.Skip(t, what)
}

// toolDir must agree with scripts/tools.sh, which os.UserCacheDir does not on macOS.
func toolDir(t testing.TB) string {
	t.Helper()
	if dir := os.Getenv("K3S_BUDGET_CACHE"); dir != "" {
		return filepath.Join(dir, "bin")
	}
	if dir := os.Getenv("XDG_CACHE_HOME"); dir != "" {
		return filepath.Join(dir, "k3s-budget", "bin")
	}
	home, err := os.UserHomeDir()
	if err != nil {
		t.Fatalf("find the tool cache: %v; set K3S_BUDGET_CACHE", err)
	}
	return filepath.Join(home, ".cache", "k3s-budget", "bin")
}
