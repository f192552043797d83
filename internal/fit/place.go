package fit

import (
	"math"
	"slices"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	corehelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

// matching lists the nodes that a pod's node selector and node affinity allow.
func (b *board) matching(pod *corev1.Pod) []*node {
	required := nodeaffinity.GetRequiredNodeAffinity(pod)
	return slices.DeleteFunc(slices.Clone(b.nodes), func(n *node) bool {
		// The API has refused any selector that does not parse.
		ok, _ := required.Match(n.Node)
		return !ok
	})
}

// admitting lists the nodes that a pod may run on, other pods aside.
func (b *board) admitting(pod *corev1.Pod) []*node {
	if name := pod.Spec.NodeName; name != "" {
		return slices.DeleteFunc(slices.Clone(b.nodes), func(n *node) bool { return n.Name != name })
	}
	return slices.DeleteFunc(b.matching(pod), func(n *node) bool { return !tolerates(pod, n.Node) })
}

func tolerates(pod *corev1.Pod, node *corev1.Node) bool {
	taints := node.Spec.Taints
	if node.Spec.Unschedulable {
		taints = append(slices.Clip(taints), corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule})
	}
	_, barred := corehelper.FindMatchingUntoleratedTaint(logr.Discard(), taints, pod.Spec.Tolerations,
		func(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }, false)
	return !barred
}

// placement says where the pods of one template may go.
type placement struct {
	pod   *Pod
	nodes []*node
	rules []*apartRule
}

// apartRule is a spread constraint or an anti-affinity term, with the count of
// a workload's own pods in each domain.
type apartRule struct {
	topologyKey string
	// maxSkew is 0 for anti-affinity.
	maxSkew int32
	// newOnly leaves out the pods of older revisions.
	newOnly bool
	// domainOf has the nodes whose pods count.
	domainOf map[*node]string
	pods     map[string]int32
}

// placement works out where a pod may go. siblings are the pods of its own workload that count against it.
func (b *board) placement(p *Pod, siblings []*seat) *placement {
	pl := &placement{pod: p, nodes: b.admitting(p.Pod)}
	add := func(key string, maxSkew int32, selector *metav1.LabelSelector, matchLabelKeys []string) {
		if own, err := metav1.LabelSelectorAsSelector(selector); err != nil || !own.Matches(labels.Set(p.Labels)) {
			return
		}
		rule := &apartRule{key, maxSkew, len(matchLabelKeys) > 0, map[*node]string{}, map[string]int32{}}
		for _, n := range b.matching(p.Pod) {
			if domain, ok := n.Labels[key]; ok {
				rule.domainOf[n], rule.pods[domain] = domain, 0
			}
		}
		pl.rules = append(pl.rules, rule)
	}
	for _, spread := range p.Spec.TopologySpreadConstraints {
		if spread.WhenUnsatisfiable == corev1.DoNotSchedule {
			add(spread.TopologyKey, spread.MaxSkew, spread.LabelSelector, spread.MatchLabelKeys)
		}
	}
	if affinity := p.Spec.Affinity; affinity != nil && affinity.PodAntiAffinity != nil {
		for _, term := range affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
			add(term.TopologyKey, 0, term.LabelSelector, term.MatchLabelKeys)
		}
	}
	for _, s := range siblings {
		pl.count(s, 1)
	}
	return pl
}

// count notes a sibling that has come, or with a sign of -1 one that has gone.
func (pl *placement) count(sibling *seat, sign int32) {
	for _, rule := range pl.rules {
		if domain, ok := rule.domainOf[sibling.node]; ok && (!rule.newOnly || sibling.UID == "") {
			rule.pods[domain] += sign
		}
	}
}

// candidates lists the nodes that the next pod may go to.
func (pl *placement) candidates() []*node {
	apart := pl.nodes
	for _, rule := range pl.rules {
		most := rule.most()
		apart = slices.DeleteFunc(slices.Clone(apart), func(n *node) bool { return rule.pods[n.Labels[rule.topologyKey]] > most })
	}
	// Where keeping apart leaves no node, the pod waits for a sibling to go, and any node may then be it.
	if len(apart) == 0 {
		return pl.nodes
	}
	return apart
}

// most is how many pods a domain may have and still take another.
func (r *apartRule) most() int32 {
	if r.maxSkew == 0 || len(r.pods) == 0 {
		return 0
	}
	least := int32(math.MaxInt32)
	for _, pods := range r.pods {
		least = min(least, pods)
	}
	return least + r.maxSkew - 1
}

// roomiest returns the node with most free CPU among those that suit, or nil.
func roomiest(nodes []*node, suits func(*node) bool) (best *node) {
	for _, n := range nodes {
		if (best == nil || n.free().CPU > best.free().CPU) && suits(n) {
			best = n
		}
	}
	return best
}
