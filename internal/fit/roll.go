package fit

import (
	"cmp"
	"context"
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
	// Resizes are pods that change in place. With Patient, a raise that has no room waits for it.
	Resizes []Resize
	Patient bool
	// With are the workloads that the same write sets rolling.
	With []Step
}

func (s Step) all() []Step { return append([]Step{s}, s.With...) }

// growth is by how much the step changes requests in the end.
func (s Step) growth() (sum Amount) {
	for _, r := range s.Resizes {
		sum = sum.Plus(r.Growth())
	}
	for _, s := range s.all() {
		sum = sum.Plus(Requests(s.After.Pod()).times(s.After.Replicas())).Minus(Requests(s.Before.Pod()).times(s.Before.Replicas()))
	}
	return sum
}

func (s Step) grows() bool {
	growth := s.growth()
	return growth.CPU > 0 || growth.Memory > 0
}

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
	// InPlace says that it is a running pod that has no room to grow.
	InPlace bool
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
	// shrinks are what a step's old pods may be lowered to, the mildest first.
	shrinks = [...]corev1.ResourceList{nil, leastCPU, noCPU, leastBoth}
)

// trial is the playing of one step, with the workloads that roll beside it.
type trial struct {
	*board
	// forced plays on past a pod with no room, so that the totals show by how much the plan is over.
	forced bool
	// old are the pods to be replaced, as they were before it began.
	old []*seat
	// failed says that a pod had no room. For the first such pod, a forced trial sets short and any other lacks.
	failed bool
	short  *Shortfall
	lacks  []space
}

func (t *trial) stopped() bool { return t.failed && !t.forced }

// rollout is one workload's part in a trial.
type rollout struct {
	*trial
	Step
	// old are the pods to be replaced, and fresh those that stay or have been placed.
	old, fresh []*seat
	// leaving were terminating before it began.
	leaving []*seat
	// unavailable is how many pods the strategy lets it lack.
	unavailable int
}

// roll plays a step, with the old pods first lowered to shrink if that is set.
// The caller commits or undoes what it has done to the board.
func (b *board) roll(ctx context.Context, step Step, shrink corev1.ResourceList, forced bool) (*trial, error) {
	t := &trial{board: b, forced: forced}
	t.resizeInPlace(step)
	var rollouts []*rollout
	var obstacle error
	for _, step := range step.all() {
		r := t.begin(step)
		rollouts, t.old = append(rollouts, r), append(t.old, r.old...)
		obstacle = cmp.Or(r.shrink(shrink), obstacle)
	}
	var job *seat
	if r := rollouts[0]; step.Job != nil {
		job = r.place(r.placement(r.newPod(step.Job), r.siblings()), nil, func() bool { return false })
	}
	for _, r := range rollouts {
		r.play(ctx)
	}
	if t.short != nil {
		t.short.Obstacle = obstacle
	}
	if job != nil {
		b.remove(job)
	}
	for _, r := range rollouts {
		for _, s := range slices.Concat(r.leaving, r.old, r.fresh[min(len(r.fresh), int(r.After.Replicas())):]) {
			b.remove(s)
		}
	}
	return t, ctx.Err()
}

// begin sorts a workload's pods by what its rollout does with them.
func (t *trial) begin(step Step) *rollout {
	_, unavailable := step.After.Pace()
	r := &rollout{trial: t, Step: step, unavailable: int(unavailable)}
	var placed []*seat
	for _, s := range present(t.owned[keyOf(step.Before)]) {
		if s.node == nil {
			t.remove(s)
		} else {
			placed = append(placed, s)
		}
	}
	slices.SortStableFunc(placed, func(x, y *seat) int { return cmp.Compare(x.node.index, y.node.index) })
	for _, s := range placed {
		switch {
		case s.DeletionTimestamp != nil:
			r.leaving = append(r.leaving, s)
		case !step.Restarts || step.Keeps != nil && step.Keeps(s.Pod.Pod):
			r.fresh = append(r.fresh, s)
		default:
			r.old = append(r.old, s)
		}
	}
	return r
}

func (r *rollout) shrink(to corev1.ResourceList) (obstacle error) {
	for i, s := range r.old {
		pod := s.Pod.Pod
		if err := resize.Obstacle(pod, leastCPU); err != nil {
			obstacle = err
		} else if to != nil && resize.Obstacle(pod, to) == nil {
			lowered := Requests(resize.Lowered(pod, to))
			r.remove(s)
			r.old[i] = r.add(s.node, &Pod{Pod: pod, Requests: lowered, Real: lowered})
			if resize.InitBound(pod, to) {
				obstacle = resize.ErrInit
			}
		}
	}
	return obstacle
}

