package report

import (
	"strings"

	"github.com/fatih/color"

	"github.com/k3s-budget/k3s-budget/internal/plan"
)

type verdictJSON struct {
	envelope
	Budget    string            `json:"budget"`
	Differs   bool              `json:"differs"`
	Entries   []statusEntryJSON `json:"entries"`
	Unchecked *problem          `json:"unchecked,omitempty"`
}

// Verdict says whether each entry is carried, and how it is not.
func (p *Printer) Verdict(v *plan.Status) {
	p.together(func() { p.caveats(v.Plan) })
	if p.Format == JSON {
		out := verdictJSON{p.envelope(nil), v.Plan.Source, v.Faulty(), []statusEntryJSON{}, problemOf(v.Plan.Unchecked)}
		for _, c := range v.Plan.Changes {
			out.Entries = append(out.Entries, statusEntryOf(v, c))
		}
		emit(p, out)
		return
	}
	if len(v.Plan.Changes) == 0 {
		p.printf("Nothing to verify (%s).\n", line(v.Plan.Source))
	}
	for _, c := range v.Plan.Changes {
		if faults := v.Entries[c.Goal.Name].Faults; len(faults) > 0 {
			p.section(p.outScreen.paint(color.FgRed, "differs")+"  "+line(c.Goal.Name), faults)
		} else if c.State != plan.Skipped {
			var values []string
			for _, row := range c.Rows() {
				values = append(values, row.Label+" "+row.Wanted.String())
			}
			if c.Goal.Entry != nil && len(c.Goal.Entry.Patches) > 0 {
				values = append(values, "patches")
			}
			p.printf("%s       %s: %s\n", p.outScreen.paint(color.FgGreen, "ok"), line(c.Goal.Name), line(strings.Join(values, ", ")))
		}
	}
	p.asides(v.Plan)
}
