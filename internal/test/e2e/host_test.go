package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// configure adds a drop-in to k3s's settings, until the part ends.
func (s *server) configure(text string) {
	s.t.Helper()
	dir := filepath.Join(s.Root, "etc/rancher/k3s/config.yaml.d")
	must(s.t, os.MkdirAll(dir, 0o755))
	must(s.t, os.WriteFile(filepath.Join(dir, "test.yaml"), []byte(text), 0o600))
	s.t.Cleanup(func() { must(s.t, os.RemoveAll(dir)) })
}

// switchKubeconfigs points the kubeconfigs that people edit at a mock of another cluster, and counts its requests.
func (s *server) switchKubeconfigs() *atomic.Int32 {
	s.t.Helper()
	var requests atomic.Int32
	other, err := os.ReadFile(inFrontOf(s.t, s.Cluster, func(http.Handler) http.Handler {
		return http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.Add(1) })
	}))
	must(s.t, err)
	s.configure("write-kubeconfig: /mine.yaml\n")
	for _, path := range []string{"mine.yaml", "etc/rancher/k3s/k3s.yaml"} {
		must(s.t, os.WriteFile(filepath.Join(s.Root, path), other, 0o600))
	}
	return &requests
}

func TestTheHostAsK3sHasIt(t *testing.T) {
	s := newServer(t)
	s.budget(cpuBudget(metrics, "10m"))

	s.part("a link that leads nowhere is named before any write", func(s *server) {
		must(s.t, os.Symlink("absent", s.path("old.txt")))
		s.run(1, "apply").says("has a broken link", s.path("old.txt"))
		must(s.t, os.Remove(s.path("old.txt")))
		equal(s.t, "the copy", s.read(metricsCopy), "")
		equal(s.t, "the record", s.system("get", "configmap", "k3s-budget", "--ignore-not-found"), "")
	})

	s.part("kubeconfigs that people edit are not used", func(s *server) {
		requests := s.switchKubeconfigs()
		s.run(0, "apply")
		equal(s.t, "the request", s.cpu(metrics), "10m")
		equal(s.t, "requests to the other cluster", requests.Load(), 0)
	})

	s.part("an etcd-only server names the one to use", func(s *server) {
		s.configure("disable-apiserver: true\nnode-name: etcd1\n")
		before := s.writes()
		for _, command := range []string{"apply", "revert", "verify"} {
			s.run(1, command).says("disable-apiserver", "control-plane role: node1")
		}
		equal(s.t, "what is written", s.writes(), before)
	})

	s.part("a request that k3s's cache missed is repeated", func(s *server) {
		const addon = "metrics-server-deployment"
		// Another server, whose clock is ahead, has failed to apply its own file.
		_, err := s.Client.CoreV1().Events("kube-system").Create(s.t.Context(), &corev1.Event{
			ObjectMeta:     metav1.ObjectMeta{Name: "ahead"},
			InvolvedObject: corev1.ObjectReference{Namespace: "kube-system", UID: types.UID(s.system("get", "addon", addon, "-o=jsonpath={.metadata.uid}"))},
			Type:           corev1.EventTypeWarning, Reason: "ApplyManifestFailed", Message: `Applying manifest at "` + s.path(metricsCopy) + `" failed: no`,
			Source: corev1.EventSource{Host: "node2"}, LastTimestamp: metav1.NewTime(time.Now().Add(time.Hour)),
		}, metav1.CreateOptions{})
		must(s.t, err)
		s.AwaitPolls(1)
		resume := s.PauseCache()
		defer resume()
		s.setCPU(metrics, "70m")
		apply := s.start("apply")
		apply.awaits("asked k3s to apply")
		s.AwaitPolls(1)
		equal(s.t, "the request while the cache lags", s.cpu(metrics), "70m")
		resume()
		apply.exits(0)
		equal(s.t, "the request", s.cpu(metrics), "10m")
	})

	s.part("the agent holds the budget with no inotify instance", func(s *server) {
		// The limit is that of the new user namespace alone.
		agent := startProgram(s.t, "unshare", "--user", "--map-root-user", "sh", "-ec",
			`echo 0 >/proc/sys/user/max_inotify_instances; exec "$@"`, "sh", binary(), "--root", s.Root, "agent")
		agent.awaits("max_user_instances")
		want := s.read(metricsCopy)
		must(s.t, os.Remove(s.path(metricsCopy)))
		s.until("the copy to be written again", func() bool { return s.read(metricsCopy) == want })
		agent.stop()
	})

	s.part("the agent does not use kubeconfigs that people edit", func(s *server) {
		requests := s.switchKubeconfigs()
		agent := s.agent()
		s.awaitVerified()
		s.setCPU(metrics, "77m")
		s.awaitCPU(metrics, "10m")
		agent.stop()
		equal(s.t, "requests to the other cluster", requests.Load(), 0)
	})
}
