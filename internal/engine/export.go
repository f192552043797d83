package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/plan"
)

// Export is Plan for what each workload's owner would have to be told, however the entry is held now.
func (e *Engine) Export(ctx context.Context, request Request) (*plan.Plan, error) {
	if e.API == nil {
		return nil, hint.With(e.Away, "export needs the cluster, to find each workload's owner")
	}
	request.exporting = true
	p, err := e.Plan(ctx, request)
	if err != nil {
		return nil, err
	}
	onDisk := func(c *plan.Change) bool { return e.OnDisk(c.Goal.Name) }
	if i := slices.IndexFunc(p.Changes, onDisk); i >= 0 && len(request.Names) > 0 {
		return nil, hint.With(p.Changes[i].About(errors.New("it has no source to commit to")), "keep it in the budget, and run k3s-budget apply")
	}
	p.Changes = slices.DeleteFunc(p.Changes, onDisk)
	if len(request.Names) > 0 {
		err = cmp.Or(p.Refusal(), p.Unread())
	}
	return p, err
}
