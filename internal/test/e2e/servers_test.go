package e2e

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k3s-budget/k3s-budget/internal/test/testbed"
)

// trio is three servers, of which bare runs no agent.
type trio struct {
	first, second, bare *server
	agents              []*process

	mutex sync.Mutex
	// history is each state that metrics-server has been in, as "old 10m" or "new 100m".
	history []string
}

func newTrio(t *testing.T) *trio {
	t.Parallel()
	first := join(t, testbed.NewEtcdCluster(t), "node1", testbed.SampleStock(t))
	stock := testbed.SampleStock(t)
	c := &trio{first: first, second: join(t, first.Cluster, "node2", stock), bare: join(t, first.Cluster, "node3", stock)}
	for _, s := range []*server{c.first, c.second, c.bare} {
		// Long enough for an agent's work to fit between two polls, as it does under k3s.
		s.Poll = 3 * time.Second
		s.Restart()
	}
	c.agents = []*process{c.first.agent(), c.second.agent()}

	ctx, cancel := context.WithCancel(t.Context())
	events, err := first.Client.AppsV1().Deployments("kube-system").Watch(ctx, fromCache("metadata.name="+metrics))
	must(t, err)
	var watching sync.WaitGroup
	watching.Go(func() {
		for event := range events.ResultChan() {
			if d, ok := event.Object.(*appsv1.Deployment); ok {
				c.mutex.Lock()
				c.history = slices.Compact(append(c.history, ageAndCPU(d)))
				c.mutex.Unlock()
			}
		}
	})
	t.Cleanup(func() {
		cancel()
		watching.Wait()
	})
	return c
}

func ageAndCPU(d *appsv1.Deployment) string {
	container, age := d.Spec.Template.Spec.Containers[0], "old "
	if strings.HasSuffix(container.Image, "-up") {
		age = "new "
	}
	return age + container.Resources.Requests.Cpu().String()
}

// step does something, and checks that after three polls of s every addon has the
// new image and these requests. It then checks that nothing moves, and that
// metrics-server got there through no more than the given states, in order.
func (c *trio) step(s *server, do func(), cpus string, through ...string) {
	t := s.t
	t.Helper()
	c.mutex.Lock()
	c.history = []string{ageAndCPU(s.deployment(metrics))}
	c.mutex.Unlock()
	do()
	s.AwaitPolls(3)
	for _, name := range []string{coredns, metrics, localPath} {
		equal(t, "the age of "+name, strings.Fields(ageAndCPU(s.deployment(name)))[0], "new")
	}
	equal(t, "CPU", s.cpus(), cpus)
	generations := func() (sum int64) {
		for _, name := range []string{coredns, metrics, localPath} {
			sum += s.deployment(name).Generation
		}
		return sum
	}
	before := generations()
	s.AwaitPolls(2)
	equal(t, "the generations once settled", generations(), before)

	c.mutex.Lock()
	defer c.mutex.Unlock()
	left := through
	for _, state := range c.history[1:] {
		at := slices.Index(left, state)
		if at < 0 {
			t.Fatalf("metrics-server went through %q, and may only go through %q", c.history, through)
		}
		left = left[at+1:]
	}
}

func (c *trio) awaitFiles(like *server) {
	like.t.Helper()
	ours := func(s *server) (text string) {
		for _, name := range []string{coredns, metrics, localPath} {
			text += s.read(addonNamed(name).CopyPath()) + s.read(addonNamed(name).MarkerPath())
		}
		return text
	}
	like.until("both agents to have the same files", func() bool { return ours(c.first) == ours(like) && ours(c.second) == ours(like) })
	// Two servers that apply a file at once can collide, and the loser applies it at its next poll.
	c.second.AwaitPolls(2)
	like.until("both to have made a clean pass", func() bool { return len(c.first.Errors())+len(c.second.Errors()) == 0 })
}

func (c *trio) loggedNoError() {
	for _, agent := range c.agents {
		agent.neverSays("level=ERROR").neverSays("keeps undoing")
	}
}

func TestRollingUpgradeThatEndsOnTheServerWithNoAgent(t *testing.T) {
	testbed.Full(t)
	c := newTrio(t)
	next := testbed.SampleStock(t).Upgraded(t)
	c.second.run(0, "apply")
	c.awaitFiles(c.second)
	c.first.run(0, "verify")

	c.step(c.first, func() { c.first.Upgrade(next) }, budgetedCPU, "new 10m")
	// The older server sees its budget carried, and leaves it to the newer one.
	c.second.awaitVerified()
	equal(t, "changed by an apply on the older server", c.second.changed("apply"), false)
	c.second.run(1, "revert").says("server node1 runs a newer k3s")
	c.step(c.bare, c.bare.Restart, budgetedCPU, "old 100m", "new 10m")
	c.step(c.second, c.second.Restart, budgetedCPU, "old 10m", "new 10m")
	c.step(c.second, func() { c.second.Upgrade(next) }, budgetedCPU, "old 10m", "new 10m")
	c.step(c.bare, func() { c.bare.Upgrade(next) }, budgetedCPU, "new 100m", "new 10m")
	c.awaitFiles(c.first)

	c.first.run(0, "revert")
	c.awaitFiles(c.bare)
	c.step(c.first, func() { c.second.Restart(); c.bare.Restart(); c.first.Restart() }, stockCPU)
	c.loggedNoError()
}

