package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/k3s-budget/k3s-budget/internal/engine"
	"github.com/k3s-budget/k3s-budget/internal/host/k3s"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/record"
	"github.com/k3s-budget/k3s-budget/internal/report"
)

// maxSteps bounds the writes for one entry in one pass, so that none can starve the rest.
const maxSteps = 8

// pass is one look at everything.
type pass struct {
	*agent
	engine *engine.Engine
	watch  []kube.Ref
	// next is the longest that the agent may sleep afterwards.
	next time.Duration
	// failed says that something could not be done, and is worth trying again soon.
	failed bool
	// answered says that the cluster has served every request so far. Connecting
	// is not enough: a starting API serves its own kinds before it serves k3s's.
	answered bool
	status   status
}

func (a *agent) pass(ctx context.Context) time.Duration {
	p := &pass{agent: a, next: resync}
	err := p.run(ctx)
	if ctx.Err() != nil {
		return 0
	}
	p.report(err)
	if p.answered {
		a.journal.answered()
	}
	a.Supervisor.Status(p.status.line(a.Mode, a.journal.problems()))
	if !p.failed {
		a.retry = 0
	} else {
		a.retry = min(max(2*a.retry, busy), maxRetry)
		p.within(a.retry)
	}
	// What could not be looked at may well still stand.
	a.journal.turn(err == nil && p.answered || a.Options.Offline)
	return p.next
}

func (p *pass) within(d time.Duration) { p.next = min(p.next, d) }

// report logs an error that kept the pass from its work. An absent k3s is normal, and so is being stopped.
func (p *pass) report(err error) {
	switch {
	case err == nil, errors.Is(err, context.Canceled):
		return
	case errors.Is(err, kube.ErrAway):
		p.journal.outage(err)
		p.answered, p.status.waiting = false, "the cluster"
	case errors.Is(err, k3s.ErrAbsent), errors.Is(err, k3s.ErrAgentOnly), errors.Is(err, plan.ErrNotYet):
		p.await(err)
	default:
		p.journal.problem(slog.LevelError, "", err)
	}
	p.failed = true
}

// await logs what k3s has yet to do.
func (p *pass) await(err error) {
	p.journal.problem(slog.LevelInfo, "", fmt.Errorf("waiting: %w", err))
	p.status.waiting = "k3s"
}

func (p *pass) run(ctx context.Context) (err error) {
	if p.engine, err = engine.Open(ctx, p.Options); err != nil {
		return err
	}
	// The watches come before the reads, so that no change falls between them.
	if err := p.files.follow(append(p.engine.Files(), p.Options.BudgetPath())); err != nil {
		p.report(err)
	}
	if p.engine.API != nil {
		p.answered = true
		p.watch = []kube.Ref{record.ConfigMap}
		defer func() { p.objects.follow(ctx, p.engine.API, p.watch) }()
	} else if !p.Options.Offline {
		p.report(p.engine.Away)
	}
	snap, err := p.engine.Record(ctx)
	if err != nil {
		return err
	}
	for _, warning := range snap.Warnings {
		p.journal.problem(slog.LevelWarn, "", warning)
	}
	for _, name := range snap.Names() {
		if err := p.hold(ctx, name); errors.Is(err, kube.ErrAway) {
			return err
		} else if err != nil {
			p.report(fmt.Errorf("%s: %w", name, err))
		}
	}
	if err := p.relieve(ctx, snap.Relief); err != nil {
		p.report(fmt.Errorf("relief: %w", err))
	}
	return p.readBudget(ctx, snap)
}

// hold takes an entry as far toward the record as it can go without waiting.
func (p *pass) hold(ctx context.Context, name string) error {
	if p.fights[name] == nil {
		p.fights[name] = &fight{}
	}
	stance := engine.Stance{DryRun: p.Mode == DryRun, MayRepair: func() error {
		wait, err := p.fights[name].wait(time.Now())
		if err != nil {
			p.within(wait)
		}
		return err
	}}
	for range maxSteps {
		p.Supervisor.Alive()
		step, err := p.engine.Advance(ctx, name, stance)
		if err != nil {
			return err
		}
		if step.Change == nil {
			continue
		}
		for _, problem := range step.Problems {
			p.journal.problem(slog.LevelWarn, name, problem)
		}
		if step.Did != "" {
			p.Log.LogAttrs(ctx, slog.LevelInfo, step.Did, attrs(name, report.Changes(step.Change))...)
		}
		if step.Change.Due() && len(step.Problems) > 0 {
			// What holds a repair back, such as a full node, is not watched.
			p.within(time.Minute)
		}
		if step.Repaired {
			p.fights[name].count(time.Now())
		}
		if !step.Moved {
			p.observe(step)
			return nil
		}
	}
	p.within(busy)
	return nil
}

// observe logs how an entry stands once there is nothing more to write.
func (p *pass) observe(step *engine.Step) {
	c, name := step.Change, step.Change.Goal.Name
	if c.Goal.Entry != nil || c.Goal.Moving || c.Waiting != "" {
		p.watch = append(p.watch, c.Watch...)
	}
	p.status.note(step)
	if c.Skipped != nil && !errors.Is(c.Skipped, kube.ErrAway) {
		p.journal.problem(slog.LevelInfo, name, fmt.Errorf("skipped: %w", c.Skipped))
	}
	for _, problem := range append([]error{c.Refusal, c.Failure, c.Rival}, c.Warnings...) {
		if errors.Is(problem, plan.ErrNotYet) {
			p.report(c.About(problem))
		} else if problem != nil {
			p.journal.problem(slog.LevelWarn, name, problem)
		}
	}
	if p.Mode == DryRun && c.Due() {
		p.journal.state(slog.LevelWarn, "drift, which a dry run leaves", attrs(name, report.Changes(c)))
	}
	switch {
	case step.Item.Pending != nil && p.Mode != DryRun:
		p.within(busy)
	case c.Waiting != "":
		p.within(maxRetry)
	}
	if left := time.Until(step.Item.PausedUntil); left > 0 {
		p.within(left)
	}
}
