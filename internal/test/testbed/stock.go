package testbed

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/k3s-budget/k3s-budget/internal/test/testbed/realstock"
)

const sampleVersion = "v1.34.3+k3s1"

// Stock is what one release of k3s stages.
type Stock struct {
	Version string            // becomes a simulated node's kubeletVersion at each start
	Files   map[string][]byte // by slash path under the manifests directory
}

// Tests may change directory, but they start inside the module.
var startDir, errStartDir = os.Getwd()

// ModuleRoot returns the directory that holds go.mod.
func ModuleRoot(t testing.TB) string {
	t.Helper()
	failOn(t, "find the working directory", errStartDir)
	for dir := startDir; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	t.Fatalf("no go.mod in or above %s", startDir)
	return ""
}

// SampleStock returns the manifests of the sample host in testdata.
func SampleStock(t testing.TB) Stock {
	t.Helper()
	return readStock(t, filepath.Join(ModuleRoot(t), "testdata/host/var/lib/rancher/k3s/server/manifests"))
}

// RealStocks returns each of realstock.Sets. Every one has the sample's Version,
// since a set is not one release.
func RealStocks(t testing.TB) map[string]Stock {
	t.Helper()
	stocks := map[string]Stock{}
	for name, dir := range realstock.Sets(t) {
		stock := readStock(t, dir)
		// One needs helm-controller; the other is an API that nothing serves, which breaks discovery.
		delete(stock.Files, "traefik.yaml")
		delete(stock.Files, "metrics-server/metrics-apiservice.yaml")
		stocks[name] = stock
	}
	return stocks
}

func readStock(t testing.TB, dir string) Stock {
	t.Helper()
	stock := Stock{Version: sampleVersion, Files: map[string][]byte{}}
	failOn(t, "read "+dir, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			stock.Files[name], err = os.ReadFile(filepath.Join(dir, name))
		}
		return err
	}))
	return stock
}

// Replace returns a copy with the first old in file replaced.
func (s Stock) Replace(t testing.TB, file, old, replacement string) Stock {
	t.Helper()
	content := string(s.Files[file])
	if !strings.Contains(content, old) {
		t.Fatalf("stock %s does not contain %q", file, old)
	}
	s.Files = maps.Clone(s.Files)
	s.Files[file] = []byte(strings.Replace(content, old, replacement, 1))
	return s
}

var (
	deploymentKind  = regexp.MustCompile(`(?m)^kind: Deployment$`)
	imageReference  = regexp.MustCompile(`(?m)^[ -]+image: "?[^"\s]+`)
	localPathConfig = regexp.MustCompile(`(?m)^  name: local-path-config$`)
)

// Upgraded returns the next minor release. Every Deployment's image tag gains
// "-up", coredns's ClusterRole gains a rule on leases, and the ConfigMap
// local-path-config is dropped.
func (s Stock) Upgraded(t testing.TB) Stock {
	t.Helper()
	current, err := version.ParseSemantic(s.Version)
	failOn(t, "read the stock's version", err)
	next := Stock{Version: fmt.Sprintf("v%s", current.WithMinor(current.Minor()+1).WithBuildMetadata(current.BuildMetadata())), Files: map[string][]byte{}}
	for name, content := range s.Files {
		var kept []string
		for document := range strings.SplitSeq(string(content), "\n---\n") {
			if deploymentKind.MatchString(document) {
				document = imageReference.ReplaceAllString(document, "${0}-up")
			}
			if name != "local-storage.yaml" || !localPathConfig.MatchString(document) {
				kept = append(kept, document)
			}
		}
		next.Files[name] = []byte(strings.TrimSuffix(strings.Join(kept, "\n---\n"), "\n") + "\n")
	}
	return next.Replace(t, "coredns.yaml", "\nrules:\n",
		"\nrules:\n- apiGroups: [coordination.k8s.io]\n  resources: [leases]\n  verbs: [get]\n")
}
