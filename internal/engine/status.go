package engine

import (
	"context"
	"errors"
	"sync"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/k3s-budget/k3s-budget/internal/fit"
	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/host/state"
	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
	"github.com/k3s-budget/k3s-budget/internal/plan"
)

// Agent reports whether this server's agent is running, and its mode.
func (e *Engine) Agent() (mode string, running bool) {
	if e.Host == nil {
		return "", false
	}
	return e.StateDir.Agent()
}

// Status says how the nodes and the budget's entries stand.
func (e *Engine) Status(ctx context.Context, request Request) (*plan.Status, error) {
	request.skipEditCheck = true
	var now *fit.Cluster
	var p *plan.Plan
	group, together := errgroup.WithContext(ctx)
	if e.API != nil {
		group.Go(func() (err error) { now, err = fit.Read(together, e.API); return err })
	}
	group.Go(func() (err error) {
		if p, err = e.Observe(together, request); err == nil {
			err = e.admitAll(together, p, false)
		}
		return err
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	pods, down := workload.ByOwner{}, map[string]bool{}
	if now != nil {
		down = workload.DownNodes(now.Nodes)
		for _, pod := range now.Pods {
			pods.Add(pod.Pod)
		}
	}
	status, err := e.judge(ctx, p, false, func(_ context.Context, c *plan.Change, seen *Observation) ([]*corev1.Pod, error) {
		seen.Rollout = c.Live.Rollout(pods[c.Live.Address()], down, c.Wanted)
		return pods[c.Live.Address()], nil
	})
	if err != nil || now == nil {
		return status, err
	}
	_, err = forecast(ctx, p, now)
	return status, err
}

// Verify checks that the files, the workloads and their running pods carry the budget.
func (e *Engine) Verify(ctx context.Context, request Request) (*plan.Status, error) {
	if err := e.needCluster(); err != nil {
		return nil, err
	}
	request.skipEditCheck = true
	p, err := e.Observe(ctx, request)
	if err != nil {
		return nil, err
	}
	return e.judge(ctx, p, true, e.readPods)
}

// judge asks the state machine how each entry of a plan stands.
func (e *Engine) judge(ctx context.Context, p *plan.Plan, explain bool, readPods func(context.Context, *plan.Change, *Observation) ([]*corev1.Pod, error)) (*plan.Status, error) {
	snap, err := e.Store.Last(ctx)
	if err != nil {
		return nil, err
	}
	status := &plan.Status{Plan: p, Agent: "unknown", Entries: map[string]plan.EntryStatus{}}
	if mode, running := e.Agent(); running {
		status.Agent = mode
	} else if e.Host != nil {
		status.Agent = "stopped"
	}
	if snap.Relief.Lasts() {
		status.ReliefUntil = snap.Relief.Until
	}
	var mutex sync.Mutex
	return status, each(ctx, p.Changes, func(ctx context.Context, c *plan.Change) error {
		item := snap.Item(c.Goal.Name)
		seen := e.observe(Reader, item, c)
		if e.hasPods(c) && len(seen.Differences) == 0 {
			pods, err := readPods(ctx, c, &seen)
			if away(err) != nil {
				return err
			} else if err != nil {
				seen.Route, seen.Reason = plan.Unknown, err
			}
			if seen.Resized = resized(c, pods); explain {
				e.explain(ctx, c, pods, &seen)
			}
		}
		_, effect := Next(item, seen)
		mutex.Lock()
		defer mutex.Unlock()
		status.Entries[c.Goal.Name] = effect.Status
		return nil
	})
}

// Unattended returns a warning if this server's copies would miss the next upgrade of k3s.
func (e *Engine) Unattended() error {
	if len(e.copies()) == 0 {
		return nil
	}
	switch mode, running := e.Agent(); {
	case !running:
		return hint.With(errors.New("no k3s-budget agent is running on this server, so the budgeted addons will miss k3s upgrades"), "start it: systemctl enable --now k3s-budget")
	case mode == state.DryRun:
		return hint.With(errors.New("the k3s-budget agent runs with --dry-run, so the budgeted addons will miss k3s upgrades"), "remove the flag and restart it")
	}
	return nil
}
