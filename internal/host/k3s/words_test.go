package k3s

import (
	"slices"
	"strings"
	"testing"
)

var commandLines = []struct {
	line        string
	unit, shell []string
}{
	{" a\tb  ", []string{"a", "b"}, []string{"a", "b"}},
	{`--a="b c"'d' ''`, []string{"--a=b cd", ""}, []string{"--a=b cd", ""}},
	{`'it'\''s'`, []string{"it's"}, []string{"it's"}},
	{`'a\tb' "\x41\s\""`, []string{"a\tb", `A "`}, []string{`a\tb`, `\x41\s"`}},
	{`a\ b \`, []string{`a\ b`, `\`}, []string{"a b", `\`}},
	{`"\u00e9" é`, []string{"é", "é"}, []string{`\u00e9`, "é"}},
}

func TestUnitsAndShellsSplitByTheirOwnRules(t *testing.T) {
	for _, tt := range commandLines {
		for rules, want := range map[syntax][]string{unitSyntax: tt.unit, shellSyntax: tt.shell} {
			if got, err := splitWords(tt.line, rules); err != nil || !slices.Equal(got, want) {
				t.Errorf("%q by rules %d: got %q, %v; want %q", tt.line, rules, got, err, want)
			}
		}
	}
}

func FuzzWordsSurviveQuotingAgain(f *testing.F) {
	for _, tt := range commandLines {
		f.Add(tt.line)
	}
	quoting := map[syntax]*strings.Replacer{
		unitSyntax:  strings.NewReplacer("'", `'\''`, `\`, `\\`),
		shellSyntax: strings.NewReplacer("'", `'\''`),
	}
	f.Fuzz(func(t *testing.T, line string) {
		for rules, quote := range quoting {
			words, _ := splitWords(line, rules)
			words = append(words, line)
			var quoted strings.Builder
			for _, word := range words {
				quoted.WriteString(" '" + quote.Replace(word) + "'")
			}
			if again, err := splitWords(quoted.String(), rules); err != nil || !slices.Equal(again, words) {
				t.Errorf("%q by rules %d: got %q, %v; want %q", quoted.String(), rules, again, err, words)
			}
		}
	})
}
