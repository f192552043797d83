package prometheus

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// A value may lack its quotes, since a shell takes them away.
var matcher = pattern(`^([a-zA-Z_]\w*)\s*(=~|!~|!=|=)\s*` +
	`("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|` + "`[^`]*`|[^\\s\"'`,{}=~][^\\s\"'`,{}=]*" + `)\s*(?:,\s*|$)`)

// parseSelector returns each matcher written afresh, so that a value stays text in a query.
func parseSelector(text string) ([]string, error) {
	rest := strings.TrimSpace(text)
	if strings.HasPrefix(rest, "{") && strings.HasSuffix(rest, "}") {
		rest = strings.TrimSpace(rest[1 : len(rest)-1])
	}
	var matchers []string
	for rest != "" {
		found := matcher().FindStringSubmatch(rest)
		if found == nil {
			return nil, fmt.Errorf("%q is not a label matcher", rest)
		}
		label, operator := found[1], found[2]
		value, err := unquote(found[3])
		if err != nil {
			return nil, fmt.Errorf("the value of %s has an unknown escape; a backslash is written twice", label)
		}
		if label == "__name__" {
			return nil, errors.New("it cannot choose the metric")
		}
		if strings.HasSuffix(operator, "~") {
			if _, err := regexp.Compile(value); err != nil {
				return nil, fmt.Errorf("the value of %s: %w", label, err)
			}
		}
		matchers, rest = append(matchers, label+operator+strconv.Quote(value)), rest[len(found[0]):]
	}
	return matchers, nil
}

// unquote follows PromQL, which has Go's strings and allows single quotes for double.
func unquote(value string) (string, error) {
	switch value[0] {
	case '"', '`':
		return strconv.Unquote(value)
	case '\'':
		return strconv.Unquote(`"` + strings.NewReplacer(`\\`, `\\`, `\"`, `\"`, `\'`, `'`, `"`, `\"`).Replace(value[1:len(value)-1]) + `"`)
	}
	return value, nil
}

// matching returns what goes between a query's braces: its own matchers and the user's.
func (s *Server) matching(own ...string) string {
	return strings.Join(append(own, s.selector...), ",")
}
