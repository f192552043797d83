package addons_test

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/k3s-budget/k3s-budget/addons"
	"github.com/k3s-budget/k3s-budget/internal/engine"
	"github.com/k3s-budget/k3s-budget/internal/test/testbed/seeded"
)

// Flags on the command line still override these.
func TestMain(m *testing.M) {
	if err := errors.Join(flag.Set("rapid.checks", "10"), flag.Set("rapid.nofailfile", "true")); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// drawBudget keeps every request under every limit, stock's included.
func drawBudget(t *rapid.T) string {
	pick := func(choices ...string) string { return rapid.SampledFrom(choices).Draw(t, "choice") }
	var entries []string
	order := rapid.Permutation(addons.All()).Draw(t, "order")
	for _, addon := range order[:rapid.IntRange(1, len(order)).Draw(t, "entries")] {
		entries = append(entries, fmt.Sprintf("%s: {%s%s requests: {%s cpu: %s}, limits: {%s%s}}", addon.Name,
			pick("", "replicas: 1, ", "replicas: 3, "), pick("", "rollout: surge, ", "rollout: stock, "),
			pick("", "memory: none,", "memory: 32Mi,", "memory: 0.1Gi,"), pick("none", "0", "0.05", "100m", "1"),
			pick("", "cpu: none, ", "cpu: 1, "), pick("", "memory: none", "memory: 1Gi")))
	}
	return strings.Join(entries, ", ")
}

// tree describes everything under dir by path, with the files' times if asked.
func tree(t failer, dir string, times bool) map[string]string {
	files := map[string]string{}
	must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if files[path] = "folder"; err != nil || info.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		if files[path] = info.Mode().String() + string(data); times {
			files[path] += info.ModTime().String()
		}
		return err
	}))
	return files
}

func TestApplyTwiceEqualsOnceAndRevertLeavesTheTreeAsItWas(t *testing.T) {
	eachSet(t, func(t *testing.T, set string) {
		seeded.Check(t, func(rt *rapid.T) {
			root := t.TempDir()
			dir := filepath.Join(root, manifests)
			must(rt, os.CopyFS(dir, os.DirFS(set)))
			changes := func(request engine.Request) bool {
				e, err := engine.Open(rt.Context(), engine.Options{Root: root, Offline: true})
				must(rt, err)
				outcome, err := e.Apply(rt.Context(), request, engine.Run{Wait: true, Timeout: time.Minute, Progress: func(_, _ string) {}, Warn: func(error) {}})
				must(rt, err)
				return outcome.Changed()
			}
			for _, addon := range addons.All() {
				must(rt, os.Chtimes(filepath.Join(dir, addon.Stock), time.Time{}, time.Now().Add(-time.Hour)))
			}
			stock := tree(rt, dir, false)
			for range 2 {
				text := drawBudget(rt)
				request := engine.Request{Budget: parse(rt, text)}
				changes(request)
				if maps.Equal(tree(rt, dir, false), stock) {
					rt.Fatalf("apply wrote no copy for %s", text)
				}
				once := tree(rt, root, true)
				if changes(request) || !maps.Equal(tree(rt, root, true), once) {
					rt.Fatalf("a second apply changed something for %s", text)
				}
			}
			if !changes(engine.Request{Revert: true}) || !maps.Equal(tree(rt, dir, false), stock) {
				rt.Fatalf("revert did not bring back the tree")
			}
		})
	})
}
