package testbed

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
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

// Missing ends a test that needs something this machine lacks. It skips, except
// with CI=true, where a green run must mean that everything ran.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("with CI=true nothing may be left out, and this test needs %s", what)
	}
	// go test hides skips without -v, so make test collects them in a file.
	if path := os.Getenv("K3S_BUDGET_LEFT_OUT"); path != "" {
		if err := appendLine(path, "tests that need "+what); err != nil {
			t.Errorf("record what was left out: %v", err)
		}
	}
	t.Skipf("needs %s", what)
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

func appendLine(path, line string) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	if _, err := fmt.Fprintln(f, line); err != nil {
		_ = f.Close()
		return err
	}
	return f.Close()
}
