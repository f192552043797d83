package agent

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/k3s-budget/k3s-budget/internal/engine"
)

// statusLines is a service manager that passes each status line on.
type statusLines struct {
	unsupervised
	ctx   context.Context
	lines chan string
}

func (s statusLines) Status(line string) {
	select {
	case s.lines <- line:
	case <-s.ctx.Done():
	}
}

// k3s-uninstall.sh stops k3s before it removes the files, so an outage comes first.
func TestNothingOfAnUninstalledK3sStaysInTheStatus(t *testing.T) {
	root := t.TempDir()
	if err := os.CopyFS(root, os.DirFS("../testdata/host")); err != nil {
		t.Fatal(err)
	}
	budget := filepath.Join(root, "budget.yaml")
	if err := os.WriteFile(budget, []byte("not: [a budget"), 0o600); err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	manager, ended := statusLines{ctx: ctx, lines: make(chan string)}, make(chan error)
	go func() {
		ended <- Run(ctx, Config{Options: engine.Options{Root: root, Budget: budget}, Mode: Hold, Log: slog.New(slog.DiscardHandler), Supervisor: manager})
	}()
	defer func() {
		stop()
		if err := <-ended; err != nil {
			t.Error(err)
		}
	}()
	var line string
	await := func(want string) {
		t.Helper()
		for limit := time.After(time.Minute); line != want; {
			select {
			case line = <-manager.lines:
			case <-limit:
				t.Fatalf("the status stays %q, want %q", line, want)
			}
		}
	}

	await("Holding nothing; waiting for the cluster; warnings in the journal: 1")
	for _, dir := range []string{"etc/rancher", "var/lib/rancher"} {
		if err := os.RemoveAll(filepath.Join(root, dir)); err != nil {
			t.Fatal(err)
		}
	}
	await("Holding nothing; waiting for k3s")
}
