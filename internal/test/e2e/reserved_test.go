package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k3s-budget/k3s-budget/internal/test/testbed"
)

// linkDropIns makes the real kubelet's drop-in folder that of the server's k3s.
func (s *server) linkDropIns(node *testbed.Node) {
	s.t.Helper()
	etc := filepath.Join(s.Root, "var/lib/rancher/k3s/agent/etc")
	must(s.t, os.MkdirAll(etc, 0o700))
	must(s.t, os.Symlink(node.KubeletDropIns(), filepath.Join(etc, "kubelet.conf.d")))
}

func (s *server) allocatable() (millicores, bytes int64) {
	s.t.Helper()
	node, err := s.Client.CoreV1().Nodes().Get(s.t.Context(), s.Node, metav1.GetOptions{})
	must(s.t, err)
	return node.Status.Allocatable.Cpu().MilliValue(), node.Status.Allocatable.Memory().Value()
}

// containers names every container with its ID, which a restart or an eviction changes.
func (s *server) containers() string {
	return s.Kubectl("get", "pods", "-A", "-o", `jsonpath={range .items[*]}{.metadata.name} {.status.phase} {.status.containerStatuses[*].containerID}{"\n"}{end}`)
}

func TestAReservationWaitsForRoomAndKillsNoPod(t *testing.T) {
	testbed.Full(t)
	t.Parallel()
	s, node := newRealServer(t)
	s.linkDropIns(node)
	cpu, memory := s.allocatable()
	// With the addons' 200m, this leaves 800m: too little for 900m, until the budget frees 130m and 100m.
	s.install(workloadYAML("Deployment", "big", "", fmt.Sprintf("containers: [{name: app, image: 'test.invalid/app:1', resources: {requests: {cpu: %dm}}}]", cpu-1200)) +
		workloadYAML("Deployment", "web", "", oneContainer("200m")))
	s.Kubectl("wait", "--for=condition=Available", "--timeout=3m", "deployment", "--all")
	const reserved = "reserved: {kube: {cpu: 600m, memory: 1536Mi}, system: {cpu: 300m, memory: 1Gi}}\n"
	s.budget(reserved)
	s.run(1, "apply", "--allow-eviction").says("200m CPU too little", "default/big")
	s.budget(fmt.Sprintf("reserved: {kube: {memory: %d}}", memory-1<<20))
	s.until("the kubelet to report what the pods use", func() bool { return strings.Contains(s.run(1, "diff").text(), "would be the hard limit of them all") })
	s.budget(fmt.Sprintf("reserved: {kube: {memory: %d}}", memory))
	s.run(1, "apply").says("would leave nothing of node1")

	s.budget(reserved + "addons: {coredns: {requests: {cpu: 50m}}, metrics-server: {requests: {cpu: 10m}}}\nworkloads: {default/web: {requests: {cpu: 100m}}}")
	s.run(0, "relief", "on", "--to", "999m")
	s.run(1, "apply").says("relief is on")
	s.run(0, "relief", "off")
	s.run(0, "diff").says(fmt.Sprintf("CPU %dm -> %dm", cpu, cpu-900), "+kubeReserved:")
	applied := s.run(0, "apply").says("once you restart k3s").stderr.String()
	if strings.LastIndex(applied, "waiting for the") > strings.Index(applied, "reserved: wrote") {
		t.Fatal("the reservation did not come last")
	}
	equal(t, "a second apply's changed", s.changed("apply"), false)
	equal(t, "reserved in the cluster's record", strings.Contains(s.system("get", "configmap", "k3s-budget", "-o", "yaml"), "reserved"), false)
	s.run(2, "verify").says("restart needed")
	s.run(0, "status").says("restart needed").neverSays("would kill")

	more := filepath.Join(t.TempDir(), "more.yaml")
	must(t, os.WriteFile(more, []byte("workloads: {default/web: {requests: {cpu: 400m}}}"), 0o600))
	s.run(0, "diff", "-f", more).says("after this change, the reservation's kubelet config file is removed until it fits")
	s.Kubectl("scale", "deployment/web", "--replicas=3")
	s.until("status to see a full node", func() bool { return strings.Contains(s.run(0, "status").text(), "would kill pods") })
	s.Kubectl("scale", "deployment/web", "--replicas=1")
	s.until("the node to be at rest", func() bool {
		return len(s.pods("", "")) == 5 && strings.Count(s.containers(), "Running containerd") == 5
	})

	running := s.containers()
	node.RestartKubelet()
	s.awaitVerified()
	equal(t, "the containers", s.containers(), running)
	equal(t, "allocatable", fmt.Sprint(s.allocatable()), fmt.Sprint(cpu-900, memory-2560<<20))
	s.run(0, "status").neverSays("restart needed")

	dropIn := filepath.Join(node.KubeletDropIns(), "90-k3s-budget.conf")
	agent := s.agent()
	must(t, os.Remove(dropIn))
	agent.awaits("wrote")
	s.run(0, "revert", "reserved").says(fmt.Sprintf("CPU %dm -> %dm", cpu-900, cpu))
	node.RestartKubelet()
	equal(t, "allocatable", fmt.Sprint(s.allocatable()), fmt.Sprint(cpu, memory))
}
