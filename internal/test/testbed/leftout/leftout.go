// Package leftout notes the tests that this machine cannot run. go test hides
// skips without -v, so scripts/test.sh collects them in a file and prints it.
package leftout

import (
	"fmt"
	"os"
	"testing"
)

// Skip ends a test that needs something this machine lacks.
func Skip(t testing.TB, what string) {
	t.Helper()
	if path := os.Getenv("K3S_BUDGET_LEFT_OUT"); path != "" {
		if err := appendLine(path, "tests that need "+what); err != nil {
			t.Errorf("record what was left out: %v", err)
		}
	}
	t.Skipf("needs %s", what)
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
