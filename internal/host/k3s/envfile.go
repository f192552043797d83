package k3s

import (
	"regexp"
	"strings"
)

// assignment is one KEY=value in an environment file or a shell script.
type assignment struct {
	key, value string
	exported   bool
	line       int
}

var assignmentStart = regexp.MustCompile(`^[ \t]*(export[ \t]+)?([A-Za-z_]\w*)[ \t]*=`)

// assignments skips every line that assigns nothing, as systemd does. Dotenv
// libraries fail on such lines, quote them in the error, and expand $VAR.
func assignments(text string, rules syntax) []assignment {
	var found []assignment
	text = strings.ReplaceAll(text, "\r\n", "\n")
	for line := 1; text != ""; line++ {
		first, _, _ := strings.Cut(text, "\n")
		// systemd knows no "export", and drops the line.
		if m := assignmentStart.FindStringSubmatch(first); m != nil && (m[1] == "" || rules == shellSyntax) {
			value, rest, err := cutValue(text[len(m[0]):], rules)
			if err != nil {
				return found // the open quote swallows the rest of the file
			}
			found = append(found, assignment{m[2], value, m[1] != "", line})
			line += strings.Count(text[:len(text)-len(rest)], "\n")
			text = rest
		}
		_, text, _ = strings.Cut(text, "\n")
	}
	return found
}

// cutValue reads a value. The shell's ends at bare whitespace. systemd's runs
// to the end of the line, and has quotes only where it starts with one.
func cutValue(text string, rules syntax) (value, rest string, err error) {
	if rules == shellSyntax {
		return cutWord(text, shellSyntax)
	}
	text = strings.TrimLeft(text, " \t")
	if strings.HasPrefix(text, `"`) || strings.HasPrefix(text, "'") {
		return cutWord(text, shellSyntax)
	}
	var b strings.Builder
	for text != "" && text[0] != '\n' {
		meaning, size := text[:1], 1
		if text[0] == '\\' && len(text) > 1 {
			meaning, size = unescape(text, 0, shellSyntax)
		}
		b.WriteString(meaning)
		text = text[size:]
	}
	return strings.TrimRight(b.String(), " \t"), text, nil
}
