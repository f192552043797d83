package standin

import (
	"context"
	"sync"
	"time"

	k3sv1 "github.com/k3s-io/api/k3s.cattle.io/v1"
	k3sclient "github.com/k3s-io/api/pkg/generated/clientset/versioned/typed/k3s.cattle.io/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// addonCache follows the Addons by a watch, and so lags behind the API as k3s's
// cache does. An informer would back off for up to 30 s after an outage, which
// k3s's never meets, as it restarts with its API server.
type addonCache struct {
	client k3sclient.AddonInterface
	paused func() bool

	mutex  sync.Mutex
	addons map[string]*k3sv1.Addon
	// err is why the last list failed.
	err error
}

const cacheRetry = 20 * time.Millisecond

// start returns after the first list.
func (c *addonCache) start(ctx context.Context) {
	version := c.list(ctx)
	go func() {
		for ctx.Err() == nil {
			c.watch(ctx, version)
			time.Sleep(5 * cacheRetry)
			version = c.list(ctx)
		}
	}()
}

func (c *addonCache) list(ctx context.Context) (version string) {
	list, err := c.client.List(ctx, metav1.ListOptions{})
	c.update(ctx, func() {
		if c.err = err; err == nil {
			c.addons, version = map[string]*k3sv1.Addon{}, list.ResourceVersion
			for _, addon := range list.Items {
				c.addons[addon.Name] = &addon
			}
		}
	})
	return version
}

func (c *addonCache) watch(ctx context.Context, version string) {
	if version == "" {
		return
	}
	events, err := c.client.Watch(ctx, metav1.ListOptions{ResourceVersion: version})
	if err != nil {
		return
	}
	defer events.Stop()
	for event := range events.ResultChan() {
		addon, ok := event.Object.(*k3sv1.Addon)
		if !ok {
			return
		}
		c.update(ctx, func() {
			if c.addons[addon.Name] = addon; event.Type == watch.Deleted {
				delete(c.addons, addon.Name)
			}
		})
	}
}

func (c *addonCache) update(ctx context.Context, change func()) {
	for c.paused != nil && c.paused() && ctx.Err() == nil {
		time.Sleep(cacheRetry)
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	change()
}

// get returns nil for an Addon that the cache does not have.
func (c *addonCache) get(name string) (*k3sv1.Addon, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.addons[name].DeepCopy(), c.err
}
