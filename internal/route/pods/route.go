// Package pods budgets a workload without writing to it: an admission policy
// sets the requests of each new pod, and running pods are resized in place.
// Nothing restarts, and the workload's owner sees no drift.
package pods

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/fit"
	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/kube/kinds"
	"github.com/k3s-budget/k3s-budget/internal/kube/resize"
	"github.com/k3s-budget/k3s-budget/internal/kube/units"
	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/route/absent"
)

// Route is the plan.Route of entries with via: pods.
type Route struct{ plan.Env }

// Claims implements plan.Route.
func (r Route) Claims(t plan.Target) bool { return t.Via == budget.ViaPods }

// UndoByHand implements plan.Supervised.
func (Route) UndoByHand() []string {
	return []string{"kubectl delete mutatingadmissionpolicybindings,mutatingadmissionpolicies -l " + Selector}
}

// look is one comparison of a workload's pods with their goal.
type look struct {
	Route
	*plan.Change
	version   string
	installed *installed
	budgeted  budget.Values
	moves     []move
}

// Inspect implements plan.Route.
func (r Route) Inspect(ctx context.Context, goal plan.Goal) (*plan.Change, error) {
	if r.API == nil {
		return absent.Route{Env: r.Env}.Inspect(ctx, goal)
	}
	l := &look{Route: r, Change: &plan.Change{Goal: goal, Owner: goal.Owner, Impact: plan.Impact{InPlace: true}, Recheck: true}}
	var err error
	if l.version, err = Version(ctx, r.API); err != nil {
		return nil, err
	}
	if l.installed, err = readInstalled(ctx, r.API, goal.Name, l.version); err != nil {
		return nil, err
	}
	switch {
	case goal.Live == nil && goal.Entry != nil:
		return l.gone(ctx)
	case goal.Live == nil && l.installed.exists():
		l.Next = l.installed.remove(plan.Repair, "")
	case goal.Live != nil && l.Refuse(l.decide(ctx)) && l.State == plan.Refused:
		l.HeldBy, l.Note = "", ""
		l.removeIfBlocking(ctx)
	}
	return l.Change, nil
}

// gone is for an entry with no workload. Its policy stays for the day that the workload
// comes back, unless only a pod could show that it has: the policy might be what blocks that pod.
func (l *look) gone(ctx context.Context) (*plan.Change, error) {
	c, err := absent.Route{Env: l.Env}.Inspect(ctx, l.Goal)
	if err != nil {
		return nil, err
	}
	if at, _ := budget.AddressOf(l.Goal.Name); at.Custom() && l.installed.exists() {
		c.Next = l.installed.remove(plan.Follow, ", as there is no pod to try it on")
	}
	c.Recheck = true
	return c, nil
}

// removeIfBlocking removes the policy of a refused entry, if new pods would be admitted only without it.
func (l *look) removeIfBlocking(ctx context.Context) {
	if l.Goal.Planning || !l.installed.exists() {
		return
	}
	if _, with := l.try(ctx, l.Live, true); with == nil || kube.Unanswered(with) {
		return
	}
	if _, without := l.try(ctx, l.Live, false); without == nil || workload.OverQuota(without) {
		l.Next = l.installed.remove(plan.Follow, ", as it would keep new pods from starting")
	}
}

func (l *look) decide(ctx context.Context) (err error) {
	live := l.Goal.Live
	l.Live, l.Watch = live, append(slices.Clone(l.installed.refs), kube.LimitRanges.In(live.Namespace))
	if _, builtIn := kinds.Named(live.Kind); builtIn {
		l.Watch = append(l.Watch, live.Ref())
	}
	pods := live.MadeFrom
	if len(pods) > 0 {
		// Its template is made from a pod, which may have our requests.
		live = live.With(ownersRequests(pods[0]))
		l.Live = live
	} else if pods, err = live.PresentPods(ctx, l.API); err != nil {
		return err
	}
	if l.budgeted, err = live.Resolve(l.Goal.Entry); err != nil {
		return err
	}
	l.describe(pods)
	if l.Goal.Entry == nil {
		return l.revert(ctx)
	}
	switch {
	case l.version == "":
		return errNoAPI
	case slices.ContainsFunc(pods, replacedIfChanged):
		return hint.With(errors.New("its pods are instance managers, which Longhorn deletes if their request is not the one that it gave"), "use Longhorn's own setting, guaranteed-instance-manager-cpu")
	case live.Spec.Template.Spec.Resources != nil && raisesAny(live, l.budgeted):
		return hint.With(errors.New("it has pod-level resources, within which via: pods only lowers a request"), "raise it at the workload's source")
	}
	return l.hold(ctx)
}

