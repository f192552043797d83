package testbed

import (
	"context"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k3s-budget/k3s-budget/internal/test/testbed/standin"
)

// Server is a stand-in for one k3s server, with a host tree of its own.
type Server struct {
	Root      string        // what the product takes as --root
	Manifests string        // server/manifests, under Root
	Node      string        // the node's name
	Poll      time.Duration // the pause between passes, read at Start

	cluster  *Cluster
	stock    Stock
	disabled []string
	halt     func() // nil while stopped

	cachePaused atomic.Bool

	mu     sync.Mutex
	passes []time.Time // when each finished pass began
	errors []string
}

// NewServer starts a server on node, which it adds unless it exists, and
// returns once the stock addons are deployed and rolled out.
func (c *Cluster) NewServer(node string, stock Stock) *Server {
	c.t.Helper()
	_, err := c.Client.CoreV1().Nodes().Get(c.t.Context(), node, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		c.AddNode(node, "4", "8Gi")
	} else {
		failOn(c.t, "look for node "+node, err)
	}
	root := c.t.TempDir()
	s := &Server{
		Root: root, Manifests: filepath.Join(root, hostDataDir, "server/manifests"),
		Node: node, Poll: 200 * time.Millisecond,
		cluster: c, stock: stock,
	}
	c.mu.Lock()
	c.servers = append(c.servers, s)
	c.mu.Unlock()
	c.t.Cleanup(s.Stop)

	s.writeHostFile("etc/hostname", []byte(node+"\n"))
	s.writeConfig()
	s.Start()
	if !holdsInTime(func() bool { return len(s.Errors()) == 0 }) {
		c.t.Fatalf("%s never had a clean pass: %q", node, s.Errors())
	}
	if !holdsInTime(c.addonsRolledOut) {
		c.t.Fatalf("the addons did not roll out:\n%s", c.Kubectl("get", "deployments,pods,events", "--all-namespaces"))
	}
	return s
}

func (c *Cluster) addonsRolledOut() bool {
	list, err := c.Client.AppsV1().Deployments("").List(c.t.Context(), metav1.ListOptions{LabelSelector: "objectset.rio.cattle.io/hash"})
	return err == nil && !slices.ContainsFunc(list.Items, func(d appsv1.Deployment) bool {
		want, got := *d.Spec.Replicas, d.Status
		return got.ObservedGeneration != d.Generation || got.Replicas != want || got.UpdatedReplicas != want || got.AvailableReplicas != want
	})
}

// Start stages the stock and starts the deploy loop. It returns after the first
// pass, clean or not. The API must be up.
func (s *Server) Start() {
	t := s.cluster.t
	t.Helper()
	if s.halt != nil {
		t.Fatalf("%s is running already", s.Node)
	}
	s.writeKubeconfig()
	s.registerNode()
	config := s.standinConfig()
	failOn(t, "stage", standin.Stage(config))

	since := time.Now()
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := standin.Run(ctx, config); err != nil {
			t.Errorf("run %s: %v", s.Node, err)
		}
	})
	s.halt = func() {
		cancel()
		running.Wait()
	}
	s.awaitPasses(1, since)
}

// Stop ends the deploy loop, in mid-pass if need be. The API stays up.
func (s *Server) Stop() {
	if s.halt != nil {
		s.halt()
		s.halt = nil
	}
}

// Restart stops the server if it is running, and starts it.
func (s *Server) Restart() {
	s.cluster.t.Helper()
	s.Stop()
	s.Start()
}

// Upgrade restarts the server with another stock.
func (s *Server) Upgrade(stock Stock) {
	s.cluster.t.Helper()
	s.stock = stock
	s.Restart()
}

// DieWhileStaging is an upgrade that ends after that many bytes of file. The
// server stays stopped; a later Start stages the new stock in full.
func (s *Server) DieWhileStaging(stock Stock, file string, bytes int) {
	s.cluster.t.Helper()
	s.Stop()
	s.stock = stock
	failOn(s.cluster.t, "stage", standin.StageUntil(s.standinConfig(), file, bytes))
}

// Disable rewrites config.yaml to disable exactly these names, and restarts.
func (s *Server) Disable(names ...string) {
	s.cluster.t.Helper()
	s.disabled = slices.Clone(names)
	s.writeConfig()
	s.Restart()
}

// PauseCache keeps the deploy loop from seeing any change to an Addon, until resume is called.
func (s *Server) PauseCache() (resume func()) {
	s.cachePaused.Store(true)
	return func() { s.cachePaused.Store(false) }
}

// AwaitPolls waits for n passes that both begin and end after the call.
func (s *Server) AwaitPolls(n int) {
	s.cluster.t.Helper()
	if s.halt == nil {
		s.cluster.t.Fatalf("%s is stopped, so it will not poll", s.Node)
	}
	s.awaitPasses(n, time.Now())
}

// Errors returns the errors of the last pass.
func (s *Server) Errors() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.errors)
}

func (s *Server) awaitPasses(n int, since time.Time) {
	s.cluster.t.Helper()
	Eventually(s.cluster.t, s.Node+" to poll", func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		earlier, _ := slices.BinarySearchFunc(s.passes, since, time.Time.Compare)
		return len(s.passes)-earlier >= n
	})
}

func (s *Server) recordPass(began time.Time, errs []error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.passes, s.errors = append(s.passes, began), nil
	for _, err := range errs {
		s.errors = append(s.errors, err.Error())
	}
}
