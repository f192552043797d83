package units

import (
	"errors"
	"strconv"
	"strings"
	"time"
)

// Duration is a flag's length of time. It may begin with days, which time.Duration lacks.
type Duration time.Duration

// Set reads a length such as 90s, 36h or 1d12h.
func (d *Duration) Set(text string) error {
	days, rest, hasDays := strings.Cut(strings.ToLower(strings.TrimSpace(text)), "d")
	if !hasDays {
		days, rest = "0", days
	} else if rest == "" {
		rest = "0"
	}
	n, badDays := strconv.ParseUint(days, 10, 16)
	hours, badRest := time.ParseDuration(rest)
	total := time.Duration(n)*24*time.Hour + hours
	if badDays != nil || badRest != nil || hasDays && (hours < 0 || total < 0) {
		return errors.New("write a length with its unit, such as 90s, 30m, 2h or 1d")
	}
	*d = Duration(total)
	return nil
}

func (d *Duration) String() string { return time.Duration(*d).String() }

// Type names the flag's value.
func (*Duration) Type() string { return "duration" }
