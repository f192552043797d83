package report

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/k3s-budget/k3s-budget/internal/usage"
	"github.com/k3s-budget/k3s-budget/internal/usage/review"
)

const (
	sparkWidth = 14
	timeLayout = "2006-01-02 15:04 MST"
)

var resourceTitles = [...]string{usage.CPU: "CPU", usage.Memory: "Memory"}

// Usage writes the conclusion, and then what was used beside what is requested.
func (p *Printer) Usage(r *review.Review) {
	for _, warning := range r.Warnings {
		p.Warn(warning)
	}
	switch p.Format {
	case JSON:
		emit(p, p.usageJSON(r))
	case HTML:
		p.usagePage(r)
	case CSV:
		p.usageCSV(r)
	default:
		p.conclusion(r)
		p.usageTables(r)
	}
}

func (p *Printer) usageTables(r *review.Review) {
	p.say("", coverage(r.Report))
	if r.Seen == 0 {
		return
	}
	for _, resource := range usage.Resources {
		rows := [][]string{{"NAME", "REQUEST", "P95", "PEAK", "SEEN", "LAST " + r.Window().String()}}
		for _, row := range slices.Concat(r.Hosts, r.Sorted(resource)) {
			stat := row.Use[resource]
			request, p95, peak := figures(row, resource)
			rows = append(rows, []string{rowName(row), request, p95, peak, share(stat.Seen, r.Window()), sparkline(stat)})
		}
		p.gap()
		p.heading(resourceTitles[resource])
		p.table("", rows)
	}
	p.gap()
	p.say("", usageLegend)
}

const usageLegend = "Figures are for one pod, the busiest. A host is all that runs outside pods, and its request is what the node reserves."

func coverage(r *usage.Report) string {
	from := "the agent"
	if r.Source == "prometheus" {
		from = "Prometheus"
	}
	return fmt.Sprintf("Seen %s (%s) of the %s up to %s, by %s.", r.Seen, share(r.Seen, r.Window()), r.Window(), r.To.Local().Format(timeLayout), from)
}

// share rounds down, so that only a whole window reads 100%.
func share(seen, window usage.Span) string {
	percent := 100 * int64(time.Duration(seen).Minutes()) / int64(time.Duration(window).Minutes())
	if percent == 0 && seen > 0 {
		return "<1%"
	}
	return fmt.Sprint(percent, "%")
}

func rowName(row usage.Row) string {
	name := row.Namespace + "/" + row.Name
	switch {
	case row.IsHost() && row.Container == usage.Host:
		return "host " + row.Name
	case row.IsHost():
		return "host " + row.Name + ": " + row.Container
	case row.Sole:
		return name
	}
	return name + ": " + row.Container
}

func requestOf(row usage.Row, r usage.Resource) int64 {
	if row.Request == nil {
		return 0
	}
	return r.Of(*row.Request)
}

func figures(row usage.Row, r usage.Resource) (request, p95, peak string) {
	request, p95, peak = "-", "-", "-"
	if row.Request != nil {
		request = r.Requested(requestOf(row, r))
	}
	if stat := row.Use[r]; stat.Seen > 0 {
		p95, peak = r.Used(stat.P95), r.Used(stat.Peak)
	}
	return request, p95, peak
}

// sparkline draws the peak of each step, from zero to the peak of all. A dot is a gap.
func sparkline(stat usage.Stat) string {
	if stat.Seen == 0 {
		return ""
	}
	bars, steps := []rune("▁▂▃▄▅▆▇█"), min(sparkWidth, len(stat.Plot))
	var out strings.Builder
	for i := range steps {
		bar := '·'
		for _, bin := range stat.Plot[i*len(stat.Plot)/steps : (i+1)*len(stat.Plot)/steps] {
			if bin.Minutes > 0 {
				bar = max(bar, bars[int(math.Round(float64(len(bars)-1)*bin.Peak/max(stat.Peak, 1e-9)))])
			}
		}
		out.WriteRune(bar)
	}
	return out.String()
}
