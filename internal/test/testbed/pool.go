package testbed

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// pool holds the control planes that no test is using. It never has more of
// one datastore than ran at once, so -parallel bounds it.
type pool struct {
	mu   sync.Mutex
	open bool // a closed pool keeps nothing
	idle []*controlPlane
}

var planes pool

// SharePlanes makes NewCluster reuse control planes, since emptying one takes a
// fraction of the CPU of a boot. Call it in TestMain, and stop after the tests.
func SharePlanes() (stop func()) {
	planes.mu.Lock()
	defer planes.mu.Unlock()
	planes.open = true
	return planes.close
}

func (p *pool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, plane := range p.idle {
		if err := plane.destroy(); err != nil {
			log.Printf("remove a control plane: %v", err)
		}
	}
	p.open, p.idle = false, nil
}

// take returns an idle plane, or nil, and whether the pool will want one back.
func (p *pool) take(store datastore) (plane *controlPlane, open bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.IndexFunc(p.idle, func(idle *controlPlane) bool { return idle.datastore == store }); i >= 0 {
		plane = p.idle[i]
		p.idle = slices.Delete(p.idle, i, i+1)
	}
	return plane, p.open
}

// lease gives t an idle plane or a new one, until t and its other cleanups end.
func (p *pool) lease(t testing.TB, store datastore, apiFlags []string) *Cluster {
	t.Helper()
	plane, open := p.take(store)
	fresh := plane == nil
	if fresh {
		plane = &controlPlane{datastore: store, apiFlags: apiFlags}
	}
	plane.t = t
	t.Cleanup(func() { p.release(plane) })
	if fresh {
		plane.boot()
	}
	c := attach(t, plane.path(stableKubeconfigFile))
	c.plane, c.Kubeconfig = plane, plane.path(adminKubeconfigFile)
	if fresh {
		plane.await("the objects that Kubernetes makes for itself", c.hasBuiltInObjects)
	}
	if fresh && open {
		plane.await("a list of every object", func(ctx context.Context) (err error) {
			plane.pristine, err = newSweeper(t, c.Config).list(ctx)
			return err
		})
	}
	return c
}

// release keeps a plane only if it is as good as new. Any other costs the next test a boot.
func (p *pool) release(plane *controlPlane) {
	t := plane.t
	if plane.pristine != nil && !t.Failed() {
		err := plane.reset()
		if err == nil {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.idle = append(p.idle, plane)
			return
		}
		t.Logf("this control plane will not be reused: %v", err)
	}
	failOn(t, "remove the control plane", plane.destroy())
}

// hasBuiltInObjects looks for those that appear after the API says it is ready.
func (c *Cluster) hasBuiltInObjects(ctx context.Context) error {
	core, get := c.Client.CoreV1(), metav1.GetOptions{}
	_, service := core.Services(metav1.NamespaceDefault).Get(ctx, "kubernetes", get)
	errs := []error{service}
	for _, name := range []string{"extension-apiserver-authentication", "kube-apiserver-legacy-service-account-token-tracking"} {
		_, err := core.ConfigMaps(metav1.NamespaceSystem).Get(ctx, name, get)
		errs = append(errs, err)
	}
	for _, namespace := range []string{metav1.NamespaceDefault, metav1.NamespaceSystem, metav1.NamespacePublic, "kube-node-lease"} {
		if _, err := core.ServiceAccounts(namespace).Get(ctx, "default", get); err != nil {
			errs = append(errs, fmt.Errorf("in %s: %w", namespace, err))
		}
	}
	return errors.Join(errs...)
}
