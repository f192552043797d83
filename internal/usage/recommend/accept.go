package recommend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/engine"
	"github.com/k3s-budget/k3s-budget/internal/fit"
	"github.com/k3s-budget/k3s-budget/internal/kube/resize"
	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/route/pods"
	"github.com/k3s-budget/k3s-budget/internal/usage"
)

// accepted returns advice that apply will take whole. Only a route knows what its
// owner allows, so the advice is planned and narrowed until nothing stands against
// it. Each round moves an entry to its pods or leaves it out, so the rounds end.
func accepted(ctx context.Context, e *engine.Engine, facts Facts) (*Advice, error) {
	for {
		advice, err := From(facts)
		if err != nil || len(advice.Changes) == 0 {
			return advice, err
		}
		advised, err := budget.Read("the advised budget", strings.NewReader(advice.Budget))
		if err != nil {
			return nil, err
		}
		p, err := e.Plan(ctx, engine.Request{Budget: advised})
		if err != nil {
			return nil, err
		}
		against := objections(e, p, advice, facts.Cluster)
		// What the check finds, such as a lack of room, passes with time, and is no reason for via: pods.
		policies := ""
		if len(against) > 0 {
			policies, err = pods.Version(ctx, e.API)
		} else if err = e.Check(ctx, p); err == nil {
			against = objections(e, p, advice, facts.Cluster)
		}
		if err != nil {
			return nil, err
		}
		if len(against) == 0 {
			cpu, memory := p.Net()
			advice.Freed = fit.Amount{CPU: -cpu, Memory: -memory}
			if why := p.Refusal(); why != nil && !errors.Is(why, plan.ErrNotYet) && !readOnly(why) {
				advice.Warnings = append(advice.Warnings, fmt.Errorf("apply will refuse an entry that the budget had already: %w", why))
			}
			return advice, nil
		}
		facts.heed(against, advised, policies != "")
	}
}

// heed moves each entry to its pods where that gets round the objection, and otherwise leaves it out.
func (f *Facts) heed(against map[string]objection, advised *budget.Budget, hasPolicyAPI bool) {
	for name, o := range against {
		if o.ofOwner && hasPolicyAPI && advised.Entry(name).CanGoViaPods() {
			f.OnPods[name] = true
		} else {
			f.Refused[name] = o.why
		}
	}
}

// objection is why apply would not carry an entry out. ofOwner says that via: pods may get round it.
type objection struct {
	why     error
	ofOwner bool
}

// objections judges the entries that have advice, by their names in it.
func objections(e *engine.Engine, p *plan.Plan, advice *Advice, now *fit.Cluster) map[string]objection {
	all := map[string]objection{}
	for _, c := range p.Changes {
		// A plan knows a workloads entry that is an addon by the addon's name.
		at, _ := budget.AddressOf(c.Goal.Name)
		addon := at.String() != c.Goal.Name
		i := slices.IndexFunc(advice.Changes, func(change Change) bool {
			if !addon || change.Entry == c.Goal.Name {
				return change.Entry == c.Goal.Name
			}
			other, _ := budget.AddressOf(change.Entry)
			return other.Same(at) && other.Kind != "CronJob"
		})
		if i < 0 {
			continue
		}
		if o := objectionTo(c, e.OnDisk(c.Goal.Name), now); o.why != nil {
			all[advice.Changes[i].Entry] = o
		}
	}
	return all
}

func objectionTo(c *plan.Change, onDisk bool, now *fit.Cluster) objection {
	// An entry that is applied cannot change its way without a revert.
	free := !onDisk && c.Goal.Previous == nil
	switch {
	case errors.Is(c.Reason, plan.ErrNotYet), c.State == plan.Manual && onDisk, readOnly(c.Reason):
		// It applies once k3s is up, or on a server.
		return objection{}
	case c.State == plan.Manual:
		return objection{fmt.Errorf("it belongs to %s", c.Owner), free}
	case c.State == plan.Refused:
		return objection{c.Reason, free}
	case !c.Writable():
		return objection{why: c.Reason}
	case len(c.Edits) > 0:
		return objection{why: errors.New("it has hand edits, which would be lost")}
	case c.InPlace && c.Live != nil:
		return objection{why: unresizable(c, now)}
	}
	return objection{}
}

var mayNotWrite = regexp.MustCompile(`cannot (create|patch|update) resource`)

// readOnly reports whether a refusal is of the kubeconfig, and so says nothing of the advice.
func readOnly(err error) bool {
	return apierrors.IsForbidden(err) && mayNotWrite.MatchString(err.Error())
}

// unresizable says why a running pod could not take an entry's requests, which verify would hold against it.
func unresizable(c *plan.Change, now *fit.Cluster) (why error) {
	for _, pod := range now.Pods {
		after := resize.Original(pod.Pod)
		if usage.WorkloadKey(c.Live) != usage.KeyOf(pod) || pod.DeletionTimestamp != nil || workload.PodValues(&after.Spec, c.Wanted).Equal(c.Wanted) {
			continue
		}
		after = after.DeepCopy()
		workload.SetValues(&after.Spec, c.Wanted)
		why = cmp.Or(why, resize.Hindrance(pod.Pod, after))
	}
	if why != nil {
		return fmt.Errorf("via: pods cannot resize its pod, as %w", why)
	}
	return nil
}
