package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/k3s-budget/k3s-budget/internal/host/disk"
	"github.com/k3s-budget/k3s-budget/internal/test/testbed"
)

// inOwnMounts runs the test again in a mount namespace that ends with it, and
// reports whether this is that run.
func inOwnMounts(t *testing.T) bool {
	const inside = "K3S_BUDGET_TEST_OWN_MOUNTS"
	if os.Getenv(inside) != "" {
		return true
	}
	testbed.Tool(t, "kine")
	t.Parallel()
	again := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$", "-test.v")
	again.Env = append(os.Environ(), inside+"=1")
	again.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	out, err := again.CombinedOutput()
	if errors.Is(err, syscall.EPERM) {
		testbed.Missing(t, "root, to mount a small tmpfs")
	}
	if err != nil || !strings.Contains(string(out), "--- PASS") {
		t.Fatalf("%v\n%s", err, out)
	}
	return false
}

// smallDisk is a tmpfs on one of the test's folders.
type smallDisk struct {
	t   testing.TB
	dir string
}

func mountSmallDisk(t testing.TB, dir string) smallDisk {
	must(t, os.MkdirAll(dir, 0o700))
	must(t, syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=256k"))
	t.Cleanup(func() { must(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
	return smallDisk{t, dir}
}

// fill leaves room for so many files of one page.
func (d smallDisk) fill(spare int) (mend func()) {
	ballast := filepath.Join(d.dir, "ballast")
	if err := os.WriteFile(ballast, make([]byte, 1<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		d.t.Fatalf("the disk did not fill up: %v", err)
	}
	info, err := os.Stat(ballast)
	must(d.t, err)
	must(d.t, os.Truncate(ballast, info.Size()-int64(spare*os.Getpagesize())))
	return func() { must(d.t, os.Remove(ballast)) }
}

func (d smallDisk) freeze() (mend func()) {
	must(d.t, syscall.Mount("", d.dir, "", syscall.MS_REMOUNT|syscall.MS_RDONLY, ""))
	return func() { must(d.t, syscall.Mount("", d.dir, "", syscall.MS_REMOUNT, "")) }
}

func TestFullOrReadOnlyDiskHarmsNothingAndIsMadeGoodLater(t *testing.T) {
	testbed.Full(t)
	if !inOwnMounts(t) {
		return
	}
	s := newServer(t)
	s.Stop()
	manifests, state := mountSmallDisk(t, filepath.Dir(s.Manifests)), mountSmallDisk(t, s.statePath(""))
	s.Poll = 50 * time.Millisecond
	s.Start()
	const full, readOnly = "no space left on device", "read-only file system"
	faults := []struct {
		cause string
		begin func() (mend func())
	}{
		{full, func() func() { return manifests.fill(0) }},
		{full, func() func() { return state.fill(0) }},
		{readOnly, manifests.freeze},
		{readOnly, state.freeze},
	}
	uids := s.uids()
	refused := func(cause string, mend func(), args ...string) {
		t.Helper()
		tree, cpus := s.tree(), s.cpus()
		s.run(1, args...).says(cause)
		s.AwaitPolls(2)
		equal(t, "the tree", s.tree(), tree)
		equal(t, "CPU", s.cpus(), cpus)
		mend()
	}
	for _, fault := range faults {
		refused(fault.cause, fault.begin(), "apply", localPath)
	}
	// There is room for one of the two files, and a marker alone would hide the addon.
	refused(full, manifests.fill(1), "apply", localPath)
	s.run(0, "apply", metrics)
	refused(readOnly, manifests.freeze(), "revert")
	refused(readOnly, state.freeze(), "revert")

	// A simulated kubelet has no /configz either.
	dropIns := mountSmallDisk(t, filepath.Join(s.Root, "etc/rancher/k3s/config.yaml.d"))
	reserved := filepath.Join(t.TempDir(), "reserved.yaml")
	must(t, os.WriteFile(reserved, []byte("reserved: {kube: {cpu: 100m}}"), 0o600))
	refused(full, dropIns.fill(0), "apply", "-f", reserved)
	refused(readOnly, dropIns.freeze(), "apply", "-f", reserved)
	equal(t, "the drop-ins", listing(t, dropIns.dir, false), "\n")
	s.run(0, "apply", "-f", reserved).says("allocatable is worked out from the files alone", "once you restart k3s")
	s.run(0, "revert", "reserved")

	// A cache that could not follow an apply must not speak for a lost record.
	s.run(0, "apply", metrics)
	s.budget(cpuBudget(metrics, "20m"))
	mend := state.fill(0)
	s.run(0, "apply").says("cannot cache the record")
	mend()
	s.system("delete", "configmap", "k3s-budget")
	s.run(0, "diff", "--exit-code")

	// The agent waits out a fault that strikes as stock changes, without pestering k3s.
	for i, fault := range faults {
		image := fmt.Sprint("metrics-server:", i+2)
		s.write(metricsStock, strings.Replace(s.read(metricsStock), fmt.Sprint("metrics-server:", i+1), image, 1))
		mend, owned := fault.begin(), s.read(metricsCopy)
		agent := s.agent()
		agent.awaits(fault.cause)
		s.AwaitPolls(5)
		version := s.addonVersion("metrics-server-deployment")
		s.AwaitPolls(15)
		equal(t, "the Addon's version while the fault lasts", s.addonVersion("metrics-server-deployment"), version)
		equal(t, "the copy", s.read(metricsCopy), owned)
		mend()
		s.until(image+" to be live", func() bool { return strings.HasSuffix(s.image(metrics), image) })
		s.awaitVerified()
		agent.stop()
	}

	defer manifests.fill(0)()
	defer state.fill(0)()
	s.run(0, "revert")
	equal(t, "CPU after a revert on full disks", s.cpus(), stockCPU)
	equal(t, "objects", s.uids(), uids)
}

func (s *server) addonVersion(name string) string {
	return s.system("get", "addon", name, "-o", "jsonpath={.metadata.resourceVersion}")
}

func TestAgentOutlivesItsFoldersAndLostEvents(t *testing.T) {
	testbed.Full(t)
	s := newServer(t)
	s.budget("addons: {metrics-server: {requests: {cpu: 10m}}, local-path: {requests: {cpu: 10m}}}")
	s.run(0, "apply")
	tree, uids := s.tree(), s.uids()
	localCopy := addonNamed(localPath).CopyPath()
	owned := s.read(localCopy)
	agent := s.agent()
	repaired := func() {
		t.Helper()
		s.until("the copies to be back", func() bool { return s.read(localCopy) == owned && s.read(metricsCopy) != "" })
		s.awaitVerified()
		equal(t, "the tree", s.tree(), tree)
		s.AwaitPolls(2)
	}
	for _, remove := range []func() error{
		func() error { return os.RemoveAll(s.Manifests) },
		func() error { return os.Rename(s.Manifests, s.Manifests+".old") },
	} {
		s.until("the folder to be gone", func() bool { return remove() == nil })
		agent.awaits("is missing")
		s.AwaitPolls(2)
		if _, err := os.Stat(s.Manifests); err == nil {
			t.Fatal("the agent made k3s's folder")
		}
		s.Restart()
		repaired()
		// Only a watch on the new folder can report this.
		must(t, os.Remove(s.path(localCopy)))
		repaired()
		agent.stop()
		agent = s.agent()
	}

	// The flood is of files that the agent ignores, so the overflow is its only news.
	s.AwaitPolls(5)
	limit, err := os.ReadFile("/proc/sys/fs/inotify/max_queued_events")
	must(t, err)
	queue, err := strconv.Atoi(strings.TrimSpace(string(limit)))
	must(t, err)
	noise := []string{s.statePath("a"), s.statePath("b")}
	must(t, agent.cmd.Process.Signal(syscall.SIGSTOP))
	for _, file := range noise {
		must(t, os.WriteFile(file, nil, 0o600))
	}
	for i := range 2 * queue {
		must(t, disk.Touch(noise[i%2], time.Now()))
	}
	must(t, os.RemoveAll(s.path("local-storage")))
	must(t, agent.cmd.Process.Signal(syscall.SIGCONT))
	repaired()
	must(t, os.Remove(s.path(localCopy)))
	repaired()
	equal(t, "objects", s.uids(), uids)
	agent.neverSays("level=ERROR")
}
