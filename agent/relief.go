package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/record"
	"github.com/k3s-budget/k3s-budget/internal/relief"
)

// relieve keeps relief going, and ends it on time. Pods are watched only meanwhile.
func (p *pass) relieve(ctx context.Context, terms *record.Relief) error {
	if !terms.Lasts() || p.Mode == DryRun || p.engine.API == nil {
		p.churn = relief.Churn{}
		return nil
	}
	p.status.relief = terms.Until
	p.watch = append(p.watch, kube.Pods.In(""))
	p.within(max(time.Until(terms.Until), busy))
	result, err := p.engine.KeepRelief(ctx, &p.churn)
	if errors.Is(err, kube.ErrStale) {
		p.kick()
		return nil
	}
	if err != nil || result == nil {
		return err
	}
	for _, name := range result.Spared {
		p.journal.problem(slog.LevelWarn, "", hint.With(fmt.Errorf("no longer relieving %s, as its relieved pods are being replaced", name), "pass --exclude for it next time"))
	}
	verb := "relieved"
	if result.Ending {
		verb = "restored"
		p.Log.Info("relief has ended")
	}
	for _, move := range result.Moves {
		if move.Why != nil {
			p.journal.problem(slog.LevelWarn, "", fmt.Errorf("pod %s stays at %dm: %w", move.Pod, move.To, move.Why))
		} else {
			p.Log.Info(verb, "pod", move.Pod.String(), "change", fmt.Sprintf("requests.cpu %dm -> %dm", move.From, move.To))
		}
	}
	return nil
}
