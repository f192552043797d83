package agent

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/k3s-budget/k3s-budget/internal/kube"
)

// objectWatch keeps one watch open for each object that matters.
type objectWatch struct {
	kick    func()
	mutex   sync.Mutex
	open    map[kube.Ref]context.CancelFunc
	running sync.WaitGroup
}

// follow opens the watches that are missing and closes those no longer wanted.
// A new watch kicks once for what exists, which covers the time before it.
func (w *objectWatch) follow(ctx context.Context, api *kube.Client, refs []kube.Ref) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.open == nil {
		w.open = map[kube.Ref]context.CancelFunc{}
	}
	for ref, stop := range w.open {
		if !slices.Contains(refs, ref) {
			stop()
		}
	}
	for _, ref := range refs {
		if w.open[ref] == nil {
			ctx, stop := context.WithCancel(ctx)
			w.open[ref] = stop
			w.running.Go(func() { w.watch(ctx, api, ref) })
		}
	}
}

// watch ends with a kick, and the pass that follows opens it again, with the
// certificates of that moment.
func (w *objectWatch) watch(ctx context.Context, api *kube.Client, ref kube.Ref) {
	// A watch that fails at once must not spin.
	soonest := time.After(maxRetry)
	began := time.Now()
	// The pass reports a cluster that is away.
	_ = api.Watch(ctx, ref, w.kick)
	if time.Since(began) < busy {
		select {
		case <-soonest:
		case <-ctx.Done():
		}
	}
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.open[ref]()
	delete(w.open, ref)
	w.kick()
}

func (w *objectWatch) close() { w.running.Wait() }
