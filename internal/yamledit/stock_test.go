package yamledit

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aymanbagabas/go-udiff"

	"github.com/k3s-budget/k3s-budget/internal/test/testbed/realstock"
)

const resources = "spec.template.spec.containers.0.resources."

func stock(tb testing.TB, set, file string) []byte {
	tb.Helper()
	src, err := os.ReadFile(filepath.Join(realstock.Sets(tb)[set], file))
	if err != nil {
		tb.Fatal(err)
	}
	return src
}

func TestStockManifestsChangeInBudgetedLinesOnly(t *testing.T) {
	tests := []struct {
		file, name string
		edit, undo []Edit
		want       []string
	}{
		{
			"coredns.yaml", "coredns",
			edits(resources+"requests.cpu=50m", "spec.minReadySeconds=3", "spec.strategy.rollingUpdate.maxSurge=1",
				"spec.template.spec.topologySpreadConstraints.0.matchLabelKeys=[pod-template-hash]"),
			edits(resources+"requests.cpu=100m", "spec.minReadySeconds=", "spec.strategy.rollingUpdate.maxSurge=",
				"spec.template.spec.topologySpreadConstraints.0.matchLabelKeys="),
			[]string{"+cpu: 50m", "+matchLabelKeys: [pod-template-hash]", "+maxSurge: 1", "+minReadySeconds: 3", "-cpu: 100m"},
		},
		{
			"metrics-server/metrics-server-deployment.yaml", "metrics-server",
			edits(resources + "requests.cpu=10m"), edits(resources + "requests.cpu=100m"),
			[]string{"+cpu: 10m", "-cpu: 100m"},
		},
		{
			"local-storage.yaml", "local-path-provisioner",
			edits(resources + "requests.cpu=10m"), edits(resources + "requests.cpu="),
			[]string{"+cpu: 10m", "+requests:", "+resources:"},
		},
	}
	for _, set := range []string{"v1.25", "v1.31", "2026"} {
		for _, tt := range tests {
			t.Run(set+"/"+tt.name, func(t *testing.T) {
				src := stock(t, set, tt.file)
				out, err := Apply(src, "Deployment", tt.name, tt.edit)
				if err != nil {
					t.Fatal(err)
				}
				if got := changedLines(src, out); !slices.Equal(got, tt.want) {
					t.Errorf("changed %q, want %q", got, tt.want)
				}
				if back, err := Apply(out, "Deployment", tt.name, tt.undo); err != nil || string(back) != string(src) {
					t.Errorf("undoing left %q, %v", changedLines(src, back), err)
				}
			})
		}
	}
}

func changedLines(before, after []byte) []string {
	var lines []string
	for line := range strings.Lines(udiff.Unified("a", "b", string(before), string(after))) {
		if strings.HasPrefix(line, "+ ") || strings.HasPrefix(line, "- ") {
			lines = append(lines, line[:1]+strings.TrimSpace(line[1:]))
		}
	}
	slices.Sort(lines)
	return lines
}

func BenchmarkEightEditsOfCoreDNS(b *testing.B) {
	src := stock(b, "2026", "coredns.yaml")
	list := edits(resources+"requests.cpu=50m", resources+"limits.memory=", "spec.replicas=2", "spec.minReadySeconds=3",
		"spec.strategy.rollingUpdate.maxUnavailable=0", "spec.strategy.rollingUpdate.maxSurge=1",
		"spec.template.spec.topologySpreadConstraints.0.matchLabelKeys=[pod-template-hash]",
		"spec.template.spec.topologySpreadConstraints.1.matchLabelKeys=[pod-template-hash]")
	b.ReportAllocs()
	for b.Loop() {
		if _, err := Apply(src, "Deployment", "coredns", list); err != nil {
			b.Fatal(err)
		}
	}
}
