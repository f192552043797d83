package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/k3s-budget/k3s-budget/internal/fit"
	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/host/state"
	"github.com/k3s-budget/k3s-budget/internal/record"
	"github.com/k3s-budget/k3s-budget/internal/relief"
)

const needsPods = "relief changes running pods, so it needs the cluster"

func (e *Engine) survey(ctx context.Context) (*record.Snapshot, *fit.Cluster, error) {
	if e.API == nil {
		return nil, nil, hint.With(e.Away, needsPods)
	}
	snap, err := e.Record(ctx)
	if err != nil {
		return nil, nil, err
	}
	now, err := fit.Read(ctx, e.API)
	return snap, now, err
}

// Relieve lowers pods on the given terms or, for a preview, only says which.
func (e *Engine) Relieve(ctx context.Context, terms record.Relief, preview bool) (*relief.Result, error) {
	snap, now, err := e.survey(ctx)
	if err == nil {
		err = cmp.Or(relief.Possible(now), relief.CheckExclusions(now, terms.Exclude))
	}
	if err != nil {
		return nil, err
	}
	result := &relief.Result{Preview: preview, Relieved: len(relief.Relieved(now))}
	if earlier := snap.Relief; earlier.On() {
		// Prolonging relief must not lower the pods that it has been sparing.
		result.Until, terms.Spared = earlier.Until, earlier.Spared
		terms.Exclude = slices.Compact(slices.Sorted(slices.Values(slices.Concat(terms.Exclude, earlier.Exclude))))
	}
	result.Moves = relief.Plan(now, &terms)
	if !preview {
		result.Until, result.Changed = terms.Until, true
		if err := e.update(ctx, func(snap *record.Snapshot) error { snap.SetRelief(terms); return nil }); err != nil {
			return nil, err
		}
		if err := relief.Lower(ctx, e.API, result.Moves, &terms); err != nil {
			return nil, hint.With(err, "relief is on, and some pods are lowered: run this again, or relief off")
		}
	}
	result.Pending = relief.Outlook(now, result.Moves)
	return result, nil
}

// EndRelief stops relief and restores the pods, as far as there is room.
func (e *Engine) EndRelief(ctx context.Context) (*relief.Result, error) {
	if e.API == nil {
		return nil, hint.With(e.Away, needsPods)
	}
	result := &relief.Result{Ending: true}
	// Until it is marked as over, any agent finishes the restoring if this dies.
	end := func(over bool) error {
		return e.update(ctx, func(snap *record.Snapshot) error {
			if terms := snap.Relief; terms.Lasts() && (!over || !terms.On()) {
				result.Changed = true
				snap.SetRelief(record.Relief{Millicores: terms.Millicores, Until: time.Now().Add(-time.Hour).UTC(), Over: over})
			}
			return nil
		})
	}
	if err := end(false); err != nil {
		return nil, err
	}
	err := e.locked(ctx, func(ctx context.Context) error {
		now, err := fit.Read(ctx, e.API)
		if err == nil {
			result.Moves, err = relief.Restore(ctx, e.API, now)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	result.Changed = result.Changed || slices.ContainsFunc(result.Moves, func(m relief.Move) bool { return m.To != m.From })
	return result, end(true)
}

// KeepRelief is the agent's part: it lowers new pods while relief is on, and
// ends it when its time is up. It returns nil while there is none.
func (e *Engine) KeepRelief(ctx context.Context, churn *relief.Churn) (*relief.Result, error) {
	snap, now, err := e.survey(ctx)
	switch {
	case err != nil || !snap.Relief.Lasts():
		return nil, err
	case !snap.Relief.On():
		return e.EndRelief(ctx)
	}
	terms := *snap.Relief
	result := &relief.Result{Until: terms.Until}
	result.Spared = slices.DeleteFunc(churn.Observe(now, time.Now()), func(name string) bool { return slices.Contains(terms.Spared, name) })
	if len(result.Spared) > 0 {
		terms.Spared = append(terms.Spared, result.Spared...)
		snap.SetRelief(terms)
		if err := e.locked(ctx, snap.Save); err != nil {
			return nil, err
		}
	}
	result.Moves = slices.DeleteFunc(relief.Plan(now, &terms), func(m relief.Move) bool { return m.Why != nil })
	if len(result.Moves) == 0 {
		return result, nil
	}
	err = e.locked(ctx, func(ctx context.Context) error {
		if err := snap.Current(ctx); err != nil {
			return err
		}
		return relief.Lower(ctx, e.API, result.Moves, &terms)
	})
	if err != nil {
		return nil, err
	}
	churn.Lowered(result.Moves, time.Now())
	// Another server may have ended relief while these pods were being lowered.
	if after, err := e.Record(ctx); err != nil || after.Relief.On() {
		return result, err
	}
	return e.EndRelief(ctx)
}

// Unending returns a warning if nothing is known to end relief when its time is up.
func (e *Engine) Unending() error {
	if mode, running := e.Agent(); running && mode != state.DryRun {
		return nil
	}
	return hint.With(errors.New("no agent is running here, so nothing will end relief, or lower new pods"), "run k3s-budget relief off when the emergency is over")
}
