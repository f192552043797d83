package report

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/plan"
)

// asides says what holds each entry where there is a choice, and what a plan leaves to the operator.
func (p *Printer) asides(pl *plan.Plan) {
	p.notes(pl)
	p.skipped(pl)
	if len(pl.Dropped) > 0 {
		p.printf("No longer in the budget, but still in force: %s\nhint: k3s-budget revert NAME undoes one; apply --prune undoes all of them\n", line(strings.Join(pl.Dropped, ", ")))
	}
}

// notes gives each note once, with all the entries that it goes for.
func (p *Printer) notes(pl *plan.Plan) {
	var notes []string
	names := map[string][]string{}
	for _, c := range pl.Changes {
		if c.Note == "" || !c.Writable() {
			continue
		}
		if names[c.Note] = append(names[c.Note], c.Goal.Name); len(names[c.Note]) == 1 {
			notes = append(notes, c.Note)
		}
	}
	for _, note := range notes {
		p.sentence(strings.Join(names[note], ", ") + ": " + note)
	}
}

// leftOut reports whether a change is one that apply skips.
func leftOut(c *plan.Change) bool {
	return c.State == plan.Skipped || c.State == plan.Manual && c.Differs()
}

// countSkipped ends the output of a plan that leaves entries out.
func (p *Printer) countSkipped(pl *plan.Plan) {
	if n := len(slices.DeleteFunc(slices.Clone(pl.Changes), func(c *plan.Change) bool { return !leftOut(c) })); n > 0 {
		p.printf("%s of %s skipped.\n", strconv.Itoa(n), entries(len(pl.Changes)))
	}
}

func entries(n int) string {
	if n == 1 {
		return "1 entry"
	}
	return strconv.Itoa(n) + " entries"
}

// skipped gives each reason once, with all the entries that it goes for.
func (p *Printer) skipped(pl *plan.Plan) {
	var reasons []error
	names := map[string][]string{}
	key := func(why error) string { return why.Error() + hint.Of(why) }
	for _, c := range pl.Changes {
		if !leftOut(c) {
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
