package recommend

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/k3s-budget/k3s-budget/internal/usage"
)

const (
	defaultMargin = 25
	// fullHistory has every day of the week in it once.
	fullHistory = 7 * usage.Day
	// firstDayDoubt makes a request twice the use on one day's evidence, with the default margin.
	firstDayDoubt = 0.75
)

// Margin is the share that goes on top of use. It is a command-line flag too,
// and its zero value is the default.
type Margin struct {
	percent int
	set     bool
}

// Margins has one for each usage.Resource.
type Margins [len(usage.Resources)]Margin

func (m Margin) value() int {
	if m.set {
		return m.percent
	}
	return defaultMargin
}

func (m Margin) share() float64 { return float64(m.value()) / 100 }

func (m Margin) String() string { return strconv.Itoa(m.value()) + "%" }

// Set reads a percentage.
func (m *Margin) Set(text string) error {
	percent, err := strconv.Atoi(strings.TrimSuffix(strings.TrimSpace(text), "%"))
	if err != nil || percent < 0 || percent > 1000 {
		return errors.New("write a whole percentage from 0% to 1000%, such as 25%")
	}
	*m = Margin{percent, true}
	return nil
}

// Type names the flag's value.
func (*Margin) Type() string { return "percent" }

// doubt is the share that is added to the margin while history is short. The
// chance that the next day is the busiest so far falls as about one over the
// days seen, and so does this, until it is none at fullHistory.
func doubt(seen usage.Span) float64 {
	days := func(d time.Duration) float64 { return float64(d) / float64(usage.Day) }
	full := days(fullHistory)
	return firstDayDoubt * (full/min(max(days(time.Duration(seen)), 1), full) - 1) / (full - 1)
}
