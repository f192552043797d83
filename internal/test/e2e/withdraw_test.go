package e2e

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/k3s-budget/k3s-budget/internal/test/testbed"
)

func TestWithdrawLeavesTheRecordAndEvictsNothing(t *testing.T) {
	testbed.Full(t)
	s := newServer(t)
	stock, objects := s.tree(), s.objects()
	handedBack := func() {
		t.Helper()
		equal(t, "the manifests", s.tree(), stock)
		s.until("stock's requests", func() bool { return s.cpus() == stockCPU })
		equal(t, "the objects", s.objects(), objects)
	}
	s.run(0, "apply")
	record := s.storedRecord()

	t.Log("It refuses beside an agent, which would undo it.")
	agent := s.agent()
	s.run(1, "withdraw").says("the k3s-budget agent would put the files back")
	agent.stop()

	t.Log("It keeps DNS up, and the record as it was.")
	stop := s.guardDNS()
	s.run(0, "withdraw").says("The record stays").neverSays("without waiting")
	handedBack()
	s.AwaitPolls(2)
	stop()
	equal(t, "the record", s.storedRecord(), record)

	t.Log("It keeps to its time limit when the API answers and k3s does not.")
	s.run(0, "apply")
	s.Stop()
	s.run(0, "withdraw", "--timeout", "3s").says("without waiting for k3s: k3s did not finish within 3s")
	s.Start()
	handedBack()

	t.Log("On a full node it leaves the files, and the commands that it prints remove them.")
	s.run(0, "apply")
	s.Apply(`
apiVersion: v1
kind: Pod
metadata: {name: shop}
spec: {containers: [{name: app, image: "test.invalid/app:1", resources: {requests: {cpu: 3920m}}}]}
`)
	s.until("the node to be full", func() bool { return s.pods("default", "")[0].Status.Phase == "Running" })
	before := s.writes()
	refused := s.run(1, "withdraw").says("this would evict pods, likely default/shop", "will miss k3s upgrades")
	equal(t, "the writes", s.writes(), before)

	t.Log("Nor does it give up waiting where only one step at a time fits.")
	s.Kubectl("patch", "pod", "shop", "--subresource=resize", "-p", `{"spec":{"containers":[{"name":"app","resources":{"requests":{"cpu":"3780m"}}}]}}`)
	s.until("the pod to shrink", func() bool {
		return s.pods("default", "")[0].Status.ContainerStatuses[0].Resources.Requests.Cpu().String() == "3780m"
	})
	s.Stop()
	s.run(1, "withdraw", "--timeout", "5s").says("too full to revert all the addons at once", "To undo them by hand")
	s.Start()

	s.Kubectl("delete", "pod", "shop")
	_, commands, _ := strings.Cut(refused.stderr.String(), "run as root:\n")
	must(t, exec.Command("sh", "-ec", commands).Run())
	s.until("stock's requests", func() bool { return s.cpus() == stockCPU })
	equal(t, "the objects", s.objects(), objects)
}
