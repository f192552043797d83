package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/engine"
	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/host/disk"
	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/record"
	"github.com/k3s-budget/k3s-budget/internal/report"
)

// readBudget deals with the wanted budget. A broken file stops nothing: what
// was applied has already been held.
func (p *pass) readBudget(ctx context.Context, snap *record.Snapshot) error {
	// Read first, so that an edit in between is seen again rather than missed.
	file, _ := disk.Read(p.Options.BudgetPath()) // ReadBudget reports the same faults.
	wanted, err := p.Options.ReadBudget(nil)
	if err != nil {
		p.journal.problem(slog.LevelError, "", err)
		return nil
	}
	if p.Mode == Apply && (wanted != nil || len(snap.Items) == 0) {
		if applied, err := p.applyOnce(ctx, wanted, file, snap); applied || err != nil {
			return err
		}
	}
	return p.logDiff(ctx, wanted, snap)
}

// logDiff logs how the wanted budget differs from the applied one.
func (p *pass) logDiff(ctx context.Context, wanted *budget.Budget, snap *record.Snapshot) error {
	differs := func(e *budget.Entry) bool { return !e.Equal(snap.Applied(e.Name)) }
	if wanted != nil && len(wanted.Entries) == len(snap.Held()) && !slices.ContainsFunc(wanted.Entries, differs) {
		return nil
	}
	pl, err := p.engine.Observe(ctx, engine.Request{Budget: wanted})
	if err != nil {
		return err
	}
	for _, c := range pl.Changes {
		item := snap.Items[c.Goal.Name]
		switch {
		case !c.Unrecorded || !c.Writable() || item != nil && item.Pending != nil:
		case c.Refusal != nil && !errors.Is(c.Refusal, plan.ErrNotYet):
			p.journal.problem(slog.LevelWarn, c.Goal.Name, fmt.Errorf("apply would refuse: %w", c.Refusal))
		case c.Refusal != nil:
			p.report(c.About(c.Refusal))
		default:
			p.status.unapplied = append(p.status.unapplied, c.Goal.Name)
			p.journal.state(slog.LevelInfo, "not applied", append(attrs(c.Goal.Name, report.Changes(c)), slog.String("hint", "sudo k3s-budget apply")))
		}
	}
	for _, name := range pl.Dropped {
		p.journal.problem(slog.LevelInfo, name, hint.With(errors.New("no longer in the budget, but still held"), "sudo k3s-budget revert "+name))
	}
	return nil
}

// edit names one content of the budget file, as tried on one cluster. It is
// stored so that a restart of the agent does not undo a revert.
type edit struct {
	Version int    `json:"version"`
	Cluster string `json:"cluster"`
	Budget  string `json:"budget"`
	// Awaited are the entries that k3s had yet to install, which alone are tried again.
	Awaited []string `json:"awaited,omitempty"`
}

// applyOnce applies an edit that has not been tried, and reports whether it ran.
func (p *pass) applyOnce(ctx context.Context, wanted *budget.Budget, file disk.File, snap *record.Snapshot) (bool, error) {
	this := edit{Version: 1, Budget: disk.Sum(file.Data)}
	if p.engine.API != nil {
		this.Cluster = p.engine.API.ID
	} else if !p.Options.Offline {
		return false, nil
	}
	stored, err := disk.Read(p.state.Path("agent.json"))
	if err != nil {
		return false, err
	}
	var last edit
	// A damaged note costs no more than applying the same budget again.
	if err := record.Decode(stored.Data, &last); errors.Is(err, record.ErrNewer) {
		return false, fmt.Errorf("%s: %w", stored.Path, err)
	}
	paused := func(name string) bool { return time.Now().Before(snap.Items[name].PausedUntil) }
	tried := last.Cluster == this.Cluster && last.Budget == this.Budget
	if tried && len(last.Awaited) == 0 || slices.ContainsFunc(snap.Held(), paused) {
		return false, nil
	}
	request := engine.Request{Budget: wanted}
	if tried && wanted != nil {
		request.Budget = &budget.Budget{Source: wanted.Source, Entries: slices.DeleteFunc(slices.Clone(wanted.Entries),
			func(e *budget.Entry) bool { return !slices.Contains(last.Awaited, e.Name) })}
	}
	outcome, err := p.engine.Apply(ctx, request, engine.Run{
		Wait: true, Timeout: engine.DefaultTimeout,
		Progress: func(name, text string) {
			p.Supervisor.Alive()
			p.Supervisor.Status("Applying " + name + ": " + text)
			p.journal.state(slog.LevelInfo, text, attrs(name, ""))
		},
		Warn: func(err error) { p.journal.problem(slog.LevelWarn, "", err) },
	})
	if outcome != nil {
		for _, c := range outcome.Plan.Changes {
			if errors.Is(c.Skipped, plan.ErrNotYet) && err == nil {
				this.Awaited, p.watch = append(this.Awaited, c.Goal.Name), append(p.watch, c.Watch...)
				p.await(c.About(c.Skipped))
			} else if outcome.States[c.Goal.Name] == plan.Applied {
				p.Log.LogAttrs(ctx, slog.LevelInfo, "applied", attrs(c.Goal.Name, report.Changes(c))...)
			}
		}
	}
	if engine.Passing(err) || ctx.Err() != nil {
		return true, err
	}
	if err != nil {
		p.journal.problem(slog.LevelError, "", fmt.Errorf("this edit of the budget is not applied, and will not be tried again: %w", err))
	}
	if tried && slices.Equal(this.Awaited, last.Awaited) {
		return false, nil
	}
	p.kick()
	text, err := json.Marshal(this)
	if err != nil {
		return true, err
	}
	return true, disk.Write(stored.Path, text, time.Now())
}
