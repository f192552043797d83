package agent

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
)

func TestAConditionIsLoggedWhenItBegins(t *testing.T) {
	var out strings.Builder
	j := &journal{log: slog.New(slog.NewTextHandler(&out, nil))}
	for _, pass := range []struct {
		name, entries string
		whole         bool
		lines         int
	}{
		{"it begins", "a a", true, 1},
		{"it lasts", "a", true, 0},
		{"a pass is cut short", "", false, 0},
		{"it still lasts", "a", true, 0},
		{"another entry has it", "a b", true, 1},
		{"it ends", "", true, 0},
		{"it returns", "a", true, 1},
	} {
		out.Reset()
		for entry := range strings.FieldsSeq(pass.entries) {
			j.problem(slog.LevelWarn, entry, errors.New("drift"))
		}
		j.turn(pass.whole)
		if strings.Count(out.String(), "\n") != pass.lines {
			t.Errorf("%s: want %d lines, got:\n%s", pass.name, pass.lines, &out)
		}
	}
}

func TestAnOutageIsLoggedOnceWhateverItsReasons(t *testing.T) {
	var out strings.Builder
	j := &journals{log: slog.New(slog.NewTextHandler(&out, nil))}
	j.answered()
	j.outage(errors.New("refused"))
	j.outage(errors.New("starting"))
	j.answered()
	j.answered()
	if lines := strings.Split(strings.TrimSpace(out.String()), "\n"); len(lines) != 2 || !strings.Contains(lines[0], "refused") || !strings.Contains(lines[1], "is answering") {
		t.Errorf("want its start and its end, got:\n%s", &out)
	}
}
