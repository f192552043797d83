package e2e

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/k3s-budget/k3s-budget/internal/fit"
	"github.com/k3s-budget/k3s-budget/internal/usage"
	"github.com/k3s-budget/k3s-budget/internal/usage/prometheus"
)

// steadyPast is a steady load as cAdvisor reports it: a scrape gets the last
// reading with that reading's own time, and readings are 10 to 20 s apart.
// The counter starts again halfway, which may cost a minute but not a wrong one.
func steadyPast(pod string, millicores float64, from, to time.Time, scrapeEvery time.Duration) string {
	var out strings.Builder
	random := rand.New(rand.NewPCG(1, uint64(scrapeEvery)))
	scrape, reset := from, from.Add(to.Sub(from)/2)
	for next := from; next.Before(to); {
		at := next
		next = at.Add(10*time.Second + time.Duration(random.IntN(10_000))*time.Millisecond)
		if !scrape.Before(next) {
			continue
		}
		for scrape.Before(next) {
			scrape = scrape.Add(scrapeEvery)
		}
		counted := at.Sub(from)
		if at.After(reset) {
			counted = at.Sub(reset)
		}
		fmt.Fprintf(&out, "container_cpu_usage_seconds_total{namespace=\"default\",pod=%q,container=\"app\"} %f %.3f\n",
			pod, counted.Seconds()*millicores/1000, float64(at.UnixMilli())/1000)
	}
	return out.String()
}

func TestASteadyLoadIsSteadyInPrometheusHoweverItWasScraped(t *testing.T) {
	t.Parallel()
	const millicores, life = 53, 2 * time.Hour
	now := time.Now()
	born := now.Add(-life - 20*time.Minute).Truncate(time.Minute)
	var past strings.Builder
	var keys []usage.Key
	for _, every := range []time.Duration{5 * time.Second, 15 * time.Second, 30 * time.Second, time.Minute} {
		key := usage.Key{Namespace: "default", Kind: "StatefulSet", Name: fmt.Sprint("every-", every)}
		keys = append(keys, key)
		past.WriteString(steadyPast(key.Name+"-0", millicores, born, born.Add(life), every))
	}
	eachStore(t, past.String(), func(t *testing.T, url string) {
		server, err := prometheus.Access{URL: url}.Open()
		must(t, err)
		summary := usage.NewSummary(now, usage.Span(life+40*time.Minute), func(usage.Key) bool { return true })
		_, err = server.Read(t.Context(), summary, prometheus.NewNames(&fit.Cluster{}, keys))
		must(t, err)

		for _, key := range keys {
			cpu := summary.Use(key.With("app"))[usage.CPU]
			if (time.Duration(cpu.Seen) - life).Abs() > 3*time.Minute {
				t.Errorf("%s ran for %s and was seen for %s", key.Name, life, time.Duration(cpu.Seen))
			}
			var wrong []float64
			for _, minute := range cpu.Plot {
				if minute.Minutes > 0 && math.Abs(minute.Peak-millicores) > 0.001*millicores {
					wrong = append(wrong, minute.Peak)
				}
			}
			if len(wrong) > 0 {
				t.Errorf("%s used %dm throughout, but %d minutes read otherwise: %.1f", key.Name, millicores, len(wrong), wrong)
			}
		}
	})
}
