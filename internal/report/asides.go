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
	for _, note := range notesOf(pl) {
		p.sentence(note)
	}
	p.skipped(pl)
	if len(pl.Dropped) > 0 {
		p.printf("No longer in the budget, but still in force: %s\nhint: k3s-budget revert NAME undoes one; apply --prune undoes all of them\n", line(strings.Join(pl.Dropped, ", ")))
	}
}

// notesOf gives each note once, with all the entries that it goes for.
func notesOf(pl *plan.Plan) []string {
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
	for i, note := range notes {
		notes[i] = strings.Join(names[note], ", ") + ": " + note
	}
	return notes
}

// folded breaks a sentence into lines that fit a terminal, indenting all but the first.
func folded(sentence string) (lines []string) {
	const width = 80
	for word := range strings.FieldsSeq(sentence) {
		if last := len(lines) - 1; last < 0 {
			lines = append(lines, word)
		} else if len(lines[last])+1+len(word) <= width {
			lines[last] += " " + word
		} else {
			lines = append(lines, "  "+word)
		}
	}
	return lines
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
