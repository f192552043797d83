package engine

import (
	"context"
	"errors"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/fit"
	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/record"
	"github.com/k3s-budget/k3s-budget/internal/usage"
	"github.com/k3s-budget/k3s-budget/internal/usage/recommend"
)

// Recommend derives a budget from the wanted one, which is nil with no file, and from history.
func (e *Engine) Recommend(ctx context.Context, wanted *budget.Budget, history History, least usage.Span) (*recommend.Advice, error) {
	if e.API == nil {
		return nil, hint.With(e.Away, "recommend needs the cluster, for limits, autoscalers and free room; k3s-budget usage does without")
	}
	snap, err := e.Record(ctx)
	if err != nil {
		return nil, err
	}
	if wanted == nil {
		wanted = standIn(snap)
	}
	facts := recommend.Facts{Budget: wanted, Least: least, Relief: snap.Relief.Lasts()}
	facts.Dropped = snap.Dropped(wanted)
	if e.Host != nil {
		facts.Node = e.Host.Node
	}
	if facts.Cluster, err = fit.Read(ctx, e.API); err != nil {
		return nil, err
	}
	if facts.Workloads, err = e.workloads(ctx); err != nil {
		return nil, err
	}
	if facts.LimitRanges, err = kube.List[corev1.LimitRange](ctx, e.API, kube.Kind{APIVersion: "v1", Kind: "LimitRange"}.In(""), kube.Selector{}); err != nil {
		return nil, err
	}
	if facts.Quotas, err = kube.List[corev1.ResourceQuota](ctx, e.API, kube.Kind{APIVersion: "v1", Kind: "ResourceQuota"}.In(""), kube.Selector{}); err != nil {
		return nil, err
	}
	if facts.Usage, err = e.usage(ctx, history, facts.Cluster, facts.Workloads); err != nil {
		return nil, err
	}
	advice, err := recommend.From(facts)
	if err != nil || len(advice.Changes) == 0 {
		return advice, err
	}
	// Only a route knows what its owner will take, and one refusal stops a whole apply.
	if facts.Refused, err = e.refusals(ctx, snap, advice); err != nil || len(facts.Refused) == 0 {
		return advice, err
	}
	return recommend.From(facts)
}

func (e *Engine) refusals(ctx context.Context, snap *record.Snapshot, advice *recommend.Advice) (map[string]error, error) {
	advised, err := budget.Read("the advised budget", strings.NewReader(advice.Budget))
	if err != nil {
		return nil, err
	}
	p, err := e.plan(ctx, snap, Request{Budget: advised}, true)
	if err != nil {
		return nil, err
	}
	refused := map[string]error{}
	for _, c := range p.Changes {
		if c.Refusal != nil && !errors.Is(c.Refusal, plan.ErrNotYet) {
			refused[c.Goal.Name] = c.Refusal
		}
	}
	return refused, nil
}
