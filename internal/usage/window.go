package usage

import (
	"fmt"
	"time"

	"github.com/k3s-budget/k3s-budget/internal/kube/units"
)

// Day is the unit that time.Duration lacks.
const Day = 24 * time.Hour

const longest = 90 * Day

// Span is a length of history in whole minutes, written as 7d, 36h or 1d12h.
// It is a command-line flag too.
type Span time.Duration

// String gives the two largest units, rounded down.
func (s Span) String() string {
	d := time.Duration(s)
	large, small, names := d/time.Hour, d%time.Hour/time.Minute, "hm"
	if d >= Day {
		large, small, names = d/Day, d%Day/time.Hour, "dh"
	}
	switch {
	case large == 0:
		return fmt.Sprintf("%dm", small)
	case small == 0:
		return fmt.Sprintf("%d%c", large, names[0])
	}
	return fmt.Sprintf("%d%c%d%c", large, names[0], small, names[1])
}

// Set reads a span.
func (s *Span) Set(text string) error {
	var length units.Duration
	err := length.Set(text)
	total := time.Duration(length)
	if err != nil || total < time.Minute || total > longest {
		return fmt.Errorf("write a length from 1m to %s, such as 7d, 36h or 90m", Span(longest))
	}
	*s = Span(total.Truncate(time.Minute))
	return nil
}

// Type names the flag's value.
func (*Span) Type() string { return "duration" }
