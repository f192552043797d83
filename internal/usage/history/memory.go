package history

import (
	"fmt"
	"slices"
	"time"

	"github.com/k3s-budget/k3s-budget/internal/usage"
)

// noMemory explains a history that has CPU and no memory, since a reading of 0 is kept as a gap.
func noMemory(report *usage.Report) error {
	// A container that is ending may read 0 for a moment.
	const moment = usage.Span(5 * time.Minute)
	rows := slices.Concat(report.Hosts, report.Containers)
	nowhere := !slices.ContainsFunc(rows, func(row usage.Row) bool { return row.Use[usage.Memory].Seen > 0 })
	for _, row := range rows {
		if cpu := row.Use[usage.CPU].Seen; row.Use[usage.Memory].Seen > 0 || cpu == 0 || cpu <= moment && !nowhere {
			continue
		}
		if row.IsHost() {
			return usage.NoMemory(row.Name)
		}
		return usage.NoMemory(fmt.Sprintf("the node of %s/%s", row.Namespace, row.Name))
	}
	return nil
}
