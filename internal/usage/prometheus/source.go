// Package prometheus reads a history of use from cAdvisor's series in a
// Prometheus, in the same minutes that the agent would have measured.
package prometheus

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/k3s-budget/k3s-budget/internal/usage"
)

// page keeps each query far below Prometheus's limits on points and samples.
const page = 6 * time.Hour

const (
	containers = `container!="",container!="POD",pod!=""`
	cgroups    = `id=~"/|/kubepods|/kubepods.slice|/k3s|/system.slice/k3s[^/]*[.]service"`
)

const cpuSeconds = `container_cpu_usage_seconds_total{%[2]s}`

// The first term of each covers about a minute, and the second takes over where
// scrapes are too far apart for that. The outer max counts a container once,
// however many jobs scrape it.
//
// A bare selector repeats an ended series' last sample for five minutes. Memory
// uses ranges instead, and for CPU the repeat gives 0/0, which >= 0 drops.
//
// CPU does without rate, which reads low on cAdvisor's uneven timestamps: it
// takes a long step at the window's edge for the end of the series. A counter
// that starts again leaves a gap, as it does in the agent's history.
var expressions = [...]string{
	usage.CPU: `1000 * max by (%[1]s) (` +
		`(` + cpuSeconds + ` - ` + cpuSeconds + ` offset 1m)` +
		` / (timestamp(` + cpuSeconds + `) - timestamp(` + cpuSeconds + ` offset 1m)) >= 0` +
		` or (irate(` + cpuSeconds + `[150s]) >= 0 unless resets(` + cpuSeconds + `[150s]) > 0))`,
	usage.Memory: `max by (%[1]s) (max_over_time(container_memory_working_set_bytes{%[2]s}[1m])) > 0` +
		` or max by (%[1]s) (max_over_time(container_memory_working_set_bytes{%[2]s}[2m])) > 0`,
}

// Read adds the summary's window to it.
func (s *Server) Read(ctx context.Context, into *usage.Summary, names *Names) error {
	for start := into.From.Truncate(time.Hour); start.Before(into.To); start = start.Add(page) {
		// The agent samples at mid-minute too.
		first, last := start.Add(30*time.Second), start.Add(min(page, into.To.Sub(start))-30*time.Second)
		hours := map[int64]*usage.Hour{}
		put := func(at time.Time, p usage.Point) {
			hour := at.Truncate(time.Hour).Unix()
			if hours[hour] == nil {
				hours[hour] = usage.NewHour(at)
			}
			hours[hour].Put(at, p)
		}
		for _, r := range usage.Resources {
			inPods, err := s.query(ctx, fmt.Sprintf(expressions[r], "namespace,pod,container", containers), first, last)
			if err != nil {
				return err
			}
			for _, series := range inPods {
				if key, ok := names.workload(series.Metric["namespace"], series.Metric["pod"]); ok {
					key = key.With(series.Metric["container"])
					series.each(func(at time.Time, value float64) { put(at, usage.Point{Key: key, Resource: r, Value: value}) })
				}
			}
			onHosts, err := s.query(ctx, fmt.Sprintf(expressions[r], "id,node,kubernetes_io_hostname,instance", cgroups), first, last)
			if err != nil {
				return err
			}
			for moment, figures := range byNode(onHosts, names) {
				for _, p := range figures.Points(moment.node, r) {
					put(moment.at, p)
				}
			}
		}
		for _, hour := range hours {
			into.Add(hour)
		}
	}
	return nil
}

type nodeMinute struct {
	node string
	at   time.Time
}

func byNode(all []series, names *Names) map[nodeMinute]usage.Cgroups {
	figures := map[nodeMinute]usage.Cgroups{}
	for _, s := range all {
		// Each way of scraping kubelets has its own label for the node.
		labels := []string{s.Metric["node"], s.Metric["kubernetes_io_hostname"], s.Metric["instance"]}
		i := slices.IndexFunc(labels, func(label string) bool { return names.node(label) != "" })
		if i < 0 {
			continue
		}
		node := names.node(labels[i])
		s.each(func(at time.Time, value float64) {
			c := cmp.Or(figures[nodeMinute{node, at}], usage.Cgroups{Node: -1, Pods: -1, K3s: -1})
			switch s.Metric["id"] {
			case "/":
				c.Node = value
			case "/kubepods", "/kubepods.slice":
				c.Pods = value
			default:
				c.K3s = max(c.K3s, value)
			}
			figures[nodeMinute{node, at}] = c
		})
	}
	return figures
}
