// Package report writes plans and their results, for people and for programs.
// Results go to standard output; progress and warnings go to standard error.
package report

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"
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

	outScreen, errScreen screen
	mask                 mask
	// mu keeps the clock of Track from drawing amid other output.
	mu       sync.Mutex
	progress progress
	// took is how long the tracked run lasted.
	took     time.Duration
	said     map[string]bool
	warnings []problem
	// warned is how many of the warnings have been shown. The rest wait while gathering is set.
	warned    int
	gathering bool
	// answered is set once the JSON object has been written.
	answered bool
}

// NewPrinter returns a Printer whose errors, warnings and log show no credentials from a URL or from args.
func NewPrinter(out, err io.Writer, args []string) *Printer {
	m := newMask(args)
	return &Printer{Out: out, Err: maskedWriter{m, err}, Format: Text, mask: m, outScreen: screenOf(out), errScreen: screenOf(err)}
}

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
