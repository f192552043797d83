package agent

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/k3s-budget/k3s-budget/internal/engine"
	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/usage"
	"github.com/k3s-budget/k3s-budget/internal/usage/metrics"
	"github.com/k3s-budget/k3s-budget/internal/usage/sampler"
)

const (
	// flushEvery is how many samples go into one write, and the most that a kill loses.
	flushEvery = 5
	// lastFlush is how long a stopping agent waits for the disk.
	lastFlush = 3 * time.Second
)

// meter samples and stores use. It shares no lock, client or journal with the
// tasks that hold the budget, so neither can stall the other.
type meter struct {
	options  engine.Options
	exporter *metrics.Exporter
	sampler  sampler.Sampler
	writer   usage.Writer
	api      *kube.Client
	// The store has its own journal, as it is not written in every round.
	kubelets, store journal
}

// measure starts the sampling and the metrics, as far as they are asked for.
func (a *agent) measure(ctx context.Context) (stop func(), err error) {
	ctx, cancel := context.WithCancel(ctx)
	exporter := &metrics.Exporter{Options: a.Options}
	if a.Listen != "" {
		address, err := exporter.Serve(ctx, a.Listen)
		if err != nil {
			cancel()
			return nil, err
		}
		a.Log.Info("serving metrics", "url", "http://"+address+"/metrics")
	}
	if !a.Measure || a.Options.Offline {
		return cancel, nil
	}
	m := &meter{
		options: a.Options, exporter: exporter, writer: usage.Writer{Store: usage.StoreIn(a.state)},
		kubelets: journal{log: a.Log}, store: journal{log: a.Log},
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		m.run(ctx)
	}()
	return func() {
		cancel()
		select {
		case <-done:
		case <-time.After(lastFlush):
		}
	}, nil
}

func (m *meter) run(ctx context.Context) {
	defer m.flush()
	for round := 0; ; round++ {
		m.sample(ctx)
		// The first write comes as soon as there are sure to be rates to show.
		if round%flushEvery == 2 {
			m.flush()
		}
		// Mid-minute, so that no delay moves a sample into its neighbour's minute.
		next := time.Now().Add(sampler.Every / 2).Truncate(sampler.Every).Add(sampler.Every / 2)
		select {
		case <-time.After(time.Until(next)):
		case <-ctx.Done():
			return
		}
	}
}

func (m *meter) sample(ctx context.Context) {
	if m.api == nil {
		// The other loop reports an absent k3s or cluster.
		e, err := engine.Open(ctx, m.options)
		if err != nil || e.API == nil {
			return
		}
		m.api = e.API
	}
	at := time.Now()
	err := m.sampler.Sample(ctx, m.api, func(reading sampler.Reading) {
		m.exporter.Observe(reading.Node, reading.Points)
		m.stored(m.writer.Put(at, reading.Points))
		m.stored(m.writer.PutKills(at, reading.Kills))
		if kube.Unanswered(reading.Err) {
			// The cause is left out, as it names a new port each time.
			reading.Err = hint.With(fmt.Errorf("the kubelet of %s is not answering", reading.Node), "kubectl get --raw /api/v1/nodes/"+reading.Node+"/proxy/stats/summary")
		}
		if reading.Err != nil && ctx.Err() == nil {
			m.kubelets.problem(slog.LevelWarn, "", fmt.Errorf("not measuring: %w", reading.Err))
		}
	})
	if err != nil {
		// k3s may be back with new certificates.
		m.api = nil
	}
	m.kubelets.turn(err == nil)
}

func (m *meter) flush() {
	m.stored(m.writer.Flush())
	m.store.turn(true)
}

func (m *meter) stored(err error) {
	if err != nil {
		m.store.problem(slog.LevelWarn, "", fmt.Errorf("usage history: %w", err))
	}
}
