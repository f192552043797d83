package report

import (
	"fmt"
	"strings"

	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/plan"
)

// asides says what a plan leaves to the operator.
func (p *Printer) asides(pl *plan.Plan) {
	p.skipped(pl)
	// The entries of one Helm release share their long advice.
	advised := map[string]string{}
	for _, c := range pl.Changes {
		if c.State == plan.Manual && c.Differs() {
			why, advice := c.About(c.Reason), hint.Of(c.Reason)
			if first, ok := advised[advice]; ok && strings.Contains(advice, "\n") {
				why = hint.With(why, "as for "+first)
			} else {
				advised[advice] = c.Goal.Name
			}
			explain(p.Out, "Skipped ", why)
		}
	}
	if len(pl.Dropped) > 0 {
		p.printf("No longer in the budget, but still in force: %s\nhint: k3s-budget revert NAME undoes one; apply --prune undoes all of them\n", line(strings.Join(pl.Dropped, ", ")))
	}
}

// skipped gives each reason once, with all the entries that it goes for.
func (p *Printer) skipped(pl *plan.Plan) {
	var reasons []error
	names := map[string][]string{}
	key := func(why error) string { return why.Error() + hint.Of(why) }
	for _, c := range pl.Changes {
		if c.State != plan.Skipped {
			continue
		}
		why := key(c.Reason)
		if names[why] = append(names[why], c.Goal.Name); len(names[why]) == 1 {
			reasons = append(reasons, c.Reason)
		}
	}
	for _, why := range reasons {
		explain(p.Out, "Skipped ", fmt.Errorf("%s: %w", strings.Join(names[key(why)], ", "), why))
	}
}
