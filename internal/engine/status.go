package engine

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/k3s-budget/k3s-budget/internal/fit"
	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/host/state"
	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/record"
)

// Agent reports whether this server's agent is running, and its mode.
func (e *Engine) Agent() (mode string, running bool) {
	if e.Host == nil {
		return "", false
	}
	return e.state.Agent()
}

// Status says how the nodes and the budget's entries stand.
func (e *Engine) Status(ctx context.Context, request Request) (*plan.Status, error) {
	status := &plan.Status{Agent: "unknown", Standing: map[string]string{}}
	if mode, running := e.Agent(); running {
		status.Agent = mode
	} else if e.Host != nil {
		status.Agent = "stopped"
	}
	request.glance = true
	var now *fit.Cluster
	var snap *record.Snapshot
	group, together := errgroup.WithContext(ctx)
	if e.API != nil {
		group.Go(func() (err error) { now, err = fit.Read(together, e.API); return err })
	}
	group.Go(func() (err error) {
		if snap, err = e.Record(together); err == nil {
			status.Plan, err = e.plan(together, snap, request, false)
		}
		return err
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	for _, c := range status.Plan.Changes {
		status.Standing[c.Goal.Name] = standingOf(c, snap.Items[c.Goal.Name])
	}
	for _, c := range status.Plan.Changes {
		if c.Restart != nil {
			c.Warnings = append(c.Warnings, c.Restart)
		}
	}
	if now != nil {
		if err := forecast(ctx, status.Plan, now); err != nil {
			return nil, err
		}
	}
	if snap.Relief.Lasts() {
		status.ReliefUntil = snap.Relief.Until
	}
	return status, nil
}

// standingOf sums an entry up in a word that JSON output also uses.
func standingOf(c *plan.Change, item *record.Item) string {
	if item == nil {
		item = &record.Item{}
	}
	switch {
	case c.Skipped != nil:
		return "skipped"
	case item.Pending != nil:
		return "changing"
	case c.Refusal != nil:
		return "refused"
	case c.Restart != nil && !c.Due():
		return "restart-needed"
	case c.Unrecorded && item.Failure != "":
		return "failed"
	case c.Unrecorded && (c.Manual == nil || c.Differs()):
		return "not-applied"
	case time.Now().Before(item.PausedUntil):
		return "paused"
	case c.Differs() || c.Rival != nil:
		return "drifted"
	case c.Unrecorded:
		return "met"
	}
	return "held"
}

// Unattended returns a warning if this server's copies would miss the next upgrade of k3s.
func (e *Engine) Unattended() error {
	if e.Host == nil || len(e.manifests().Held()) == 0 {
		return nil
	}
	switch mode, running := e.Agent(); {
	case !running:
		return hint.With(errors.New("no agent is running on this server, so the budgeted addons will miss k3s upgrades"), "start it: systemctl enable --now k3s-budget")
	case mode == state.DryRun:
		return hint.With(errors.New("the agent runs with --dry-run, so the budgeted addons will miss k3s upgrades"), "remove the flag and restart it")
	}
	return nil
}