func raisesAny(w *workload.Workload, values budget.Values) bool {
	owners := workload.PodValues(&w.Pod().Spec, values)
	return slices.ContainsFunc(values.Fields(), func(field budget.Field) bool {
		return owners[field].None() || new(values[field].Quantity()).Cmp(owners[field].Quantity()) > 0
	})
}

func replacedIfChanged(pod *corev1.Pod) bool {
	kind, _ := workload.OwnerOf(pod)
	return kind == "InstanceManager" || pod.Labels["longhorn.io/component"] == "instance-manager"
}

// describe fills in the values from the pods, as the workload's own never change.
func (l *look) describe(pods []*corev1.Pod) {
	live := l.Live
	fields := live.Values(l.Goal.Origin.Clone().Values)
	if !l.Goal.InProgress {
		clear(fields)
	}
	maps.Copy(fields, l.budgeted)
	owners := workload.PodValues(&live.Pod().Spec, fields)
	l.Wanted = maps.Clone(owners)
	maps.Copy(l.Wanted, l.budgeted)
	if l.Now = maps.Clone(l.Wanted); l.installed.policy == nil {
		l.Now = maps.Clone(owners)
	}
	for i, pod := range pods {
		m := moveOf(pod, l.budgeted)
		if l.moves = append(l.moves, m); i == 0 {
			l.Now = maps.Clone(l.Wanted)
		}
		// A second apply can do nothing for a pod that awaits its replacement, so its plan shows no change.
		if m.due() || m.obstacle != nil && (!l.Goal.Planning || !l.Goal.Entry.Equal(l.Goal.Previous)) {
			maps.Copy(l.Now, workload.PodValues(&resize.Original(pod).Spec, fields))
		}
		if m.due() {
			l.Resizes = append(l.Resizes, fit.Resize{Pod: pod, To: m.after})
		}
	}
	if l.Goal.Entry == nil {
		return
	}
	l.Warnings = append(l.Warnings, live.With(l.budgeted).ScalesSooner(live.With(l.Now))...)
	// The owner's values are on each pod. These say which fields are ours, and pin the kind.
	l.Origin = l.Goal.Origin.Clone()
	if maps.Copy(l.Origin.Values, owners); !live.Custom() {
		l.Origin.Kind = live.Kind
	}
	var asked []string
	for _, row := range l.Rows() {
		asked = append(asked, row.Label+" "+owners[row.Field].String())
	}
	l.HeldBy, l.Note = plan.ByPolicy, "set on its pods, with no restart; its owner asks for "+strings.Join(asked, ", ")
}

// try returns the pod that admission makes of a template, with or without our policy.
func (l *look) try(ctx context.Context, w *workload.Workload, withPolicy bool) (*corev1.Pod, error) {
	if w = w.With(nil); !withPolicy {
		metav1.SetMetaDataAnnotation(&w.Spec.Template.ObjectMeta, bypass, "true")
	}
	return w.Admit(ctx, l.API)
}

// blocks says why pods with the budget's requests would be refused where the owner's are not.
func (l *look) blocks(ctx context.Context) error {
	pod, refusal := l.try(ctx, l.Live.With(l.budgeted), false)
	switch {
	case errors.Is(refusal, workload.ErrMayNotCreate):
		return nil
	case kube.Unanswered(refusal):
		return plan.DryRunFailed(refusal)
	case refusal == nil:
		for field, value := range workload.PodValues(&pod.Spec, l.budgeted) {
			if !value.Equal(l.budgeted[field]) {
				return hint.With(fmt.Errorf("admission changes %s of its new pods to %s, so the budget cannot take effect", field, value), "set the value in the webhook or policy that changes it")
			}
		}
		return nil
	}
	// A full quota refuses any pod while the old one is there, which is no fault of the budget unless that asks for more.
	raises := fit.Requests(l.Live.With(l.budgeted).Pod()).Beyond(fit.Requests(l.Live.Pod())) != fit.Amount{}
	if _, without := l.try(ctx, l.Live, false); kube.Unanswered(without) {
		return plan.DryRunFailed(without)
	} else if workload.OverQuota(refusal) && !raises || without != nil && !workload.OverQuota(without) {
		return nil
	}
	return hint.With(fmt.Errorf("the API would refuse its new pods: %w", refusal), "change the budget, or that rule")
}

