package engine

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/k3s-budget/k3s-budget/internal/fit"
	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/plan"
)

// Check tries every change without making it, and notes in the plan what it finds.
func (e *Engine) Check(ctx context.Context, p *plan.Plan) error {
	var now *fit.Cluster
	group, together := errgroup.WithContext(ctx)
	if e.API != nil {
		group.Go(func() (err error) { now, err = fit.Read(together, e.API); return err })
	}
	group.Go(func() error { return e.admitAll(together, p, true) })
	if err := group.Wait(); err != nil || now == nil {
		return err
	}
	batches, err := forecast(ctx, p, now)
	if err != nil {
		return err
	}
	for _, verdict := range p.Forecast.Verdicts {
		if err := e.checkShrink(ctx, batches[verdict.Step], verdict); err != nil {
			return err
		}
	}
	return e.mindRestart(ctx, p)
}

// tryWrite returns why a change must not be written, or nil.
func tryWrite(ctx context.Context, c *plan.Change) error {
	if c.Restarts && c.Live != nil && c.Live.Spec.Paused {
		return hint.With(fmt.Errorf("the rollout of %s is paused", c.Live.Ref()), "resume it with kubectl rollout resume")
	}
	if c.Check == nil {
		return nil
	}
	return c.Check(ctx)
}
