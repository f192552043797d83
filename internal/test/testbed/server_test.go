package testbed

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func systemField(c *Cluster, object, jsonPath string) string {
	c.t.Helper()
	return c.Kubectl("get", "-n", "kube-system", object, "--ignore-not-found", "--show-managed-fields", "-o", "jsonpath={"+jsonPath+"}")
}

func wantField(c *Cluster, object, jsonPath, want string) {
	c.t.Helper()
	if got := systemField(c, object, jsonPath); got != want {
		c.t.Fatalf("%s %s is %q, want %q", object, jsonPath, got, want)
	}
}

// putManifest writes by rename, so that no pass can catch the file empty.
func putManifest(s *Server, name, content string) {
	t := s.cluster.t
	t.Helper()
	draft, target := filepath.Join(s.Root, "draft"), filepath.Join(s.Manifests, name)
	failOn(t, "write", os.WriteFile(draft, []byte(content), 0o600))
	failOn(t, "make a directory", os.MkdirAll(filepath.Dir(target), 0o700))
	failOn(t, "rename", os.Rename(draft, target))
	s.AwaitPolls(1)
}

func noteManifest(text string) string {
	return "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: note, namespace: kube-system}\ndata: {text: " + text + "}\n"
}

func TestDeployLoopAppliesOnlyWhatK3sWould(t *testing.T) {
	t.Parallel()
	c := NewCluster(t)
	s := c.NewServer("node1", Stock{Version: sampleVersion})
	wantNote := func(want string) {
		t.Helper()
		wantField(c, "configmap/note", ".data.text", want)
	}
	touch := func() {
		// Backwards, since mtimes are compared for equality and not for order.
		failOn(t, "touch", os.Chtimes(filepath.Join(s.Manifests, "note.yaml"), time.Time{}, time.Now().Add(-time.Hour)))
		s.AwaitPolls(1)
	}

	putManifest(s, ".note.yaml", noteManifest("dotfile"))
	putManifest(s, "note.txt", noteManifest("text"))
	wantNote("")

	putManifest(s, "note.yaml", "# nothing here\n---\n"+noteManifest("one"))
	wantNote("one")
	wantField(c, "configmap/note", ".metadata.ownerReferences", "")
	wantField(c, "configmap/note", ".metadata.managedFields[*].manager", "deploy@node1")
	wantField(c, "addon/note", ".metadata.managedFields[*].manager", "deploy@node1")

	t.Log("drift stays through a touch, and through a cleared checksum, but not through both")
	c.Apply(noteManifest("drift"))
	touch()
	wantNote("drift")
	c.Kubectl("patch", "-n", "kube-system", "addon/note", "--type=merge", "-p", `{"spec":{"checksum":""}}`)
	s.AwaitPolls(1)
	wantNote("drift")
	touch()
	wantNote("one")

	t.Log("a marker anywhere hides the file")
	putManifest(s, "elsewhere/note.yaml.skip", "")
	putManifest(s, "note.yaml", noteManifest("two"))
	wantNote("one")
	failOn(t, "remove the marker", os.Remove(filepath.Join(s.Manifests, "elsewhere/note.yaml.skip")))
	s.AwaitPolls(1)
	wantNote("two")

	t.Log("a rejected file keeps the old checksum, and after a restart keeps every pass forced")
	putManifest(s, "note.yaml", noteManifest("[not, text]"))
	wantField(c, "addon/note", ".spec.checksum", fmt.Sprintf("%x", sha256.Sum256([]byte(noteManifest("two")))))
	Eventually(t, "a warning on the Addon", func() bool {
		return strings.Contains(systemField(c, "events", `.items[?(@.involvedObject.kind=="Addon")].reason`), "ApplyManifestFailed")
	})
	putManifest(s, "bad.yaml", "{")
	putManifest(s, "note.yaml", noteManifest("two"))
	s.Restart()
	c.Apply(noteManifest("drift"))
	s.AwaitPolls(1)
	wantNote("two")
	if errs := s.Errors(); len(errs) != 1 || !strings.Contains(errs[0], "bad.yaml") {
		t.Errorf("errors are %q, want one about bad.yaml", errs)
	}

	t.Log("an empty file prunes")
	putManifest(s, "note.yaml", "")
	wantNote("")
}

func TestServerUpgradesAndDisablesAddons(t *testing.T) {
	t.Parallel()
	c := NewCluster(t)
	stock := SampleStock(t)
	s := c.NewServer("node1", stock)
	const image = ".spec.template.spec.containers[0].image"

	next := stock.Upgraded(t)
	s.DieWhileStaging(next, "local-storage.yaml", 10)
	for name, want := range map[string][]byte{
		"coredns.yaml":       next.Files["coredns.yaml"],
		"local-storage.yaml": next.Files["local-storage.yaml"][:10],
		"metrics-server/metrics-server-deployment.yaml": stock.Files["metrics-server/metrics-server-deployment.yaml"],
	} {
		if got, err := os.ReadFile(filepath.Join(s.Manifests, name)); err != nil || string(got) != string(want) {
			t.Errorf("%s after a death in staging: %v\n%s", name, err, got)
		}
	}

	s.Start()
	wantField(c, "deployment/coredns", image, "test.invalid/coredns:1-up")
	wantField(c, "clusterrole/system:coredns", ".rules[0].resources[0]", "leases")
	wantField(c, "configmap/local-path-config", ".metadata.name", "")
	wantField(c, "configmap/coredns", ".data.NodeHosts", "192.0.2.1 node1\n")
	wantField(c, "node/node1", ".status.nodeInfo.kubeletVersion", "v1.35.3+k3s1")

	putManifest(s, "coredns/coredns.yaml.skip", "")
	s.Disable("coredns", "local-storage")
	wantField(c, "deployments", ".items[*].metadata.name", "metrics-server")
	wantField(c, "addons", ".items[*].metadata.name", "metrics-server-deployment metrics-server-service")
	for _, name := range []string{"coredns.yaml", "coredns/coredns.yaml.skip", "local-storage.yaml"} {
		if _, err := os.Stat(filepath.Join(s.Manifests, name)); !os.IsNotExist(err) {
			t.Errorf("%s outlived the disable: %v", name, err)
		}
	}

	s.Disable()
	wantField(c, "deployments", ".items[*].metadata.name", "coredns local-path-provisioner metrics-server")
	wantField(c, "configmap/coredns", ".data.NodeHosts", "192.0.2.1 node1\n")
}

func TestRealStocksDeployAndUpgradeTwice(t *testing.T) {
	Full(t)
	t.Parallel()
	for name, stock := range RealStocks(t) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := NewCluster(t)
			s := c.NewServer("node1", stock)
			s.Upgrade(stock.Upgraded(t).Upgraded(t))
			if errs := s.Errors(); len(errs) > 0 {
				t.Fatal(errs)
			}
			if images := systemField(c, "deployments", ".items[*].spec.template.spec.containers[*].image"); strings.Count(images, "-up-up") != 3 {
				t.Errorf("images are %s, want three that were upgraded twice", images)
			}
			wantField(c, "configmap/local-path-config", ".metadata.name", "")
		})
	}
}
