package e2e

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/k3s-budget/k3s-budget/internal/test/links"
	"github.com/k3s-budget/k3s-budget/internal/test/testbed"
)

func toolSays(t testing.TB, dir, name string, args ...string) string {
	t.Helper()
	cmd := exec.Command(name, args...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return string(out)
}

func TestLintianFindsNothing(t *testing.T) {
	testbed.Full(t)
	t.Parallel()
	deb := released(t, newVersion, ".deb")
	needCommand(t, "lintian")
	equal(t, "lintian's report", toolSays(t, "", "lintian", "--allow-root", "--no-cfg", "--fail-on", "error,warning", deb), "")
}

func TestThePackagedManualIsWholeAndHasNoDeadLinks(t *testing.T) {
	testbed.Full(t)
	t.Parallel()
	needCommand(t, "dpkg-deb")
	deb, tarball := t.TempDir(), t.TempDir()
	toolSays(t, "", "dpkg-deb", "--extract", released(t, newVersion, ".deb"), deb)
	toolSays(t, tarball, "tar", "-xf", released(t, newVersion, ".tar.gz"), "--strip-components=1")
	source := filepath.Join(testbed.ModuleRoot(t), "docs")
	for _, dir := range []string{filepath.Join(deb, "usr/share/doc/k3s-budget"), filepath.Join(tarball, "docs")} {
		equal(t, "the schema", readText(t, filepath.Join(dir, "budget.schema.json")), readText(t, filepath.Join(source, "budget.schema.json")))
		pages, err := filepath.Glob(filepath.Join(source, "*.md"))
		must(t, err)
		for _, page := range append(pages, "CHANGELOG.md") {
			links.Check(t, filepath.Join(dir, filepath.Base(page)))
		}
	}
}

func TestAnotherCopyOfTheSourceGivesTheSameBytes(t *testing.T) {
	testbed.Full(t)
	t.Parallel()
	first := released(t, newVersion, "SHA256SUMS")
	toolSays(t, filepath.Dir(first), "sha256sum", "--check", "--strict", first)

	// The copy has another path, other times and modes, and no repository.
	source, out := t.TempDir(), t.TempDir()
	toolSays(t, testbed.ModuleRoot(t), "sh", "-c", `umask 077; cp -r $(ls | grep -vx -e bin -e dist) "$0"`, source)
	must(t, buildPackages(source, out, newVersion))
	sums := toolSays(t, "", "cat", first)
	equal(t, "the number of files", strings.Count(sums, "\n"), 3)
	equal(t, "the checksums", toolSays(t, out, "cat", "SHA256SUMS"), sums)
}

func TestEveryFormatHoldsTheUnitTheBudgetTheManualAndCompletions(t *testing.T) {
	testbed.Full(t)
	t.Parallel()
	tarball := released(t, newVersion, ".tar.gz")
	needCommand(t, "dpkg-deb")
	needCommand(t, "rpm")
	shared := []string{
		"/usr/bin/k3s-budget", "/usr/lib/systemd/system/k3s-budget.service", "/etc/k3s-budget/budget.yaml", "/etc/default/k3s-budget",
		"/usr/share/man/man1/k3s-budget.1.gz", "/usr/share/doc/k3s-budget/budget.md",
		"/usr/share/doc/k3s-budget/budget.schema.json", "/usr/share/doc/k3s-budget/CHANGELOG.md",
		"/bash-completion/completions/k3s-budget", "/k3s-budget.fish", "/_k3s-budget",
	}
	for list, wanted := range map[string][]string{
		toolSays(t, "", "dpkg-deb", "--contents", released(t, newVersion, ".deb")):               shared,
		toolSays(t, "", "rpm", "--dbpath", t.TempDir(), "-qlp", released(t, newVersion, ".rpm")): shared,
		toolSays(t, "", "tar", "-tf", tarball): {
			"/k3s-budget", "/k3s-budget.service", "/budget.yaml", "/default", "/k3s-budget.1.gz", "/k3s-budget.bash", "/k3s-budget.fish", "/k3s-budget.zsh", "/LICENSE",
		},
	} {
		for _, name := range wanted {
			if !strings.Contains(list, name+"\n") {
				t.Errorf("no %s in:\n%s", name, list)
			}
		}
	}

	dir := t.TempDir()
	toolSays(t, dir, "tar", "-xf", tarball, "--strip-components=1")
	equal(t, "the version", toolSays(t, dir, "./k3s-budget", "--version"), "k3s-budget version "+newVersion+"\n")
	file, err := os.Open(filepath.Join(dir, "k3s-budget"))
	must(t, err)
	defer file.Close()
	program, err := elf.NewFile(file)
	must(t, err)
	equal(t, "it needs a loader", slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }), false)
}
