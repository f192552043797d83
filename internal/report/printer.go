// Package report writes plans and their results, for people and for programs.
// Results go to standard output; progress and warnings go to standard error.
package report

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"

	"github.com/fatih/color"

	"github.com/k3s-budget/k3s-budget/internal/hint"
)

// Format is a value of the -o flag.
type Format string

// Every command has Text and JSON.
const (
	Text     Format = "text"
	JSON     Format = "json"
	Markdown Format = "markdown"
	HTML     Format = "html"
	CSV      Format = "csv"
)

// Printer writes one command's output.
type Printer struct {
	Out, Err io.Writer
	Format   Format

	mask     mask
	said     map[string]bool
	progress string
	warnings []problem
	// answered is set once the JSON object has been written.
	answered bool
}

// NewPrinter returns a Printer whose errors, warnings and log show no credentials from a URL or from args.
func NewPrinter(out, err io.Writer, args []string) *Printer {
	m := newMask(args)
	return &Printer{Out: out, Err: maskedWriter{m, err}, Format: Text, mask: m}
}

// The library turns these off when standard output is no terminal, and for NO_COLOR.
var (
	bold   = color.New(color.Bold).Sprint
	red    = color.New(color.FgRed).Sprint
	green  = color.New(color.FgGreen).Sprint
	cyan   = color.New(color.FgCyan).Sprint
	yellow = color.New(color.FgYellow).Sprint
)

// Plain spells out the characters that a terminal would obey rather than show.
// File names, manifests and events are all other people's text.
func Plain(text string) string {
	var out strings.Builder
	for _, r := range text {
		if r == '\n' || r == '\t' || unicode.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return out.String()
}

// line is Plain for text that must not start a line of its own.
func line(text string) string {
	return oneLine.Replace(Plain(text))
}

var oneLine = strings.NewReplacer("\n", `\n`, "\t", `\t`)

func (p *Printer) printf(format string, args ...string) { fprintf(p.Out, format, args...) }

func fprintf(w io.Writer, format string, args ...string) {
	values := make([]any, len(args))
	for i, arg := range args {
		values[i] = arg
	}
	// A closed pipe has nobody left to tell.
	_, _ = fmt.Fprintf(w, format, values...)
}

func explain(w io.Writer, label string, err error) {
	fprintf(w, "%s%s\n", label, line(err.Error()))
	if advice := hint.Of(err); advice != "" {
		fprintf(w, "hint: %s\n", strings.ReplaceAll(Plain(advice), "\n", "\n      "))
	}
}

// Progress says what is happening to an entry, unless that has just been said.
func (p *Printer) Progress(name, text string) {
	if text = line(name + ": " + text); text != p.progress {
		p.progress = text
		fprintf(p.Err, "%s\n", text)
	}
}

// Warn reports a problem that does not end the command, once.
func (p *Printer) Warn(err error) {
	if err == nil || p.said[err.Error()] {
		return
	}
	if p.said == nil {
		p.said = map[string]bool{}
	}
	p.said[err.Error()], p.warnings = true, append(p.warnings, *problemOf(err))
	explain(p.Err, "warning: ", err)
}

// Fail reports the error that ended the command.
func (p *Printer) Fail(err error) {
	explain(p.Err, "error: ", err)
	if p.Format == JSON && !p.answered {
		emit(p, p.envelope(err))
	}
}
