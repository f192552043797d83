package helmchart

import (
	"fmt"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/plan"
)

var counterpart = map[budget.Key]budget.Key{
	budget.RequestsCPU: budget.LimitsCPU, budget.LimitsCPU: budget.RequestsCPU,
	budget.RequestsMemory: budget.LimitsMemory, budget.LimitsMemory: budget.RequestsMemory,
}

// checkLimits refuses a request above the limit that the next Job will pass,
// which the live workload need not have yet, or any more.
func (l *look) checkLimits(goal plan.Goal) error {
	values, keys := budgeted(goal), l.keys(goal)
	for _, field := range values.Fields() {
		other, path := budget.Field{Container: field.Container, Key: counterpart[field.Key]}, keys[field].Path
		if other.Key == "" || values.Has(other) || values[field].None() || len(path) < 2 {
			continue
		}
		path = leaf(path[:len(path)-2], other.Key)
		theirs, given := l.chart.values.merged.Quantity(path)
		source := l.chart.values.sourceOf(path)
		if !given && l.release != nil {
			theirs, _ = l.release.Values.Defaults.Quantity(path)
			source = "the chart"
		}
		ours, side := values[field].Quantity(), "above"
		order := ours.Cmp(theirs.Quantity())
		if field.Key == budget.LimitsCPU || field.Key == budget.LimitsMemory {
			order, side = -order, "below"
		}
		if !theirs.None() && order > 0 {
			return hint.With(fmt.Errorf("%s of %s is %s the %s that %s sets, so the Helm Job would fail", field.Key, values[field], side, other.Key, source),
				fmt.Sprintf("budget %s too, or change one of the two", other.Key))
		}
	}
	return nil
}

// overrides says which values of someone else's the budget outranks.
func (l *look) overrides(goal plan.Goal) []error {
	var warnings []error
	values, keys := budgeted(goal), l.keys(goal)
	for _, field := range values.Fields() {
		path := keys[field].Path
		if theirs, given := l.chart.values.merged.Quantity(path); given && !theirs.Equal(values[field]) {
			warnings = append(warnings, fmt.Errorf("the budget overrides %s in %s, which is left as it is and counts again after a revert", path, l.chart.values.sourceOf(path)))
		}
	}
	return warnings
}
