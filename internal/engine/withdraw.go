package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/record"
)

// Withdraw removes this server's markers and copies, which without an agent
// would freeze the addons at today's version. It is a revert that the record
// never hears of, so other servers go on holding the budget. It returns the
// entries that stay applied by other routes.
func (e *Engine) Withdraw(ctx context.Context, run Run) (outcome *plan.Outcome, staying []string, err error) {
	if e.Host == nil {
		return nil, nil, errors.New("this machine is no k3s server, so it has nothing to withdraw")
	}
	if _, running := e.Agent(); running {
		return nil, nil, hint.With(errors.New("the agent would put the files back"), "stop it first: systemctl stop k3s-budget")
	}
	outcome, staying, err = e.withdraw(ctx, run)
	if commands := e.undoByHand(); err != nil && len(commands) > 0 {
		advice := "the files stay, so these addons will miss k3s upgrades. "
		if errors.Is(err, plan.ErrEviction) {
			advice += "Free some room on the node first. "
		}
		err = hint.With(err, advice+"To undo them by hand, run as root:\n  "+strings.Join(commands, "\n  "))
	}
	return outcome, staying, err
}

func (e *Engine) withdraw(ctx context.Context, run Run) (*plan.Outcome, []string, error) {
	snap, err := e.Store.Load(ctx)
	if kube.Unanswered(err) {
		e.use(nil, err)
		snap, err = e.Store.Load(ctx)
	}
	if err != nil {
		return nil, nil, err
	}
	if snap.Relief.On() {
		run.Warn(hint.With(errors.New("relief is on, and with no agent nothing will end it"), "the lowered pods get their requests back when they are replaced"))
	}
	request, onPods := Request{Revert: true, Names: e.copies()}, viaPods(snap)
	if e.API != nil {
		request.Names = append(request.Names, onPods...)
	} else if len(onPods) > 0 {
		run.Warn(hint.With(fmt.Errorf("the admission policies of %s stay, as %w", strings.Join(onPods, ", "), e.Away), "once k3s is up, run: "+strings.Join(e.undoByHand(), "; ")))
	}
	staying := slices.DeleteFunc(snap.Held(), func(name string) bool {
		_, copied := e.routes.For(plan.Target{Name: name}).Route.(plan.Copier)
		return copied || slices.Contains(onPods, name)
	})
	if len(request.Names) == 0 {
		return nil, staying, nil
	}
	private := record.Record{Items: map[string]record.Item{}}
	for _, name := range request.Names {
		private.Put(name, record.Item{Applied: record.To(snap.Applied(name)), Origin: snap.Items[name].Origin})
	}
	e.Store = record.InMemory(private)
	// With nobody left to hold the budget, k3s's next start would overwrite hand edits anyway.
	run.OverwriteEdits, run.Wait = true, false

	if e.API != nil {
		outcome, silence, err := e.applyInTime(ctx, request, run)
		if silence == nil {
			return outcome, staying, err
		}
		// Handed back all at once, the addons would not make room for each other.
		if outcome != nil && outcome.Plan.Forecast != nil && outcome.Plan.Forecast.Tight && !run.AllowEviction {
			return outcome, staying, fmt.Errorf("%w, and the node is too full to hand the addons back at once", silence)
		}
		e.API, e.Away = nil, silence
	}
	run.Warn(hint.With(fmt.Errorf("removing the files without waiting for k3s: %w", e.Away), "k3s applies its stock files at its next poll or start"))
	request.Names = slices.DeleteFunc(request.Names, func(name string) bool { return slices.Contains(onPods, name) })
	if e.Offline = true; len(request.Names) == 0 {
		return nil, staying, nil
	}
	e.use(nil, e.Away)
	outcome, err := e.Apply(ctx, request, run)
	return outcome, staying, err
}

// applyInTime gives the whole run the time that Apply gives each step. It
// returns silence, and no error, if k3s did not answer or did not finish.
func (e *Engine) applyInTime(ctx context.Context, request Request, run Run) (outcome *plan.Outcome, silence, err error) {
	limit := run.Timeout
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	// The limit must end the run before any step can time out and roll back.
	run.Timeout += time.Minute
	switch outcome, err = e.Apply(limited, request, run); {
	case err == nil || ctx.Err() != nil:
	case limited.Err() != nil:
		return outcome, fmt.Errorf("k3s did not finish within %s", limit), nil
	case kube.Unanswered(err):
		return outcome, err, nil
	}
	return outcome, nil, err
}

// viaPods lists the entries that an admission policy holds.
func viaPods(snap *record.Snapshot) []string {
	return slices.DeleteFunc(snap.Held(), func(name string) bool { return viaOf(goalOf(name, snap.Items[name])) != budget.ViaPods })
}

// undoByHand returns the shell commands that take away all that needs an agent.
func (e *Engine) undoByHand() (commands []string) {
	for _, r := range onDisk[plan.Supervised](e) {
		if _, copies := r.(plan.Copier); copies || e.hasPolicies() {
			commands = append(commands, r.UndoByHand()...)
		}
	}
	return commands
}

func (e *Engine) hasPolicies() bool {
	snap := e.Store.Cached()
	return snap != nil && len(viaPods(snap)) > 0
}
