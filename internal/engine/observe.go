package engine

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/record"
)

// observe puts a route's view of an entry in the state machine's terms.
func (e *Engine) observe(actor Actor, item record.Item, c *plan.Change) Observation {
	seen := Observation{
		Actor: actor, Offline: e.API == nil, Paused: time.Now().Before(item.PausedUntil),
		Route: c.State, Reason: c.Reason, Handover: c.Handover, Origin: c.Origin, Unrecorded: c.Unrecorded, Edits: c.Edits,
	}
	if c.Next != nil {
		seen.Write = &c.Next.Purpose
	}
	if s := c.Store; s != nil {
		seen.Store, seen.Storing = &Store{s.Next != nil, s.Job != nil, s.Waiting, s.Failure, s.Obstacle}, c.Goal.Storing
	}
	if len(c.Files) > 0 {
		seen.File = c.Files[len(c.Files)-1].Path
	}
	if c.Live != nil || c.Goal.Entry == nil {
		seen.Budgeted = c.Live.Named(c.Goal.Entry)
	}
	for _, row := range c.Rows() {
		if row.Differs() {
			seen.Differences = append(seen.Differences, fmt.Sprintf("%s is %s, not %s", row.Label, row.Now, row.Wanted))
		}
	}
	if c.Live != nil && c.Planned != nil {
		if len(seen.Differences) > 0 {
			seen.Drift = c.Now
		}
		seen.Differences = append(seen.Differences, c.Drifted...)
		seen.Rolls = c.Restarts || len(seen.Differences) > 0
		if seen.Rolls || item.Change != nil {
			seen.Template = c.Planned.TemplateID()
		}
	}
	return seen
}

// hasPods reports whether a change has a workload in the cluster, whose pods can be read.
func (e *Engine) hasPods(c *plan.Change) bool {
	return e.API != nil && c.Live != nil && !c.InPlace && c.State != plan.Skipped && c.State != plan.Unknown
}

// readPods adds the workload's pods to an observation.
func (e *Engine) readPods(ctx context.Context, c *plan.Change, seen *Observation) ([]*corev1.Pod, error) {
	pods, err := c.Live.Pods(ctx, e.API)
	if err != nil {
		return nil, err
	}
	var down map[string]bool
	if !c.Live.Settled() {
		if down, err = e.downNodes(ctx); err != nil {
			return nil, err
		}
	}
	seen.Rollout = c.Live.Rollout(pods, down, c.Wanted)
	return pods, nil
}

// explain adds why a rollout is not finishing, which takes a request or two.
func (e *Engine) explain(ctx context.Context, c *plan.Change, pods []*corev1.Pod, seen *Observation) {
	if seen.Rollout.Waiting == "" {
		return
	}
	if seen.Trouble = workload.Trouble(ctx, e.API, pods); seen.Rollout.Missing {
		seen.Refused = c.Live.CreateFailure(ctx, e.API)
	}
}

// resized lists the values of current pods that are not the budgeted ones.
func resized(c *plan.Change, pods []*corev1.Pod) []string {
	if c.Live.RunsJobs() {
		// A Job that has begun keeps its values.
		return nil
	}
	var faults []string
	rows := c.Rows()
	for _, pod := range pods {
		values := workload.PodValues(&pod.Spec, c.Wanted)
		for _, row := range rows {
			// Where the template has none, a limit or a LimitRange may give the pod a value.
			if has, ok := values[row.Field]; ok && pod.DeletionTimestamp == nil && !row.Wanted.None() && !has.Equal(row.Wanted) {
				faults = append(faults, fmt.Sprintf("pod %s has %s %s, not %s", pod.Name, row.Label, has, row.Wanted))
			}
		}
	}
	return faults
}

// downNodes names the nodes that are not Ready. A rollout asks several times a
// second, so the answer is kept for a moment.
func (e *Engine) downNodes(ctx context.Context) (map[string]bool, error) {
	const keep = 2 * time.Second
	m := e.memory
	m.mutex.Lock()
	down, fresh := m.down, time.Since(m.downAt) < keep
	m.mutex.Unlock()
	if fresh {
		return down, nil
	}
	nodes, err := kube.List[corev1.Node](ctx, e.API, kube.Nodes.In(""), kube.Selector{})
	if err != nil {
		return nil, err
	}
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.down, m.downAt = workload.DownNodes(nodes), time.Now()
	return m.down, nil
}