func TestRollingUpgradeThatStartsOnTheServerWithNoAgent(t *testing.T) {
	testbed.Full(t)
	c := newTrio(t)
	next := testbed.SampleStock(t).Upgraded(t)
	c.first.run(0, "apply")
	c.awaitFiles(c.first)

	// Winning the budget back would be a downgrade.
	c.step(c.bare, func() { c.bare.Upgrade(next) }, stockCPU, "new 100m")
	c.first.run(2, "verify").says("server node3 runs a newer k3s")
	c.agents[1].says("server node3 runs a newer k3s")
	c.step(c.first, func() { c.first.Upgrade(next) }, budgetedCPU, "old 10m", "new 10m")

	// A revert in mid-upgrade must not bring the older server's stock into force.
	c.step(c.second, func() { c.first.run(0, "revert") }, stockCPU, "new 100m")
	c.step(c.second, func() { c.second.Upgrade(next) }, stockCPU, "old 100m", "new 100m")
	c.awaitFiles(c.bare)
	c.loggedNoError()
}

func TestAServerWithNoNodeIsNotTakenForOneThatHasLeft(t *testing.T) {
	testbed.Full(t)
	first := newServer(t)
	first.budget(cpuBudget(metrics, "10m"))
	first.run(0, "apply")
	join(t, first.Cluster, "node2", testbed.SampleStock(t).Upgraded(t))
	first.Kubectl("label", "node", "node2", "node-role.kubernetes.io/control-plane-")
	// The test bed has one API server, so a Lease stands in for node2's.
	leases := first.Client.CoordinationV1().Leases("kube-system")
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: "node2", Labels: map[string]string{"apiserver.kubernetes.io/identity": "kube-apiserver"}}}
	_, err := leases.Create(t.Context(), lease, metav1.CreateOptions{})
	must(t, err)
	leave := func() error { return leases.Delete(context.Background(), lease.Name, metav1.DeleteOptions{}) }
	// The reset between tests keeps such Leases.
	t.Cleanup(func() { _ = leave() })
	agent := first.agent()
	agent.awaits("server node2 (k3s version unknown")
	first.AwaitPolls(2)
	equal(t, "metrics-server", ageAndCPU(first.deployment(metrics)), "new 100m")
	agent.stop()

	must(t, leave())
	first.run(2, "verify").says("server node2 (no longer in the cluster)")
}

func TestServersAgreeThroughAbsencesAndFights(t *testing.T) {
	testbed.Full(t)
	c := newTrio(t)
	for _, s := range []*server{c.first, c.second} {
		s.budget(cpuBudget(metrics, "10m"))
	}
	c.first.run(0, "apply")
	c.awaitFiles(c.first)

	for _, agent := range c.agents {
		agent.stop()
	}
	c.bare.Restart()
	c.first.run(2, "verify").says("server node3 (", "has applied its own")
	c.agents = []*process{c.first.agent(), c.second.agent()}
	c.first.awaitVerified()

	// Both agents need k3s's word on a new stock at the same moment.
	for _, s := range []*server{c.first, c.second} {
		s.write(metricsStock, strings.Replace(s.read(metricsStock), "metrics-server:1", "metrics-server:2", 1))
	}
	c.first.until("the new stock to be live", func() bool { return c.first.image(metrics) == "test.invalid/metrics-server:2" })
	c.awaitFiles(c.first)
	c.first.AwaitPolls(2)
	equal(t, "the image once both have followed", c.first.image(metrics), "test.invalid/metrics-server:2")
	if asked := strings.Count(c.agents[0].text()+c.agents[1].text(), "confirms that"); asked > 5 {
		t.Fatalf("the agents asked %d times", asked)
	}

	// A server that missed a revert follows it, and does not bring its budget back for good.
	c.agents[1].stop()
	c.first.run(0, "revert")
	c.second.Restart()
	c.agents[1] = c.second.agent()
	c.awaitFiles(c.bare)
	c.second.awaitCPU(metrics, "100m")
	c.loggedNoError()

	// An apply needs no restart when an older server was the last to write.
	c.agents[1].stop()
	c.first.Poll = 100 * time.Millisecond
	c.first.Upgrade(testbed.SampleStock(t).Upgraded(t))
	c.bare.Restart()
	c.first.run(0, "apply")
	equal(t, "metrics-server", ageAndCPU(c.first.deployment(metrics)), "new 10m")

	agent, rounds := c.agents[0], 0
	for fought := func() bool { return strings.Contains(agent.text(), "keeps undoing the budget") }; !fought(); rounds++ {
		if rounds > 6 {
			t.Fatal("the agent does not back off")
		}
		c.first.setCPU(metrics, "77m")
		c.first.until("a repair or a report", func() bool { return c.first.cpu(metrics) == "10m" || fought() })
	}
	c.first.AwaitPolls(10)
	equal(t, "CPU while the agent backs off", c.first.cpu(metrics), "77m")
	c.first.run(2, "verify").says("requests.cpu is 77m, not 10m")
}
