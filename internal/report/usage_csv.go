package report

import (
	"encoding/csv"
	"regexp"
	"slices"
	"strconv"

	"github.com/k3s-budget/k3s-budget/internal/usage"
	"github.com/k3s-budget/k3s-budget/internal/usage/review"
)

// csvColumns are a contract: columns may be added at the end, never renamed or moved.
var csvColumns = []string{
	"type", "namespace", "kind", "name", "container", "resource", "unit", "pods",
	"allocatable", "request", "limit", "used", "p95", "peak", "recommended", "freed", "seen_seconds", "risk",
}

var csvUnits = [...]string{usage.CPU: "millicores", usage.Memory: "bytes"}

// formula finds where a spreadsheet would see one begin. In many locales it splits cells at semicolons.
var formula = regexp.MustCompile(`(^|;)([\s\p{Z}"]*[-=+@＝＋－＠])`)

// usageCSV is one table, whose first column says what each row is.
func (p *Printer) usageCSV(r *review.Review) {
	table := [][]string{csvColumns}
	add := func(cells map[string]string) {
		row := make([]string, len(csvColumns))
		for i, column := range csvColumns {
			row[i] = formula.ReplaceAllString(line(cells[column]), "$1'$2")
		}
		table = append(table, row)
	}
	for _, node := range r.Nodes {
		for _, resource := range usage.Resources {
			load := loadOf(r, node, resource)
			cells := map[string]string{
				"type": "node", "name": node.Name, "resource": resource.String(), "unit": csvUnits[resource],
				"allocatable": number(&load.Allocatable), "request": number(&load.Requested), "used": number(load.Used), "recommended": number(load.Recommended),
			}
			if load.Recommended != nil {
				cells["freed"] = number(new(max(0, load.Requested-*load.Recommended)))
			}
			add(cells)
		}
	}
	for _, risk := range r.Risks {
		add(map[string]string{"type": "risk", "name": risk.Workload, "container": risk.Container, "risk": risk.Why})
	}
	for _, resource := range usage.Resources {
		for _, row := range slices.Concat(r.Hosts, r.Sorted(resource)) {
			use := advisedUseOf(r, row, resource)
			cells := map[string]string{
				"type": "host", "namespace": row.Namespace, "kind": row.Kind, "name": row.Name, "container": row.Container,
				"resource": resource.String(), "unit": csvUnits[resource], "request": number(use.Request), "limit": number(use.Limit),
				"p95": number(use.P95), "peak": number(use.Peak), "recommended": number(use.Recommended), "seen_seconds": number(&use.SeenSeconds),
			}
			if !row.IsHost() {
				cells["type"] = "container"
			}
			if row.Pods > 0 {
				cells["pods"] = strconv.Itoa(row.Pods)
			}
			add(cells)
		}
	}
	_ = csv.NewWriter(p.Out).WriteAll(table) // A closed pipe has nobody left to tell.
}

func number[N int64 | float64](value *N) string {
	if value == nil {
		return ""
	}
	return strconv.FormatFloat(float64(*value), 'f', -1, 64)
}
