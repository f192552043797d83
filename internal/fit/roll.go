package fit

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k3s-budget/k3s-budget/internal/kube/resize"
	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
)

// Step is one workload's change.
type Step struct {
	Before, After *workload.Workload
	// Restarts is unset for a change that only scales.
	Restarts bool
	// Keeps, if set, picks out the pods that are as After wants them already.
	Keeps func(*corev1.Pod) bool
	// Job, if set, is a pod that the owner runs to make the change.
	Job *corev1.Pod
	// With are the workloads that the same write sets rolling.
	With []Step
}

func (s Step) all() []Step { return append([]Step{s}, s.With...) }

// growth is by how much the step changes requests in the end.
func (s Step) growth() (sum Amount) {
	for _, s := range s.all() {
		sum = sum.Plus(Requests(s.After.Pod()).times(s.After.Replicas())).Minus(Requests(s.Before.Pod()).times(s.Before.Replicas()))
	}
	return sum
}

func (s Step) grows() bool { return s.growth().CPU > 0 || s.growth().Memory > 0 }

// Shortfall is a pod with no room.
type Shortfall struct {
	// Node is where it comes closest; it is "" if no node would take it.
	Node    string
	Missing Amount
	// Victims would be preempted. With none, the pod would stay Pending.
	Victims []*Pod
	// Largest are the other workloads that request most of what is missing there.
	Largest []Requester
	// Obstacle is why the old pods cannot make room themselves, if that is known.
	Obstacle error
	// Relieved says that the shortfall counts relieved pods at their own requests.
	Relieved bool
	// Reserve is set if it is a reservation that has no room, and no single pod.
	Reserve *Reserve
}

// Verdict says how a step fits.
type Verdict struct {
	// Step is its index among those given.
	Step int
	// Shrink, if set, is what the Old pods must be lowered to first.
	Shrink corev1.ResourceList
	Old    []*Pod
	// Short is nil if the step fits.
	Short *Shortfall
}

var (
	leastCPU = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1m")}
	// noCPU lets a change fill a node to the last millicore, as a revert on a full one must.
	noCPU     = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("0")}
	leastBoth = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("0"), corev1.ResourceMemory: resource.MustParse("1Mi")}
)

// rollout plays one step on a board.
type rollout struct {
	*board
	Step
	// old are the pods to be replaced, and fresh those that stay or have been placed.
	old, fresh []*Pod
	// leaving were terminating before it began.
	leaving []*Pod
	short   *Shortfall
}

// roll plays a step, with the old pods first lowered to shrink if that is set.
func (b *board) roll(step Step, shrink corev1.ResourceList) (*board, Verdict) {
	b = b.clone()
	verdict := Verdict{Shrink: shrink}
	var rollouts []*rollout
	var obstacle error
	for _, step := range step.all() {
		r := b.begin(step)
		rollouts, verdict.Old = append(rollouts, r), append(verdict.Old, r.old...)
		obstacle = cmp.Or(r.shrink(shrink), obstacle)
	}
	var job *Pod
	if step.Job != nil {
		job = rollouts[0].place(rollouts[0].newPod(step.Job), func() bool { return false })
	}
	for _, r := range rollouts {
		r.play()
		verdict.Short = cmp.Or(verdict.Short, r.short)
	}
	if verdict.Short != nil {
		verdict.Short.Obstacle = obstacle
	}
	if job != nil {
		b.remove(job)
	}
	for _, r := range rollouts {
		for _, p := range slices.Concat(r.leaving, r.old, r.fresh[min(len(r.fresh), int(r.After.Replicas())):]) {
			b.remove(p)
		}
	}
	return b, verdict
}

// begin sorts a workload's pods by what its rollout does with them.
func (b *board) begin(step Step) *rollout {
	r := &rollout{board: b, Step: step}
	r.pending = without(r.pending, func(p *Pod) bool { return p.Of(step.Before) })
	for _, node := range r.nodes {
		for _, p := range r.on[node.Name] {
			switch {
			case !p.Of(step.Before):
			case p.DeletionTimestamp != nil:
				r.leaving = append(r.leaving, p)
			case !step.Restarts || step.Keeps != nil && step.Keeps(p.Pod):
				r.fresh = append(r.fresh, p)
			default:
				r.old = append(r.old, p)
			}
		}
	}
	return r
}

