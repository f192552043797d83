// Package history reads past use, from the agent's store or from Prometheus,
// and sets it beside what the cluster's pods request now.
package history

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/k3s-budget/k3s-budget/internal/fit"
	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/usage"
	"github.com/k3s-budget/k3s-budget/internal/usage/prometheus"
)

// Source says which past to read, and where.
type Source struct {
	Window usage.Span
	// Prometheus is nil for the agent's store.
	Prometheus *prometheus.Server
}

// Reader is a Source, or something that stands in front of one.
type Reader interface {
	Read(ctx context.Context, env plan.Env, now *fit.Cluster, workloads []*workload.Workload) (*usage.Report, error)
}

// Usage sets what was used beside what is requested. Without a cluster it has only the first.
func (s Source) Usage(ctx context.Context, env plan.Env) (*usage.Report, error) {
	if env.API == nil {
		if s.Prometheus != nil {
			return nil, hint.With(env.Away, "--prometheus needs the cluster too, to tell which workload each pod belonged to")
		}
		report, err := s.Read(ctx, env, &fit.Cluster{}, nil)
		if err == nil {
			report.Warnings = append(report.Warnings, fmt.Errorf("requests are left out: %w", env.Away))
		}
		return report, err
	}
	now, err := fit.Read(ctx, env.API)
	var workloads []*workload.Workload
	if err == nil && s.Prometheus != nil {
		workloads, err = workload.List(ctx, env.API)
	}
	if err != nil {
		return nil, err
	}
	return s.Read(ctx, env, now, workloads)
}

// Read is Usage for a cluster that has been read already.
func (s Source) Read(ctx context.Context, env plan.Env, now *fit.Cluster, workloads []*workload.Workload) (*usage.Report, error) {
	requests := usage.Requests(now)
	summary := usage.NewSummary(time.Now(), s.Window, func(key usage.Key) bool {
		_, running := requests[key]
		return running || !key.OneOff()
	})
	var warning, err error
	var gaps prometheus.Gaps
	source := "agent"
	if s.Prometheus != nil {
		source = "prometheus"
		if gaps, err = s.Prometheus.Read(ctx, summary, namesOf(now, workloads)); err == nil {
			warning, err = fillIn(env, s.Prometheus, summary)
		}
	} else {
		warning, err = readStore(env, summary)
	}
	if err != nil {
		return nil, err
	}
	report := summary.Report(requests)
	report.Attach(now)
	report.Source, report.Warnings = source, slices.Clone(env.Warnings)
	report.Partial, report.Fault = gaps.Partial != nil, cmp.Or(gaps.Fault, noMemory(report))
	if report.Seen == 0 && s.Prometheus != nil {
		report.Fault, warning = cmp.Or(report.Fault, gaps.Partial, warning), nil
	}
	for _, w := range slices.Compact([]error{gaps.Partial, report.Fault, warning}) {
		if w != nil {
			report.Warnings = append(report.Warnings, w)
		}
	}
	return report, nil
}

func readStore(env plan.Env, summary *usage.Summary) (warning, err error) {
	switch {
	case env.Host == nil:
		return nil, hint.With(errors.New("the history is on the server, where the k3s-budget agent runs"), "run this there, or pass --prometheus URL")
	case summary.To.Sub(summary.From) > usage.Retention:
		return nil, hint.With(fmt.Errorf("the agent keeps %s of history", usage.Span(usage.Retention)), "shorten --window, or pass --prometheus URL")
	}
	if warning, err = usage.StoreIn(env.StateDir).Read(summary); warning != nil || err != nil || summary.Seen() > 0 {
		return warning, err
	}
	advice := "start the k3s-budget agent, or pass --prometheus URL"
	if _, running := env.StateDir.Agent(); running {
		advice = "the agent stores its first figures within 3 minutes, unless it runs with --measure=false; journalctl -u k3s-budget shows any errors"
	}
	return hint.With(errors.New("nothing was measured in this window"), advice), nil
}

func namesOf(now *fit.Cluster, workloads []*workload.Workload) *prometheus.Names {
	var keys []usage.Key
	for _, w := range workloads {
		keys = append(keys, usage.WorkloadKey(w))
	}
	return prometheus.NewNames(now, keys)
}

// fillIn adds what Prometheus lacked from the agent's store, or says what is missing.
func fillIn(env plan.Env, server *prometheus.Server, summary *usage.Summary) (warning, err error) {
	switch {
	case summary.Seen() == 0:
		return hint.With(fmt.Errorf("%s has no series of this cluster's containers in this window", server),
			"check any --prometheus-selector, and have it scrape each kubelet's /metrics/cadvisor, for container_cpu_usage_seconds_total and container_memory_working_set_bytes"), nil
	case slices.ContainsFunc(summary.Keys(), usage.Key.IsHost):
		return nil, nil
	case env.Host == nil:
		return hint.With(fmt.Errorf("%s has no series of what runs outside pods", server), "run this on the server, where the agent measures that"), nil
	}
	// Many setups drop the series of cgroups that are not pods.
	summary.Keep = usage.Key.IsHost
	return usage.StoreIn(env.StateDir).Read(summary)
}
