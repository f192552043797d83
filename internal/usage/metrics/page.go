package metrics

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/fit"
	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/usage"
)

// The names and labels here are a contract: they may be added to, never changed.

const prefix = "k3s_budget_"

// A gauge is a family of series. One that is an amount has a family for each resource.
type gauge struct{ name, help string }

var (
	clusterUp   = gauge{"cluster_up", "Whether the cluster could be read. Without it, node and entry series are left out."}
	reliefOn    = gauge{"relief_on", "Whether emergency relief is on."}
	hostUse     = gauge{"host", "Use outside pods at the last sample: k3s and the rest, or unsplit where the kubelet cannot tell."}
	allocatable = gauge{"node_allocatable", "What the node offers to pods."}
	requested   = gauge{"node_requested", "What the node's pods request, as it would be without relief."}
	headroom    = gauge{"node_headroom", "Allocatable less requested."}
	wanted      = gauge{"entry_wanted", "A request or limit as the budget has it."}
	live        = gauge{"entry_live", "A budgeted request or limit as the workload has it."}
	entryDrift  = gauge{"entry_drift", "Whether the workload differs from the budget."}
	entryState  = gauge{"entry_state", "How the entry stands, in the words of k3s-budget status."}
)

// page holds the lines of each family, which the format wants together.
type page struct{ lines map[gauge][]string }

var escape = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// add takes labels as names and values in turn.
func (p *page) add(g gauge, value float64, labels ...string) {
	var pairs []string
	for pair := range slices.Chunk(labels, 2) {
		pairs = append(pairs, pair[0]+`="`+escape.Replace(strings.ToValidUTF8(pair[1], "?"))+`"`)
	}
	line := prefix + g.name
	if len(pairs) > 0 {
		line += "{" + strings.Join(pairs, ",") + "}"
	}
	if p.lines == nil {
		p.lines = map[gauge][]string{}
	}
	p.lines[g] = append(p.lines[g], line+" "+strconv.FormatFloat(value, 'f', -1, 64))
}

func (p *page) flag(g gauge, on bool, labels ...string) {
	value := 0.0
	if on {
		value = 1
	}
	p.add(g, value, labels...)
}

// amount takes millicores or bytes.
func (p *page) amount(g gauge, r usage.Resource, value float64, labels ...string) {
	if r == usage.CPU {
		p.add(gauge{g.name + "_cpu_cores", g.help}, math.Round(value*1000)/1e6, labels...)
	} else {
		p.add(gauge{g.name + "_memory_bytes", g.help}, value, labels...)
	}
}

func (p *page) String() string {
	var out strings.Builder
	for _, g := range slices.SortedFunc(maps.Keys(p.lines), func(a, b gauge) int { return strings.Compare(a.name, b.name) }) {
		slices.Sort(p.lines[g])
		fmt.Fprintf(&out, "# HELP %s%s %s\n# TYPE %[1]s%[2]s gauge\n%[4]s\n", prefix, g.name, g.help, strings.Join(p.lines[g], "\n"))
	}
	return out.String()
}

// host gives the whole only where it has no parts, so that a sum counts nothing twice.
func (p *page) host(points []usage.Point) {
	for _, point := range points {
		part := point.Key.Container
		if part == usage.Host {
			if slices.ContainsFunc(points, func(o usage.Point) bool { return o.Resource == point.Resource && o.Key.Container == usage.K3s }) {
				continue
			}
			part = "unsplit"
		}
		p.amount(hostUse, point.Resource, point.Value, "node", point.Key.Name, "part", part)
	}
}

func (p *page) status(s *plan.Status) {
	p.flag(clusterUp, s != nil)
	if s == nil {
		return
	}
	p.flag(reliefOn, !s.ReliefUntil.IsZero())
	for _, node := range s.Plan.Forecast.Nodes {
		for g, amount := range map[gauge]fit.Amount{allocatable: node.Allocatable, requested: node.Requested, headroom: node.Allocatable.Minus(node.Requested)} {
			for _, r := range usage.Resources {
				p.amount(g, r, float64(r.Of(amount)), "node", node.Name)
			}
		}
	}
	for _, c := range s.Plan.Changes {
		name := c.Goal.Name
		p.flag(entryState, true, "entry", name, "state", string(s.Entries[name].State))
		p.flag(entryDrift, c.State != plan.Skipped && c.Differs(), "entry", name)
		p.values(wanted, name, c.Wanted)
		p.values(live, name, c.Now)
	}
}

func (p *page) values(g gauge, entry string, values budget.Values) {
	for field, value := range values {
		section, name := field.Key.Resource()
		if value.None() || section == "" {
			continue
		}
		r, quantity := usage.CPU, value.Quantity()
		amount := quantity.MilliValue()
		if string(name) == usage.Memory.String() {
			r, amount = usage.Memory, quantity.Value()
		}
		p.amount(g, r, float64(amount), "entry", entry, "container", field.Container, "field", section)
	}
}
