// Package manpage writes the man page from the commands' own help, so that it cannot go stale.
package manpage

import (
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// roff is a man page in the making.
type roff struct{ strings.Builder }

var roffEscapes = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, "\n", "\n"+`\&`)

// add writes requests, and then text that roff takes as nothing but text.
func (r *roff) add(requests, text string) {
	r.WriteString(requests + `\&` + roffEscapes.Replace(text) + "\n")
}

func (r *roff) paragraphs(text string) {
	for paragraph := range strings.SplitSeq(text, "\n\n") {
		if paragraph != "" {
			r.add(".PP\n", paragraph)
		}
	}
}

func (r *roff) flags(set *pflag.FlagSet) {
	set.VisitAll(func(f *pflag.Flag) {
		if f.Hidden {
			return
		}
		value, usage := pflag.UnquoteUsage(f)
		name := strings.TrimSpace("--" + f.Name + " " + value)
		if f.Shorthand != "" {
			name = "-" + f.Shorthand + ", " + name
		}
		if value != "" && f.DefValue != "" {
			usage += " (default " + f.DefValue + ")"
		}
		r.add(".TP\n.B ", name)
		r.add("", usage)
	})
}

func (r *roff) example(text string) {
	if text != "" {
		r.add(".PP\n.EX\n", text)
		r.WriteString(".EE\n")
	}
}

func (r *roff) commands(parent *cobra.Command) {
	for _, cmd := range parent.Commands() {
		if cmd.Hidden {
			continue
		}
		r.add(".SS ", cmd.UseLine())
		r.paragraphs(cmd.Short + ".\n\n" + cmd.Long)
		r.flags(cmd.LocalFlags())
		r.example(cmd.Example)
		r.commands(cmd)
	}
}

// Of returns the page of a program, in roff.
func Of(root *cobra.Command) string {
	var r roff
	r.WriteString(".TH K3S-BUDGET 1\n.nh\n.ad l\n.SH NAME\nk3s-budget \\- " + strings.ToLower(root.Short[:1]) + root.Short[1:] + "\n")
	r.add(".SH SYNOPSIS\n", "k3s-budget [COMMAND] [flags]")
	r.WriteString(".SH DESCRIPTION\n")
	r.paragraphs(root.Long)
	r.example(root.Example)
	r.add(".SH OPTIONS\n", "k3s-budget --version prints the version. Every command takes these flags:")
	r.flags(root.PersistentFlags())
	r.WriteString(".SH COMMANDS\n")
	r.commands(root)
	r.WriteString(".SH FILES\n")
	for _, file := range [][2]string{
		{"/etc/k3s-budget/budget.yaml", "The budget."},
		{"/etc/default/k3s-budget", "The flags of the agent that k3s-budget.service runs."},
		{"/var/lib/k3s-budget", "This server's state."},
		{"/usr/share/doc/k3s-budget", "The manual."},
	} {
		r.add(".TP\n.I ", file[0])
		r.add("", file[1])
	}
	return r.String()
}
