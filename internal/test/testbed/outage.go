package testbed

import (
	"sync"
	"syscall"
)

// StopAPI kills the API server and its controllers. The datastore keeps the data.
func (c *Cluster) StopAPI() {
	c.t.Helper()
	c.ownPlane().stop()
}

// StartAPI brings the API back on the same port, and returns once it is ready.
func (c *Cluster) StartAPI() {
	c.t.Helper()
	c.ownPlane().start()
}

// FreezeAPI leaves the API accepting connections and answering nothing.
func (c *Cluster) FreezeAPI() (thaw func()) {
	c.t.Helper()
	api := c.ownPlane().api
	if api == nil {
		c.t.Fatal("cannot freeze an API that is stopped")
		return nil
	}
	failOn(c.t, "freeze the API", api.cmd.Process.Signal(syscall.SIGSTOP))
	// The signal fails only if the API has been stopped meanwhile.
	thaw = sync.OnceFunc(func() { _ = api.cmd.Process.Signal(syscall.SIGCONT) })
	c.t.Cleanup(thaw)
	return thaw
}

// RotateCertificates restarts the API under a new CA, and rewrites Kubeconfig
// and every server's k3s.yaml. What those files held before no longer works.
func (c *Cluster) RotateCertificates() {
	c.t.Helper()
	plane := c.ownPlane()
	plane.stop()
	plane.writeAdminCredentials()
	plane.start()

	c.mu.Lock()
	defer c.mu.Unlock()
	for _, server := range c.servers {
		server.writeKubeconfig()
	}
}

func (c *Cluster) ownPlane() *controlPlane {
	c.t.Helper()
	if c.plane == nil {
		c.t.Fatal("this needs a cluster from NewCluster")
	}
	return c.plane
}
