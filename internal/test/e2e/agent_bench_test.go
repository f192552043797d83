package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/k3s-budget/k3s-budget/internal/host/disk"
	"github.com/k3s-budget/k3s-budget/internal/test/testbed"
)

// procFigure returns the number after a label in one of a process's /proc files.
func procFigure(b *testing.B, pid int, file, label string) float64 {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	must(b, err)
	_, rest, _ := strings.Cut(string(text), "\n"+label)
	var value float64
	_, err = fmt.Sscan(rest, &value)
	must(b, err)
	return value
}

func residentMiB(b *testing.B, pid int) float64 { return procFigure(b, pid, "status", "VmRSS:") / 1024 }

// reportMemory gives the RSS, and the part of it that is not the program's own file, which the kernel can drop.
func reportMemory(b *testing.B, ours, theirs int) {
	reportBeside(b, "rss-MiB", residentMiB(b, ours), residentMiB(b, theirs))
	reportBeside(b, "anon-MiB", procFigure(b, ours, "status", "RssAnon:")/1024, procFigure(b, theirs, "status", "RssAnon:")/1024)
}

// cpuNanoseconds sums the threads' run times, as /proc/PID/stat counts only in 10 ms.
func cpuNanoseconds(b *testing.B, pid int) (sum float64) {
	files, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
	must(b, err)
	for _, file := range files {
		text, err := os.ReadFile(file)
		must(b, err)
		ran, err := strconv.ParseFloat(strings.Fields(string(text))[0], 64)
		must(b, err)
		sum += ran
	}
	return sum
}

// watchWithKubectl starts the agent's peer, and returns its process ID.
func (s *server) watchWithKubectl(b *testing.B) int {
	args := s.kubectlPeer(0, "get", "deploy", "-A", "--watch").args
	asAfterBoot(b, args[0])
	peer := exec.Command(args[0], args[1:]...)
	peer.Env, peer.SysProcAttr = []string{"HOME=" + b.TempDir()}, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(b, peer.Start())
	b.Cleanup(func() { _, _ = peer.Process.Kill(), peer.Wait() })
	return peer.Process.Pid
}

func BenchmarkIdleAgentBesideKubectlWatch(b *testing.B) {
	const window = time.Minute
	s := newQuietServer(b)
	s.fill(110)
	const budget = "addons: {coredns: {requests: {cpu: 50m}}, metrics-server: {requests: {cpu: 10m}}, local-path: {requests: {cpu: 10m}, " +
		"patches: [{target: {kind: StorageClass}, patch: {metadata: {annotations: {storageclass.kubernetes.io/is-default-class: 'false'}}}}]}}"
	s.budget(budget)
	s.run(0, "apply", "--wait=false")
	s.Restart()
	asAfterBoot(b, binary())
	agent := s.agent()
	s.awaitVerified()
	s.awaitSettledRecord()
	theirs := s.watchWithKubectl(b)
	time.Sleep(5 * time.Second)

	ours := agent.cmd.Process.Pid
	history := regexp.MustCompile(`(?m)^/usage.*\n`)
	files := func() string {
		return listing(b, s.Manifests, true) + history.ReplaceAllString(listing(b, s.statePath(""), true), "")
	}
	before, written := files(), procFigure(b, ours, "io", "write_bytes:")
	cpu, peerCPU := cpuNanoseconds(b, ours), cpuNanoseconds(b, theirs)
	// Saving the file again causes one full pass, which is five times the agent's own pace.
	s.budget(budget)
	time.Sleep(window)
	equal(b, "the files, less the usage history", files(), before)
	b.ReportMetric(procFigure(b, ours, "io", "write_bytes:")-written, "bytes-written")
	b.ReportMetric(1000*(cpuNanoseconds(b, ours)-cpu)/float64(window), "millicores")
	b.ReportMetric(1000*(cpuNanoseconds(b, theirs)-peerCPU)/float64(window), "millicores-peer")
	reportMemory(b, ours, theirs)
}

// BenchmarkUpgradeToNewCopy times an upgrade at k3s's own pace. New stock is
// trusted at the moment that k3s acknowledges the old copy again.
func BenchmarkUpgradeToNewCopy(b *testing.B) {
	s := newQuietServer(b)
	s.run(0, "apply", "--wait=false", coredns)
	s.Restart()
	s.agent()
	s.awaitVerified(coredns)
	old := s.read(corednsCopy)
	addons := s.Dynamic.Resource(schema.GroupVersionResource{Group: "k3s.cattle.io", Version: "v1", Resource: "addons"}).Namespace("kube-system")
	events, err := addons.Watch(b.Context(), fromCache("metadata.name=coredns"))
	must(b, err)
	defer events.Stop()

	s.Upgrade(testbed.SampleStock(b).Upgraded(b))
	began := time.Now()
	var trusted time.Time
	for asked, limit := false, time.After(time.Minute); s.read(corednsCopy) == old || trusted.IsZero(); {
		select {
		case event := <-events.ResultChan():
			sum, _, err := unstructured.NestedString(event.Object.(*unstructured.Unstructured).Object, "spec", "checksum")
			must(b, err)
			if sum != disk.Sum([]byte(old)) {
				asked = true
			} else if asked {
				trusted = time.Now()
			}
		case <-time.After(2 * time.Millisecond):
		case <-limit:
			b.Fatal("no new copy followed an acknowledgement")
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(time.Since(trusted).Seconds(), "s-trusted-to-copy")
	b.ReportMetric(s.Poll.Seconds(), "s-k3s-poll")
	s.until("the new image", func() bool { return strings.HasSuffix(s.image(coredns), "-up") })
	b.ReportMetric(float64(time.Since(began))/float64(s.Poll), "polls-to-live")
}
