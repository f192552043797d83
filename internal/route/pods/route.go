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
func (r Route) Claims(t plan.Target) bool { return t.Via == budget.ViaPods && r.API != nil }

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
		// Its policy, if it has one, is ready for the day that it comes back.
		c, err := absent.Route{Env: r.Env}.Inspect(ctx, goal)
		if err == nil {
			c.Recheck = true
		}
		return c, err
	case goal.Live == nil && l.installed.exists():
		l.Next = l.installed.remove(plan.Repair, "removed "+l.installed.refs[0].String())
	case goal.Live != nil:
		l.Refuse(l.decide(ctx))
	}
	return l.Change, nil
}

func (l *look) decide(ctx context.Context) (err error) {
	live := l.Goal.Live
	l.Live, l.Watch = live, append(slices.Clone(l.installed.refs), kube.LimitRanges.In(live.Namespace))
	if _, builtIn := kinds.Named(live.Kind); builtIn {
		l.Watch = append(l.Watch, live.Ref())
	}
	pods, err := live.Pods(ctx, l.API)
	if err != nil {
		return err
	}
	pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil })
	if live.Custom() && len(pods) > 0 {
		// Its template is made from a pod, which may have our requests.
		live = live.With(ownersRequests(pods[0]))
		l.Live = live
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
		return hint.With(errors.New("Longhorn deletes an instance manager whose request is not the one that it gave"), "use Longhorn's own setting, guaranteed-instance-manager-cpu")
	}
	return l.hold(ctx)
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
		if m.due() || m.obstacle != nil && l.Goal.Planning && !l.Goal.Entry.Equal(l.Goal.Previous) {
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
func (l *look) blocks(ctx context.Context) (why, err error) {
	pod, refusal := l.try(ctx, l.Live.With(l.budgeted), false)
	switch {
	case errors.Is(refusal, workload.ErrMayNotCreate):
		return nil, nil
	case kube.Unanswered(refusal):
		return nil, plan.DryRunFailed(refusal)
	case refusal == nil:
		for field, value := range workload.PodValues(&pod.Spec, l.budgeted) {
			if !value.Equal(l.budgeted[field]) {
				return nil, hint.With(fmt.Errorf("admission changes %s of its new pods to %s, so the budget cannot be held", field, value), "set the value where that is done")
			}
		}
		return nil, nil
	}
	// A full quota refuses any pod while the old one is there, which is no fault of the budget unless that asks for more.
	raises := fit.Requests(l.Live.With(l.budgeted).Pod()).Beyond(fit.Requests(l.Live.Pod())) != fit.Amount{}
	if _, without := l.try(ctx, l.Live, false); kube.Unanswered(without) {
		return nil, plan.DryRunFailed(without)
	} else if workload.OverQuota(refusal) && !raises || without != nil && !workload.OverQuota(without) {
		return nil, nil
	}
	return hint.With(fmt.Errorf("the API would refuse its new pods: %w", refusal), "change the budget, or that rule"), nil
}

// hold brings the policy and then the pods to the budget.
func (l *look) hold(ctx context.Context) error {
	why, err := l.blocks(ctx)
	if err != nil {
		return err
	}
	if why != nil && l.installed.exists() && l.Goal.Entry.Equal(l.Goal.Previous) && !l.Goal.Planning {
		l.Set(plan.Refused, why)
		l.Next = l.installed.remove(plan.Follow, "removed "+l.installed.refs[0].String()+", as it would keep new pods from starting")
		return nil
	} else if why != nil {
		return why
	}
	policy, binding := policyOf(l.Goal.Name, l.version, l.Live, l.budgeted), bindingOf(l.Goal.Name, l.version)
	if l.Check = l.checkResizes; !l.installed.has(policy) {
		l.Check = func(ctx context.Context) error {
			if err := l.installed.write(ctx, policy, binding, true); err != nil {
				return plan.DryRunFailed(err)
			}
			return l.checkResizes(ctx)
		}
		l.Next = &plan.Action{Done: "wrote " + l.installed.refs[0].String(), Do: func(ctx context.Context) error { return l.installed.write(ctx, policy, binding, false) }}
		l.warnOfRestarts()
		return nil
	}
	if l.Goal.InProgress && !l.Goal.Planning {
		// A policy takes a moment to come into force, and a pod made meanwhile is resized with the others.
		if pod, err := l.try(ctx, l.Live, true); err == nil && (moveOf(pod, l.budgeted).after != nil || pod.Annotations[noteAnnotation] == "") && pod.Spec.Resources == nil {
			l.WaitFor("the policy to take effect")
			return nil
		}
	}
	l.resize()
	return nil
}

// revert takes the policy away, and then gives the pods their owner's requests.
func (l *look) revert(ctx context.Context) error {
	if l.installed.exists() {
		l.Next = l.installed.remove(plan.Repair, "removed "+l.installed.refs[0].String())
		l.warnOfRestarts()
		return nil
	}
	if pod, err := l.try(ctx, l.Live, true); err == nil && pod.Annotations[noteAnnotation] != "" && !l.Goal.Planning {
		l.WaitFor("the policy to go out of effect")
		return nil
	}
	if l.resize(); l.Next != nil || l.State == plan.Waiting {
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