func (r *rollout) shrink(to corev1.ResourceList) (obstacle error) {
	for i, p := range r.old {
		if err := resize.Obstacle(p.Pod, leastCPU); err != nil {
			obstacle = err
		} else if to != nil && resize.Obstacle(p.Pod, to) == nil {
			r.remove(p)
			r.old[i] = &Pod{Pod: p.Pod, Requests: Requests(resize.Lowered(p.Pod, to))}
			r.old[i].Real = r.old[i].Requests
			r.add(p.Spec.NodeName, r.old[i])
			if resize.InitBound(p.Pod, to) {
				obstacle = resize.ErrInit
			}
		}
	}
	return obstacle
}

// play places each new pod. One that can preempt does not wait for an old pod
// to exit, so for it none has. Any other waits, as far as the strategy lets old pods go.
func (r *rollout) play() {
	want := int(r.After.Replicas())
	_, unavailable := r.After.Pace()
	homes, template := slices.Clone(r.old), r.newPod(r.After.Pod())
	template.OwnerReferences = []metav1.OwnerReference{{Kind: r.After.Kind, Name: r.After.Name, Controller: new(true)}}
	if len(homes) == 0 && len(r.fresh) == 0 && len(r.candidates(template, nil)) == 0 {
		// With no node for it before or after, as on a cluster that is starting, nothing gets worse.
		return
	}
	if r.After.PerNode() {
		want = len(r.fresh) + len(homes)
	}
	release := func() bool {
		if len(r.old) == 0 || len(r.old)+len(r.fresh) <= want-int(unavailable) {
			return false
		}
		r.remove(r.old[0])
		r.old = r.old[1:]
		return true
	}
	for i := 0; len(r.fresh) < want; i++ {
		pod := &Pod{Pod: new(*template.Pod), Requests: template.Requests, Real: template.Real}
		if i < len(homes) && r.After.Pinned() {
			pod.Spec.NodeName = homes[i].Spec.NodeName
		}
		for r.After.StopsFirst() && len(r.old)+len(r.fresh) >= want && release() {
		}
		placed := r.place(pod, release)
		if placed == nil {
			return
		}
		r.fresh = append(r.fresh, placed)
	}
}

// newPod gives a template the priority that admission would.
func (r *rollout) newPod(template *corev1.Pod) *Pod {
	pod := *template
	if strings.HasPrefix(pod.Spec.PriorityClassName, "system-") {
		pod.Spec.Priority = new(int32(systemCritical))
	}
	for _, node := range r.nodes {
		for _, p := range r.on[node.Name] {
			if p.Spec.PriorityClassName == pod.Spec.PriorityClassName {
				pod.Spec.Priority, pod.Spec.PreemptionPolicy = p.Spec.Priority, p.Spec.PreemptionPolicy
			}
		}
	}
	return NewPod(&pod)
}

// place puts a pod on a node. One with no room is noted, and put where it comes
// closest, so that the totals show by how much the plan is over.
func (r *rollout) place(pod *Pod, release func() bool) *Pod {
	for {
		siblings := r.fresh
		if _, unavailable := r.After.Pace(); unavailable == 0 {
			siblings = slices.Concat(r.fresh, r.old)
		}
		nodes := r.candidates(pod, siblings)
		if len(nodes) == 0 {
			r.short = cmp.Or(r.short, &Shortfall{Missing: pod.Requests})
			return nil
		}
		i := slices.IndexFunc(nodes, func(n *corev1.Node) bool { return pod.Requests.fits(r.room(n)) && r.hasSlot(n) })
		if i < 0 {
			var victims []*Pod
			i = max(0, slices.IndexFunc(nodes, func(n *corev1.Node) bool { victims = r.victims(n, pod); return len(victims) > 0 }))
			if len(victims) == 0 && release() {
				continue
			}
			r.short = cmp.Or(r.short, r.shortfall(nodes[i], pod, victims))
		}
		pod.Spec.NodeName = nodes[i].Name
		r.add(nodes[i].Name, pod)
		return pod
	}
}

func (r *rollout) shortfall(node *corev1.Node, pod *Pod, victims []*Pod) *Shortfall {
	short := &Shortfall{Node: node.Name, Missing: pod.Requests.Beyond(r.room(node)), Victims: victims}
	short.Relieved = slices.ContainsFunc(r.on[node.Name], func(p *Pod) bool { return r.counted(p) != p.Requests })
	others := without(r.on[node.Name], func(p *Pod) bool { return p.UID == "" || p.Of(r.Before) })
	short.Largest = largest(others, short.Missing.CPU == 0, 3)
	return short
}
