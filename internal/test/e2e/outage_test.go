package e2e

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/k3s-budget/k3s-budget/internal/test/testbed"
)

func TestCommandAndAgentOutlastAnAbsentAPI(t *testing.T) {
	testbed.Full(t)
	s := newServer(t)
	s.budget(cpuBudget(metrics, "10m"))
	s.run(0, "apply")
	uids := s.uids()
	agent := s.agent()
	for _, outage := range []struct {
		cpu    string
		during func(command *process)
	}{
		{"20m", func(command *process) {
			s.StopAPI()
			command.awaits("waiting for the cluster to answer")
			tree := s.tree()
			s.run(1, "revert").says("not answering", "--offline")
			equal(t, "the tree with the API down", s.tree(), tree)
			s.StartAPI()
		}},
		{"30m", func(command *process) {
			thaw := s.FreezeAPI()
			s.run(1, "revert").says("not answering", "--offline")
			command.awaits("waiting for the cluster to answer")
			thaw()
		}},
		{"40m", func(*process) { s.RotateCertificates() }},
	} {
		// With k3s's deploy loop stopped, the command is sure to be in mid-wait.
		s.Stop()
		s.budget(cpuBudget(metrics, outage.cpu))
		command := s.start("apply")
		command.awaits("waiting for k3s to apply")
		outage.during(command)
		s.Start()
		command.exits(0)
		equal(t, "CPU", s.cpu(metrics), outage.cpu)
		s.setCPU(metrics, "77m")
		s.awaitCPU(metrics, outage.cpu)
		s.awaitVerified()
	}
	equal(t, "objects", s.uids(), uids)
	agent.says("the cluster is answering").neverSays("level=ERROR").stop()
}

func TestAnAPIThatIsHalfStartedIsStillTheSameOutage(t *testing.T) {
	s := newServer(t)
	s.run(0, "apply", metrics)
	var started atomic.Bool
	var refused atomic.Int32
	// A starting API serves its own kinds a moment before it serves k3s's.
	kubeconfig := inFrontOf(t, s.Cluster, func(api http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if started.Load() || !strings.Contains(r.URL.Path, ".cattle.io/") && r.URL.Path != "/readyz" {
				api.ServeHTTP(w, r)
				return
			}
			refused.Add(1)
			w.WriteHeader(http.StatusServiceUnavailable)
		})
	})
	agent := s.agent("--kubeconfig", kubeconfig)
	s.until("the agent to try again and again", func() bool { return refused.Load() >= 3 })
	agent.neverSays("is answering")
	started.Store(true)
	agent.awaits("the cluster is answering")
	equal(t, "lines about the outage", strings.Count(agent.text(), "the cluster is not answering"), 1)
	agent.neverSays("level=ERROR").stop()
}

func TestTwoCommandsAndTheAgentAtOnceAgree(t *testing.T) {
	testbed.Full(t)
	s := newServer(t)
	s.budget("addons: {metrics-server: {requests: {cpu: 10m}}, local-path: {requests: {cpu: 10m}}}")
	stock, uids := s.tree(), s.uids()
	agent := s.agent()
	together := func(a, b string) (*process, *process) {
		first, second := s.start(strings.Fields(a)...), s.start(strings.Fields(b)...)
		<-first.done
		<-second.done
		return first, second
	}
	for _, round := range [][3]string{
		{"apply", "apply", "100m 10m 10m"},
		{"revert", "revert", stockCPU},
		{"apply " + metrics, "apply " + localPath, "100m 10m 10m"},
		{"revert " + metrics, "revert " + localPath, stockCPU},
	} {
		first, second := together(round[0], round[1])
		first.exits(0)
		second.exits(0)
		equal(t, "CPU after "+round[0], s.cpus(), round[2])
	}
	equal(t, "revisions", s.revisions(), "1 5 5")
	equal(t, "the tree", s.tree(), stock)

	// Of two commands that disagree the later wins, and the other says so.
	for range 3 {
		s.Stop()
		apply := s.start("apply", metrics)
		apply.awaits("waiting for k3s to apply")
		revert := s.start("revert", metrics)
		apply.exits(1).says("another command has changed it meanwhile")
		s.Start()
		revert.exits(0)
		equal(t, "CPU", s.cpus(), stockCPU)
		equal(t, "the tree", s.tree(), stock)
	}
	equal(t, "objects", s.uids(), uids)
	agent.neverSays("level=ERROR").neverSays("skipped")
}
