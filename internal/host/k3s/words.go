package k3s

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/k3s-budget/k3s-budget/internal/hint"
)

// syntax tells two ways of quoting apart. They differ in what a backslash does.
type syntax int

const (
	unitSyntax  syntax = iota // C escapes, also inside single quotes
	shellSyntax               // POSIX sh
)

const whitespace = " \t\r\n"

var errOpenQuote = errors.New("a quote is never closed")

// splitWords splits a command line. With an error come the words before it.
func splitWords(line string, rules syntax) ([]string, error) {
	var words []string
	for {
		line = strings.TrimLeft(line, whitespace)
		if rest, ok := strings.CutPrefix(line, "\\\n"); ok && rules == shellSyntax {
			line = rest
			continue
		}
		if line == "" {
			return words, nil
		}
		word, rest, err := cutWord(line, rules)
		if err != nil {
			return words, err
		}
		words, line = append(words, word), rest
	}
}

// cutWord unquotes text up to its first bare whitespace.
func cutWord(text string, rules syntax) (word, rest string, err error) {
	var (
		b     strings.Builder
		quote byte
	)
	for text != "" && (quote != 0 || strings.IndexByte(whitespace, text[0]) < 0) {
		c, size := text[0], 1
		switch {
		case c == '\\' && len(text) > 1:
			var meaning string
			meaning, size = unescape(text, quote, rules)
			b.WriteString(meaning)
		case quote == 0 && (c == '\'' || c == '"'):
			quote = c
		case quote != 0 && c == quote:
			quote = 0
		default:
			b.WriteByte(c)
		}
		text = text[size:]
	}
	if quote != 0 {
		return "", "", errOpenQuote
	}
	return b.String(), text, nil
}

// unescape reads the backslash that text starts with, and at least one more
// byte follows. It returns the meaning and how many bytes that took.
func unescape(text string, quote byte, rules syntax) (meaning string, size int) {
	next := text[1]
	if rules == shellSyntax {
		switch {
		case quote == '\'', quote == '"' && strings.IndexByte("\"\\$`\n", next) < 0:
			return `\`, 1
		case next == '\n':
			return "", 2
		}
		return text[1:2], 2
	}
	switch next {
	case '\'', '"':
		return text[1:2], 2
	case 's':
		return " ", 2
	}
	r, multibyte, tail, err := strconv.UnquoteChar(text, 0)
	switch {
	case err != nil:
		return text[:2], 2 // systemd warns, and keeps both
	case multibyte:
		return string(r), len(text) - len(tail)
	}
	return string([]byte{byte(r)}), len(text) - len(tail)
}

func located(words []string, file string) []Setting {
	settings := make([]Setting, len(words))
	for i, word := range words {
		settings[i] = Setting{word, file}
	}
	return settings
}

func quoteError(at directive, key string) error {
	return hint.With(fmt.Errorf("%s:%d: %s: %w", at.file, at.line, key, errOpenQuote),
		"close the quote, and give any # note a line of its own: k3s cannot start with this command")
}
