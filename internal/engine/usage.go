package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/k3s-budget/k3s-budget/internal/fit"
	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
	"github.com/k3s-budget/k3s-budget/internal/usage"
	"github.com/k3s-budget/k3s-budget/internal/usage/prometheus"
)

// History says which past to read.
type History struct {
	Window usage.Span
	// Prometheus is a URL, or "" for the agent's store.
	Prometheus string
}

// Usage sets what was used beside what is requested. Without a cluster it has only the first.
func (e *Engine) Usage(ctx context.Context, history History) (*usage.Report, error) {
	if e.API == nil {
		if history.Prometheus != "" {
			return nil, hint.With(e.Away, "--prometheus needs the cluster too, to tell which workload each pod was of")
		}
		report, err := e.usage(ctx, history, &fit.Cluster{}, nil)
		if err == nil {
			report.Warnings = append(report.Warnings, fmt.Errorf("requests are left out: %w", e.Away))
		}
		return report, err
	}
	now, err := fit.Read(ctx, e.API)
	var workloads []*workload.Workload
	if err == nil && history.Prometheus != "" {
		workloads, err = e.workloads(ctx)
	}
	if err != nil {
		return nil, err
	}
	return e.usage(ctx, history, now, workloads)
}

// workloads lists all that a budget can name.
func (e *Engine) workloads(ctx context.Context) ([]*workload.Workload, error) {
	var all []*workload.Workload
	for _, kind := range []kube.Kind{kube.Deployments, kube.StatefulSets, kube.DaemonSets} {
		items, err := kube.List[*workload.Workload](ctx, e.API, kind.In(""), kube.Selector{})
		if err != nil {
			return nil, err
		}
		for _, w := range items {
			// The items of a list do not say their kind.
			w.APIVersion, w.Kind, w.ManagedFields = kind.APIVersion, kind.Kind, nil
		}
		all = append(all, items...)
	}
	return all, nil
}

func (e *Engine) usage(ctx context.Context, history History, now *fit.Cluster, workloads []*workload.Workload) (*usage.Report, error) {
	requests := usage.Requests(now)
	summary := usage.NewSummary(time.Now(), history.Window, func(key usage.Key) bool {
		_, running := requests[key]
		return running || !key.OneOff()
	})
	var warning, err error
	source := "agent"
	if history.Prometheus != "" {
		source = "prometheus"
		warning, err = e.readPrometheus(ctx, history.Prometheus, summary, now, workloads)
	} else {
		warning, err = e.readStore(summary)
	}
	if err != nil {
		return nil, err
	}
	report := summary.Report(requests)
	report.Source, report.Warnings = source, slices.Clone(e.warnings)
	if warning != nil {
		report.Warnings = append(report.Warnings, warning)
	}
	return report, nil
}

func (e *Engine) readStore(summary *usage.Summary) (warning, err error) {
	switch {
	case e.Host == nil:
		return nil, hint.With(errors.New("the history is on the server, where the agent runs"), "run this there, or pass --prometheus URL")
	case summary.To.Sub(summary.From) > usage.Retention:
		return nil, hint.With(fmt.Errorf("the agent keeps %s of history", usage.Span(usage.Retention)), "shorten --window, or pass --prometheus URL")
	}
	if warning, err = usage.StoreIn(e.state).Read(summary); warning != nil || err != nil || summary.Seen() > 0 {
		return warning, err
	}
	advice := "start the agent, or pass --prometheus URL"
	if _, running := e.Agent(); running {
		advice = "the agent stores its first figures within 3 minutes, unless it runs with --measure=false; its log names any fault"
	}
	return hint.With(errors.New("nothing was measured in this window"), advice), nil
}

func (e *Engine) readPrometheus(ctx context.Context, url string, summary *usage.Summary, now *fit.Cluster, workloads []*workload.Workload) (warning, err error) {
	server, err := prometheus.At(url)
	if err != nil {
		return nil, err
	}
	var keys []usage.Key
	for _, w := range workloads {
		keys = append(keys, usage.Key{Namespace: w.Namespace, Kind: w.Kind, Name: w.Name})
	}
	if err := server.Read(ctx, summary, prometheus.NewNames(now, keys)); err != nil {
		return nil, err
	}
	switch {
	case summary.Seen() == 0:
		return hint.With(fmt.Errorf("%s has no series of this cluster's containers in this window", server),
			"have it scrape each kubelet's /metrics/cadvisor, for container_cpu_usage_seconds_total and container_memory_working_set_bytes"), nil
	case slices.ContainsFunc(summary.Keys(), usage.Key.IsHost):
		return nil, nil
	case e.Host == nil:
		return hint.With(fmt.Errorf("%s has no series of what runs outside pods", server), "run this on the server, where the agent measures that"), nil
	}
	// Many setups drop the series of cgroups that are not pods.
	summary.Keep = usage.Key.IsHost
	return usage.StoreIn(e.state).Read(summary)
}
