package fit

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

// below sums the node's pods that p outranks.
func (n *node) below(p *Pod) (sum tally) {
	for priority, t := range n.byPriority {
		if priority < p.priority() {
			sum = sum.plus(t)
		}
	}
	return sum
}

// preempts reports whether the scheduler would preempt pods on a node that p does not fit.
func (b *board) preempts(n *node, p *Pod) bool {
	if policy := p.Spec.PreemptionPolicy; policy != nil && *policy == corev1.PreemptNever {
		return false
	}
	if lower := n.below(p); p.Requests.fits(n.room().Plus(lower.requests)) {
		return lower.pods > 0
	}
	return len(b.pendingVictims(n, p)) > 0
}

// pendingVictims lists the Pending pods that take the room first, and can be preempted in their turn.
func (b *board) pendingVictims(n *node, p *Pod) (victims []*Pod) {
	if !p.Requests.fits(n.free()) {
		return nil
	}
	for _, q := range b.pending {
		if q.gone || q.priority() >= p.priority() || !q.Requests.fits(n.free()) || !tolerates(q.Pod.Pod, n.Node) {
			continue
		}
		if ok, _ := nodeaffinity.GetRequiredNodeAffinity(q.Pod.Pod).Match(n.Node); ok {
			victims = append(victims, q.Pod)
		}
	}
	return victims
}

// victims returns the pods that the scheduler would preempt on a node to make
// room for p, or nil if that would not do. It spares the most important first.
func (b *board) victims(n *node, p *Pod) []*Pod {
	if !b.preempts(n, p) {
		return nil
	}
	room := n.room().Plus(n.below(p).requests)
	if !p.Requests.fits(room) {
		return b.pendingVictims(n, p)
	}
	lower := slices.DeleteFunc(present(n.seats), func(q *seat) bool { return q.priority() >= p.priority() })
	slices.SortStableFunc(lower, func(x, y *seat) int {
		return cmp.Or(cmp.Compare(y.priority(), x.priority()), x.CreationTimestamp.Compare(y.CreationTimestamp.Time))
	})
	var victims []*Pod
	for i, q := range lower {
		needSlot := i == len(lower)-1 && len(victims) == 0 && !n.hasSlot()
		if spared := room.Minus(n.counted(q.Pod)); p.Requests.fits(spared) && !needSlot {
			room = spared
		} else {
			victims = append(victims, q.Pod)
		}
	}
	return victims
}
