package testbed

import (
	"strings"
	"testing"
)

func TestRealNodeServesDNSAcrossAKubeletRestart(t *testing.T) {
	Full(t)
	t.Parallel()
	n := NewNode(t)
	n.NewServer("node1", SampleStock(t))
	n.AwaitDNS()
	pods := func() string {
		return n.Kubectl("get", "pods", "-n", "kube-system", "-o",
			`jsonpath={range .items[*]}{.metadata.name} {.status.phase} {.status.containerStatuses[0].containerID}{"\n"}{end}`)
	}
	before := pods()
	if strings.Count(before, " Running containerd://") != 3 {
		t.Fatalf("want three addons running in containerd, got:\n%s", before)
	}

	stop := n.QueryDNS(20)
	n.SetAllocatable("750m")
	if got := n.Kubectl("get", "node", "node1", "-o", "jsonpath={.status.allocatable.cpu}"); got != "750m" {
		t.Errorf("allocatable CPU is %s, want 750m", got)
	}
	if sent, lost := stop(); lost == sent {
		t.Errorf("none of %d queries was answered", sent)
	}
	if after := pods(); after != before {
		t.Errorf("the pods changed from:\n%s\nto:\n%s", before, after)
	}
	if name, err := n.Exec("cat", "/proc/sys/kernel/hostname"); err != nil || name != "node1\n" {
		t.Errorf("the host name inside is %q (%v), want node1", name, err)
	}

	// A count of lost answers means something only if it can be above zero.
	n.Kubectl("delete", "service", "-n", "kube-system", "kube-dns")
	Eventually(t, "queries to be lost without the Service", func() bool {
		sent, lost := n.QueryDNS(20)()
		return sent > 0 && lost == sent
	})
}
