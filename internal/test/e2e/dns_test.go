package e2e

import (
	"fmt"
	"testing"

	"github.com/k3s-budget/k3s-budget/internal/test/testbed"
)

// newRealServer boots a server whose pods really run.
func newRealServer(t testing.TB) (*server, *testbed.Node) {
	t.Helper()
	node := testbed.NewNode(t)
	s := join(t, node.Cluster, "node1", testbed.SampleStock(t))
	node.AwaitDNS()
	return s, node
}

func TestRealCoreDNSHasAReadyPodThroughoutApplyAndRevert(t *testing.T) {
	testbed.Full(t)
	t.Parallel()
	s, node := newRealServer(t)
	s.agent()
	s.guardDNS()
	s.run(0, "apply")
	s.run(0, "verify")
	node.AwaitDNS()
	s.run(0, "revert")
	node.AwaitDNS()
	equal(t, "CPU", s.cpus(), stockCPU)
	equal(t, "revisions", s.revisions(), "3 3 3")
}

func TestCorefileThatCoreDNSCannotStartWithIsRolledBack(t *testing.T) {
	testbed.Full(t)
	t.Parallel()
	s, node := newRealServer(t)
	s.guardDNS()
	s.run(0, "apply", coredns)
	corefile := func() string { return s.system("get", "configmap", coredns, "-o=jsonpath={.data.Corefile}") }
	stock := corefile()
	s.budget("addons: {coredns: {requests: {cpu: 50m}, patches: [{target: {kind: ConfigMap}, patch: {data: {Corefile: \".:53 {\\n  forwrad . 127.0.0.1\\n}\"}}}]}}")
	s.run(1, "apply", "--timeout", "15s").says("the previous state is restored")
	equal(t, "the Corefile", corefile(), stock)
	node.AwaitDNS()
}

// BenchmarkDNSAnswersLost counts the answers lost per rollout, at 50 queries a second.
func BenchmarkDNSAnswersLost(b *testing.B) {
	const rounds = 3
	s, node := newRealServer(b)
	for _, rollout := range []string{"stock", "surge"} {
		total, worst := 0, 0
		s.budget(fmt.Sprintf("addons: {coredns: {requests: {cpu: 50m}, rollout: %s}}", rollout))
		for range rounds {
			for _, command := range []string{"apply", "revert"} {
				stop := node.QueryDNS(50)
				s.run(0, command)
				s.until("the old pod to be gone", func() bool { return len(s.pods("kube-system", "k8s-app=kube-dns")) == 1 })
				node.AwaitDNS()
				_, lost := stop()
				total, worst = total+lost, max(worst, lost)
			}
		}
		b.ReportMetric(float64(total)/(2*rounds), rollout+"-mean-lost")
		b.ReportMetric(float64(worst), rollout+"-most-lost")
	}
}
