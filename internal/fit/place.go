package fit

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	corehelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
)

// board is a cluster as a plan would leave it so far.
type board struct {
	nodes []*corev1.Node
	// on lists each node's pods. Its slices are shared, and never changed in place.
	on      map[string][]*Pod
	pending []*Pod
	// real counts relieved pods at their own requests.
	real bool
}

func (c *Cluster) board() *board {
	b := &board{on: map[string][]*Pod{}}
	for i := range c.Nodes {
		b.nodes = append(b.nodes, &c.Nodes[i])
	}
	for _, p := range c.Pods {
		switch {
		case p.Spec.NodeName != "":
			b.on[p.Spec.NodeName] = append(b.on[p.Spec.NodeName], p)
		case p.DeletionTimestamp == nil && len(p.Spec.SchedulingGates) == 0:
			b.pending = append(b.pending, p)
		}
	}
	return b
}

func (b *board) clone() *board {
	copied := *b
	copied.on = maps.Clone(b.on)
	return &copied
}

func (b *board) add(node string, p *Pod) { b.on[node] = append(slices.Clip(b.on[node]), p) }

func (b *board) remove(p *Pod) {
	b.on[p.Spec.NodeName] = without(b.on[p.Spec.NodeName], func(q *Pod) bool { return q == p })
}

func without(pods []*Pod, drop func(*Pod) bool) []*Pod {
	return slices.DeleteFunc(slices.Clone(pods), drop)
}

func (b *board) counted(p *Pod) Amount {
	if b.real {
		return p.Real
	}
	return p.Requests
}

func (b *board) requested(node string) (sum Amount) {
	for _, p := range b.on[node] {
		sum = sum.Plus(b.counted(p))
	}
	return sum
}

func (b *board) free(node *corev1.Node) Amount {
	return AmountOf(node.Status.Allocatable).Minus(b.requested(node.Name))
}

// room is what is free less what Pending pods may take first. Any of them that
// fits may be the one, so all that do are counted.
func (b *board) room(node *corev1.Node) Amount {
	free := b.free(node)
	room := free
	for _, p := range b.pending {
		if why := workload.Unschedulable(p.Pod); (why == "" || strings.Contains(why, "Insufficient")) && p.Requests.fits(free) && admits(node, p.Pod) {
			room = room.Minus(p.Requests)
		}
	}
	return Amount{max(room.CPU, min(free.CPU, 0)), max(room.Memory, min(free.Memory, 0))}
}

func (b *board) hasSlot(node *corev1.Node) bool {
	return int64(len(b.on[node.Name])) < node.Status.Allocatable.Pods().Value()
}

func matches(node *corev1.Node, pod *corev1.Pod) bool {
	// The API has refused any selector that does not parse.
	ok, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node)
	return ok
}

// admits reports whether a pod may run on a node, room aside.
func admits(node *corev1.Node, pod *corev1.Pod) bool {
	taints := node.Spec.Taints
	if node.Spec.Unschedulable {
		taints = append(slices.Clip(taints), corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule})
	}
	_, barred := corehelper.FindMatchingUntoleratedTaint(logr.Discard(), taints, pod.Spec.Tolerations,
		func(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }, false)
	return !barred && matches(node, pod)
}

// candidates lists the nodes that a pod may go to, the roomiest first. siblings
// are the pods of its own workload that count against it.
func (b *board) candidates(p *Pod, siblings []*Pod) []*corev1.Node {
	nodes := slices.DeleteFunc(slices.Clone(b.nodes), func(n *corev1.Node) bool {
		if p.Spec.NodeName != "" {
			return n.Name != p.Spec.NodeName
		}
		return !admits(n, p.Pod)
	})
	// Where keeping apart leaves no node, the pod waits for a sibling to go, and any node may then be it.
	if apart := slices.DeleteFunc(slices.Clone(nodes), func(n *corev1.Node) bool { return b.crowded(n, p, siblings) }); len(apart) > 0 {
		nodes = apart
	}
	slices.SortStableFunc(nodes, func(x, y *corev1.Node) int { return cmp.Compare(b.free(y).CPU, b.free(x).CPU) })
	return nodes
}

// crowded reports whether a spread constraint or anti-affinity keeps the pod from its siblings there.
func (b *board) crowded(node *corev1.Node, p *Pod, siblings []*Pod) bool {
	count := func(key string, selector *metav1.LabelSelector, newOnly bool) (here, least int32) {
		own, err := metav1.LabelSelectorAsSelector(selector)
		if err != nil || !own.Matches(labels.Set(p.Labels)) {
			return 0, 0
		}
		domains := map[string]int32{}
		for _, n := range b.nodes {
			if domain, ok := n.Labels[key]; ok && matches(n, p.Pod) {
				domains[domain] += int32(len(without(siblings, func(s *Pod) bool { return s.Spec.NodeName != n.Name || newOnly && s.UID != "" })))
			}
		}
		here = domains[node.Labels[key]]
		return here, slices.Min(append(slices.Collect(maps.Values(domains)), here))
	}
	for _, spread := range p.Spec.TopologySpreadConstraints {
		if here, least := count(spread.TopologyKey, spread.LabelSelector, len(spread.MatchLabelKeys) > 0); spread.WhenUnsatisfiable == corev1.DoNotSchedule && here+1-least > spread.MaxSkew {
			return true
		}
	}
	if affinity := p.Spec.Affinity; affinity != nil && affinity.PodAntiAffinity != nil {
		for _, term := range affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
			if here, _ := count(term.TopologyKey, term.LabelSelector, len(term.MatchLabelKeys) > 0); here > 0 {
				return true
			}
		}
	}
	return false
}

// victims returns the pods that the scheduler would preempt on a node to make
// room for p, or nil if that would not do. It spares the most important first.
func (b *board) victims(node *corev1.Node, p *Pod) []*Pod {
	if policy := p.Spec.PreemptionPolicy; policy != nil && *policy == corev1.PreemptNever {
		return nil
	}
	lesser := func(q *Pod) bool { return q.priority() >= p.priority() }
	lower := without(b.on[node.Name], lesser)
	// Pending pods that take the room first can be preempted in their turn.
	room := b.room(node)
	for _, q := range lower {
		room = room.Plus(b.counted(q))
	}
	if !p.Requests.fits(room) {
		if p.Requests.fits(b.free(node)) {
			return without(b.pending, func(q *Pod) bool { return lesser(q) || !q.Requests.fits(b.free(node)) || !admits(node, q.Pod) })
		}
		return nil
	}
	slices.SortStableFunc(lower, func(x, y *Pod) int {
		return cmp.Or(cmp.Compare(y.priority(), x.priority()), x.CreationTimestamp.Compare(y.CreationTimestamp.Time))
	})
	var victims []*Pod
	for i, q := range lower {
		needSlot := i == len(lower)-1 && len(victims) == 0 && !b.hasSlot(node)
		if spared := room.Minus(b.counted(q)); p.Requests.fits(spared) && !needSlot {
			room = spared
		} else {
			victims = append(victims, q)
		}
	}
	return victims
}
