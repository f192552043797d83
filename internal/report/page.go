package report

import (
	"strings"
	"text/tabwriter"
	"unicode/utf8"
)

// A page is built from headings, sentences, lists and tables, each of which
// has a form for the terminal and one for Markdown.

const width = 80

var markup = func() *strings.Replacer {
	var pairs []string
	for _, r := range "\\`*_[]<>|#&~!$@" {
		pairs = append(pairs, string(r), `\`+string(r))
	}
	return strings.NewReplacer(pairs...)
}()

// text makes anyone's words safe for one line of the present format.
func (p *Printer) text(words string) string {
	if p.Format == Markdown {
		return markup.Replace(line(words))
	}
	return line(words)
}

func (p *Printer) heading(words string) {
	if p.Format == Markdown {
		p.printf("## %s\n\n", p.text(words))
	} else {
		p.printf("%s\n", bold(p.text(words)))
	}
}

// say writes a sentence, folded to the width.
func (p *Printer) say(indent, words string) {
	if p.Format == Markdown {
		p.printf("%s\n\n", p.text(words))
		return
	}
	row := indent
	for word := range strings.FieldsSeq(p.text(words)) {
		if row != indent && utf8.RuneCountInString(row+word) > width {
			p.printf("%s\n", strings.TrimRight(row, " "))
			row = indent + "  "
		}
		row += word + " "
	}
	p.printf("%s\n", strings.TrimRight(row, " "))
}

// item writes one entry of a list.
func (p *Printer) item(words string) {
	if p.Format == Markdown {
		p.printf("- ")
	}
	p.say("  ", words)
}

// gap is the blank line between parts. Markdown's parts bring their own.
func (p *Printer) gap() {
	if p.Format != Markdown {
		p.printf("\n")
	}
}

func (p *Printer) section(heading string, items []string) {
	if len(items) > 0 {
		p.printf("%s\n", heading)
	}
	for _, item := range items {
		p.printf("  %s\n", line(item))
	}
}

// table writes rows in aligned columns, the first as a heading.
func (p *Printer) table(indent string, rows [][]string) {
	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for n, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = p.text(cell)
		}
		if p.Format != Markdown {
			fprintf(columns, "%s\n", strings.Join(cells, "\t"))
			continue
		}
		p.printf("| %s |\n", strings.Join(cells, " | "))
		if n == 0 {
			p.printf("|%s\n", strings.Repeat("---|", len(row)))
		}
	}
	if p.Format == Markdown {
		p.printf("\n")
		return
	}
	_ = columns.Flush() // It writes to memory.
	for i, row := range strings.Split(strings.TrimSuffix(text.String(), "\n"), "\n") {
		if row = strings.TrimRight(row, " "); i == 0 {
			row = bold(row)
		}
		p.printf("%s%s\n", indent, row)
	}
}

// narrow shortens the names in the first column, if the table is too wide.
func (p *Printer) narrow(indent string, rows [][]string) [][]string {
	const least = 16
	left := width - len(indent)
	for column := 1; column < len(rows[0]); column++ {
		widest := 0
		for _, row := range rows {
			widest = max(widest, utf8.RuneCountInString(row[column]))
		}
		left -= widest + 2
	}
	for _, row := range rows {
		row[0] = p.short(row[0], max(left, least))
	}
	return rows
}

// short cuts the middle out of a name that would push a table past the width.
func (p *Printer) short(name string, most int) string {
	runes := []rune(name)
	if p.Format == Markdown || len(runes) <= most {
		return name
	}
	head := (most - 1) / 3
	return string(runes[:head]) + "…" + string(runes[len(runes)-(most-1-head):])
}

// sentence writes one that stays on one line.
func (p *Printer) sentence(words string) {
	if p.printf("%s\n", p.text(words)); p.Format == Markdown {
		p.printf("\n")
	}
}
