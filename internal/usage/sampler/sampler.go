// Package sampler turns the counters of each node's kubelet into points of
// use. Whatever it cannot vouch for is a gap, never a zero or a spike.
package sampler

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/k3s-budget/k3s-budget/internal/fit"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/usage"
)

// Every is the pace at which Sample is meant to be called.
const Every = time.Minute

// Sampler remembers the last counters of each node. Its zero value is ready.
type Sampler struct{ nodes map[string]*node }

// Reading is what one node gave.
type Reading struct {
	Node   string
	Points []usage.Point
	Kills  usage.Kills
	Err    error
}

// Sample reads all kubelets at once, and hands over each reading as it comes,
// one at a time, so that a node which is down holds up no other.
func (s *Sampler) Sample(ctx context.Context, api *kube.Client, take func(Reading)) error {
	listed, err := kube.List[struct {
		Metadata struct{ Name string }
		Status   struct{ Capacity corev1.ResourceList }
	}](ctx, api, kube.Nodes.In(""), kube.Selector{})
	if err != nil {
		return err
	}
	before := s.nodes
	s.nodes = map[string]*node{}
	var group sync.WaitGroup
	var turn sync.Mutex
	for _, item := range listed {
		n := before[item.Metadata.Name]
		if n == nil {
			n = &node{name: item.Metadata.Name}
		}
		s.nodes[n.name], n.millicores = n, float64(item.Status.Capacity.Cpu().MilliValue())
		group.Go(func() {
			kills := usage.Kills{}
			points, err := n.read(ctx, api, kills)
			turn.Lock()
			defer turn.Unlock()
			take(Reading{n.name, points, kills, err})
		})
	}
	group.Wait()
	return nil
}

func (n *node) read(ctx context.Context, api *kube.Client, kills usage.Kills) ([]usage.Point, error) {
	body, err := api.KubeletSummary(ctx, n.name)
	now := clock()
	var s summary
	if err == nil {
		err = json.Unmarshal(body, &s)
	}
	if err != nil {
		return nil, fmt.Errorf("read the kubelet of %s: %w", n.name, err)
	}
	// After one failure no more pods are looked up.
	points := n.measure(&s, now, func(ref podRef) (usage.Key, bool) {
		var pod *corev1.Pod
		if err == nil {
			pod, err = kube.Get[corev1.Pod](ctx, api, kube.Pods.Named(ref.Namespace, ref.Name))
		}
		if pod == nil {
			return usage.Key{}, false
		}
		kills.AddPod(pod)
		return usage.KeyOf(&fit.Pod{Pod: pod}), true
	})
	if err == nil && s.Node.CPU.UsageCoreNanoSeconds > 0 && s.Node.Memory.WorkingSetBytes == 0 {
		err = usage.NoMemory(n.name)
	}
	return points, err
}

// moment is a time on both of this host's clocks: the one that can be set, and
// the one that cannot.
type moment struct {
	wall   time.Time
	steady time.Duration
}

var started = time.Now()

func clock() moment {
	now := time.Now()
	return moment{now.Round(0), now.Sub(started)}
}
