package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/k3s-budget/k3s-budget/internal/test/testbed"
)

const (
	oldVersion, newVersion = "1.0.0-rc1", "1.0.0"
	defaultDataDir         = "/var/lib/rancher/k3s"
)

// buildPackages runs the packaging script of the source tree at root.
func buildPackages(root, out, version string) error {
	// The umask is one that no package may inherit.
	build := exec.Command("sh", "-c", `umask 077; exec "$@"`, "sh", filepath.Join(root, "scripts/package.sh"), out, runtime.GOARCH)
	build.Env = append(os.Environ(), "VERSION="+version, "SOURCE_DATE_EPOCH=1767225600")
	if text, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("package.sh: %w\n%s", err, text)
	}
	return nil
}

var releases = map[string]func() error{
	oldVersion: sync.OnceValue(func() error { return buildPackages("../../..", filepath.Join(buildDir, oldVersion), oldVersion) }),
	newVersion: sync.OnceValue(func() error { return buildPackages("../../..", filepath.Join(buildDir, newVersion), newVersion) }),
}

// released returns the one file of a release whose name has the given end.
func released(t testing.TB, version, end string) string {
	t.Helper()
	testbed.Tool(t, "nfpm")
	must(t, releases[version]())
	found, err := filepath.Glob(filepath.Join(buildDir, version, "*"+end))
	must(t, err)
	equal(t, "the number of files that end in "+end, len(found), 1)
	return found[0]
}

func needCommand(t testing.TB, name string) {
	t.Helper()
	if _, err := exec.LookPath(name); err != nil {
		testbed.Missing(t, "the "+name+" command")
	}
}

var buildK3s = sync.OnceValue(func() error { return testbed.BuildK3s(filepath.Join(buildDir, "k3s")) })

// machine is a host with systemd. Its product comes from a package and runs inside.
type machine struct {
	*testbed.Machine
	t testing.TB
	// api reads the cluster. It has no files.
	api *server
}

func newMachine(t testing.TB, boot func(testing.TB) *testbed.Machine) *machine {
	t.Helper()
	must(t, buildK3s())
	m := &machine{Machine: boot(t), t: t}
	m.api = &server{t: t, Cluster: m.Cluster}
	t.Cleanup(func() {
		if t.Failed() {
			journal, _ := m.Try("journalctl --lines 100 --unit 'k3s*' --unit probe") // The sandbox may be what failed.
			t.Logf("the journal:\n%s", journal)
		}
	})
	return m
}

func (m *machine) installK3s(dataDir string) {
	m.t.Helper()
	m.InstallK3s(filepath.Join(buildDir, "k3s"), testbed.SampleStock(m.t), dataDir)
}

func (m *machine) says(script string, phrases ...string) {
	m.t.Helper()
	out := m.Run(script)
	m.t.Logf("$ %s\n%s", script, out)
	for _, phrase := range phrases {
		if !strings.Contains(out, phrase) {
			m.t.Fatalf("%s did not say %q", script, phrase)
		}
	}
}

// awaits repeats a script until it succeeds and says something.
func (m *machine) awaits(script, phrase string) {
	m.t.Helper()
	m.Run(fmt.Sprintf(`until out=$(%s 2>&1) && [[ $out == *%q* ]]; do ((SECONDS < 90)) || { echo "$out"; exit 1; }; sleep 1; done`, script, phrase))
}

func showAgent(property string) string {
	return "systemctl show k3s-budget --value --property " + property
}

func (m *machine) agent(property string) string {
	m.t.Helper()
	return m.Run(showAgent(property))
}

func (m *machine) awaitStatus(line string) {
	m.t.Helper()
	m.awaits(showAgent("StatusText")+" | sed 's/.*/<&>/'", "<"+line+">")
}

// files lists what is in a folder, with times.
func (m *machine) files(dir string) string {
	m.t.Helper()
	return m.Run("find " + dir + ` -printf '%p %T@\n' | sort`)
}

// ours lists the markers and copies under a data directory.
func (m *machine) ours(dataDir string) string {
	m.t.Helper()
	return m.Run("find " + dataDir + " -name '*.skip' -o -name '*.budget.yaml'")
}
