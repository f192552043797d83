package report

import (
	"github.com/k3s-budget/k3s-budget/internal/kube/units"
	"github.com/k3s-budget/k3s-budget/internal/usage/recommend"
)

// adviceJSON is in millicores or bytes, and its request is the one before.
type adviceJSON struct {
	Entry       string `json:"entry"`
	Container   string `json:"container,omitempty"`
	Field       string `json:"field"`
	Recommended int64  `json:"recommended"`
	Evidence    string `json:"evidence"`
	useJSON
}

type recommendJSON struct {
	envelope
	historyJSON
	Budget  string       `json:"budget"`
	Changes []adviceJSON `json:"changes"`
	Notes   []string     `json:"notes"`
}

// Recommend writes the advised budget, and nothing else, to standard output.
func (p *Printer) Recommend(advice *recommend.Advice) {
	for _, warning := range advice.Warnings {
		p.Warn(warning)
	}
	if p.Format == JSON {
		out := recommendJSON{p.envelope(nil), historyOf(advice.Usage), advice.Budget, []adviceJSON{}, list(advice.Notes)}
		for _, c := range advice.Changes {
			out.Changes = append(out.Changes, adviceJSON{c.Entry, c.Field.Container, string(c.Field.Key), c.To, c.Comment, useOf(c.Use, &c.From)})
		}
		emit(p, out)
		return
	}
	p.printf("%s", Plain(advice.Budget))
	for _, note := range advice.Notes {
		fprintf(p.Err, "note: %s\n", line(note))
	}
	fprintf(p.Err, "%s %s advised.\n", coverage(advice.Usage), units.Count(len(advice.Changes), "change"))
}
