package agent

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/k3s-budget/k3s-budget/internal/fit"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/kube/resize"
	"github.com/k3s-budget/k3s-budget/internal/relief"
)

// raise gives lowered pods their requests back as room comes free. Pods are watched only while one is lowered.
func (t *turn) raise(ctx context.Context) error {
	snap, err := t.engine.Store.Last(ctx)
	if err != nil {
		return errAgain // The record's own task says why.
	}
	if t.Mode == DryRun || t.engine.API == nil {
		return nil
	}
	api, changing := t.engine.API, slices.ContainsFunc(snap.Held(), func(name string) bool { return snap.Items[name].Change != nil })
	if found, err := resize.AnyLowered(ctx, api); !found || err != nil {
		t.objects.follow(t.task, nil)
		return err
	}
	t.objects.follow(t.task, []kube.Ref{kube.Pods.In("")})
	// A pod that ends, or a node that grows, frees room with no event.
	t.within(time.Minute)
	if changing {
		// The room that is free now may be meant for that change.
		t.within(maxRetry)
		return nil
	}
	now, err := fit.Read(ctx, api)
	if err != nil {
		return err
	}
	moves, err := relief.Restore(ctx, api, now, func(pod *fit.Pod) bool {
		return resize.LoweredFor(pod.Pod) == resize.Room || !snap.Relief.Lasts()
	})
	t.logMoves("restored", moves)
	return err
}

func (t *turn) logMoves(verb string, moves []relief.Move) {
	for _, move := range moves {
		if move.Why != nil {
			t.journal.problem(slog.LevelWarn, "", fmt.Errorf("pod %s stays at %dm: %w", move.Pod, move.To, move.Why))
		} else {
			t.Log.Info(verb, "pod", move.Pod.String(), "change", fmt.Sprintf("requests.cpu %dm -> %dm", move.From, move.To))
		}
	}
}