// siblings are the pods that a new one must keep apart from. Old pods that may go first are not among them.
func (r *rollout) siblings() []*seat {
	if r.unavailable == 0 {
		return slices.Concat(r.fresh, r.old)
	}
	return r.fresh
}

// play places each new pod. One that can preempt does not wait for an old pod
// to exit, so for it none has. Any other waits, as far as the strategy lets old pods go.
func (r *rollout) play(ctx context.Context) {
	want := int(r.After.Replicas())
	homes, template := slices.Clone(r.old), r.newPod(r.After.Pod())
	template.OwnerReferences = []metav1.OwnerReference{{Kind: r.After.Kind, Name: r.After.Name, Controller: new(true)}}
	pl := r.placement(template, r.siblings())
	if len(homes) == 0 && len(r.fresh) == 0 && len(pl.nodes) == 0 {
		// With no node for it before or after, as on a cluster that is starting, nothing gets worse.
		return
	}
	if r.After.PerNode() {
		want = len(r.fresh) + len(homes)
	}
	release := func() bool {
		if len(r.old) == 0 || len(r.old)+len(r.fresh) <= want-r.unavailable {
			return false
		}
		if r.unavailable == 0 {
			pl.count(r.old[0], -1)
		}
		r.remove(r.old[0])
		r.old = r.old[1:]
		return true
	}
	for i := 0; len(r.fresh) < want && !r.stopped() && ctx.Err() == nil; i++ {
		var home *node
		if i < len(homes) && r.After.Pinned() {
			home = homes[i].node
		}
		for r.After.StopsFirst() && len(r.old)+len(r.fresh) >= want && release() {
		}
		placed := r.place(pl, home, release)
		if placed == nil {
			return
		}
		pl.count(placed, 1)
		r.fresh = append(r.fresh, placed)
	}
}

// newPod gives a template the priority that admission would.
func (r *rollout) newPod(template *corev1.Pod) *Pod {
	pod := *template
	if peer := r.classes[pod.Spec.PriorityClassName]; peer != nil {
		pod.Spec.Priority, pod.Spec.PreemptionPolicy = peer.Spec.Priority, peer.Spec.PreemptionPolicy
	} else if strings.HasPrefix(pod.Spec.PriorityClassName, "system-") {
		pod.Spec.Priority = new(int32(systemCritical))
	}
	return NewPod(&pod)
}

// place puts a pod on its home, or with none on the best node. One with no room
// is noted, and put where it comes closest. It returns nil if no node would take it.
func (r *rollout) place(pl *placement, home *node, release func() bool) *seat {
	pod := pl.pod
	for {
		nodes := []*node{home}
		if home == nil {
			nodes = pl.candidates()
		}
		if len(nodes) == 0 {
			r.fail(pod, nodes, nil)
			return nil
		}
		if n := roomiest(nodes, func(n *node) bool { return n.fits(pod) }); n != nil {
			return r.add(n, pod)
		}
		closest := roomiest(nodes, func(n *node) bool { return r.preempts(n, pod) })
		if closest == nil {
			if release() {
				continue
			}
			closest = roomiest(nodes, func(*node) bool { return true })
		}
		r.fail(pod, nodes, closest)
		return r.add(closest, pod)
	}
}

// fail notes a pod for which none of its candidates has room.
func (r *rollout) fail(pod *Pod, candidates []*node, closest *node) {
	switch {
	case r.failed:
	case !r.forced:
		r.lacks = r.board.lacks(pod, candidates)
	case closest == nil:
		r.short = &Shortfall{Missing: pod.Requests}
	default:
		missing, own := pod.Requests.Beyond(closest.room()), closest.shareOf[r.Before.Namespace+"/"+r.Before.Name]
		r.short = &Shortfall{Node: closest.Name, Missing: missing, Victims: r.victims(closest, pod), Relieved: closest.relieved > 0}
		r.short.Largest = closest.largest(missing.CPU == 0, 3, func(s *share) tally {
			if s == own {
				return tally{}
			}
			return s.existing
		})
	}
	r.failed = true
}

func podsOf(seats []*seat) (pods []*Pod) {
	for _, s := range seats {
		pods = append(pods, s.Pod)
	}
	return pods
}