// hold brings the policy and then the pods to the budget.
func (l *look) hold(ctx context.Context) error {
	if err := l.blocks(ctx); err != nil {
		return err
	}
	want, bound := policyOf(l.Goal.Name, l.version, l.Live, l.budgeted), bindingOf(l.Goal.Name, l.version)
	if l.Check = l.checkResizes; !l.installed.has(want) {
		l.Check = func(ctx context.Context) error {
			if err := l.installed.write(ctx, *want, *bound, true); err != nil {
				return plan.DryRunFailed(err)
			}
			return l.checkResizes(ctx)
		}
		l.Next = &plan.Action{Done: "wrote " + l.installed.refs[0].String(), Do: func(ctx context.Context) error { return l.installed.write(ctx, *want, *bound, false) }}
		l.warnOfRestarts()
		return nil
	}
	l.resize()
	l.awaitAdmission(ctx, "the policy to take effect", func(pod *corev1.Pod) bool {
		return pod.Annotations[noteAnnotation] != "" && moveOf(pod, l.budgeted).after == nil
	})
	return nil
}

// awaitAdmission keeps a change open until new pods are as they should be. The
// API takes a moment to notice a policy, and a pod made meanwhile needs a resize too.
func (l *look) awaitAdmission(ctx context.Context, what string, right func(*corev1.Pod) bool) {
	if l.Next != nil || !l.Goal.InProgress || l.Goal.Planning {
		return
	}
	if pod, err := l.try(ctx, l.Live, true); err == nil && !right(pod) {
		l.WaitFor(what)
	}
}

// revert takes the policy away, and then gives the pods their owner's requests.
func (l *look) revert(ctx context.Context) error {
	if l.installed.exists() {
		l.Next = l.installed.remove(plan.Repair, "")
		l.warnOfRestarts()
		return nil
	}
	l.resize()
	l.awaitAdmission(ctx, "the policy to go out of effect", func(pod *corev1.Pod) bool { return pod.Annotations[noteAnnotation] == "" })
	if l.Next != nil || l.State == plan.Waiting {
		return nil
	}
	for _, m := range l.moves {
		if _, has := noted(m.pod); has && len(m.to) == 0 {
			l.Next = &plan.Action{Purpose: plan.Tidy, Do: func(ctx context.Context) error { return resize.Annotate(ctx, l.API, m.pod, noteAnnotation, nil) }}
		}
	}
	return nil
}

func (l *look) due() []move {
	return slices.DeleteFunc(slices.Clone(l.moves), func(m move) bool { return !m.due() })
}

// resize plans what is left to do for the running pods.
func (l *look) resize() {
	if due := l.due(); len(due) > 0 {
		l.Next = &plan.Action{Done: "resized " + units.Count(len(due), "pod") + " in place", Do: func(ctx context.Context) error { return resizeAll(ctx, l.API, due) }}
		return
	}
	for _, m := range l.moves {
		if l.Goal.InProgress && !l.Goal.Planning && workload.Ready(m.pod) && !granted(m.pod) {
			l.WaitFor("the kubelet to resize pod " + m.pod.Name)
			return
		}
	}
	if why := l.behind(); why != nil {
		l.Set(plan.RestartNeeded, why)
	}
}

// behind names the pods that keep other requests until they are replaced.
func (l *look) behind() error {
	var all []string
	for _, m := range l.moves {
		if m.obstacle != nil {
			all = append(all, fmt.Sprintf("pod %s keeps its requests until it is replaced, as %s", m.pod.Name, m.obstacle))
		}
	}
	if len(all) == 0 {
		return nil
	}
	return hint.With(errors.New(strings.Join(all, "; ")), "restart it when it suits you")
}

func (l *look) warnOfRestarts() {
	if why := l.behind(); why != nil && l.Goal.Planning {
		l.Warnings = append(l.Warnings, why)
	}
}

func (l *look) checkResizes(ctx context.Context) error {
	for _, m := range l.due() {
		if err := resize.TrySet(ctx, l.API, m.pod, m.after); err != nil {
			return plan.DryRunFailed(err)
		}
	}
	return nil
}
