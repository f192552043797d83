package recommend

import (
	"context"
	"errors"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/engine"
	"github.com/k3s-budget/k3s-budget/internal/fit"
	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/usage"
	"github.com/k3s-budget/k3s-budget/internal/usage/history"
)

// Gather reads the facts and derives a budget from the wanted one, which is nil with no file.
func Gather(ctx context.Context, e *engine.Engine, wanted *budget.Budget, source history.Reader, least usage.Span, margins Margins) (*Advice, error) {
	if e.API == nil {
		return nil, hint.With(e.Away, "recommend needs the cluster, for limits, autoscalers and free room; k3s-budget usage does without")
	}
	snap, err := e.Store.Load(ctx)
	if err != nil {
		return nil, err
	}
	if wanted == nil {
		wanted = engine.DefaultBudget(snap)
	}
	facts := Facts{Budget: wanted, Least: least, Margins: margins, Relief: snap.Relief.Lasts(), Dropped: snap.Dropped(wanted)}
	if e.Host != nil {
		facts.Node = e.Host.Node
	}
	if facts.Cluster, err = fit.Read(ctx, e.API); err != nil {
		return nil, err
	}
	if facts.Workloads, err = workload.List(ctx, e.API); err != nil {
		return nil, err
	}
	for _, entry := range wanted.Entries {
		if at, _ := budget.AddressOf(entry.Name); at.Custom() {
			if w, err := workload.FromPods(ctx, e.API, at); err != nil {
				return nil, err
			} else if w != nil {
				facts.Workloads = append(facts.Workloads, w)
			}
		}
	}
	if facts.LimitRanges, err = kube.List[corev1.LimitRange](ctx, e.API, kube.LimitRanges.In(""), kube.Selector{}); err != nil {
		return nil, err
	}
	if facts.Quotas, err = kube.List[corev1.ResourceQuota](ctx, e.API, kube.ResourceQuotas.In(""), kube.Selector{}); err != nil {
		return nil, err
	}
	if facts.Usage, err = source.Read(ctx, e.Env, facts.Cluster, facts.Workloads); err != nil {
		return nil, err
	}
	if err := facts.readHazards(ctx, e); err != nil {
		return nil, err
	}
	advice, err := From(facts)
	if err != nil || len(advice.Changes) == 0 {
		return advice, err
	}
	// Only a route knows what its owner will take, and one refusal stops a whole apply.
	if facts.Refused, err = refusals(ctx, e, advice); err != nil || len(facts.Refused) == 0 {
		return advice, err
	}
	return From(facts)
}

func refusals(ctx context.Context, e *engine.Engine, advice *Advice) (map[string]error, error) {
	advised, err := budget.Read("the advised budget", strings.NewReader(advice.Budget))
	if err != nil {
		return nil, err
	}
	p, err := e.Plan(ctx, engine.Request{Budget: advised})
	if err != nil {
		return nil, err
	}
	refused := map[string]error{}
	for _, c := range p.Changes {
		if why := c.Refusal(); why != nil && !errors.Is(why, plan.ErrNotYet) {
			refused[c.Goal.Name] = why
		}
	}
	return refused, nil
}
