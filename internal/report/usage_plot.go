package report

import (
	"fmt"
	"strings"
	"time"

	"github.com/k3s-budget/k3s-budget/internal/usage"
)

// level is a line across a plot.
type level struct {
	name  string
	value int64
}

// axisTop is a round figure above what a plot shows, whose half is round too.
// A limit far above the rest is left off the scale, as it would flatten the plot.
func axisTop(r usage.Resource, most, limit float64) int64 {
	if limit <= 3*most {
		most = max(most, limit)
	}
	unit, factor, steps := int64(1), int64(10), []int64{2, 4, 6, 8, 10, 12, 16}
	if r == usage.Memory {
		unit, factor, steps = 1<<20, 2, []int64{4, 6}
	}
	// The bound keeps an absurd request from overflowing.
	for most = min(1.03*most, 1<<56); ; unit *= factor {
		for _, step := range steps {
			if float64(step*unit) >= most {
				return step * unit
			}
		}
	}
}

// mark is a point on the time axis, at a share of its length.
type mark struct {
	at    float64
	label string
}

// timeMarks falls on midnights, or within the day for a short window. There
// are at most seven, which is what fits on a phone.
func timeMarks(from, to time.Time) (marks []mark) {
	const most, day = 7, 24 * 60
	window := to.Sub(from)
	step := (int(window.Minutes()) + most*day - 1) / (most * day) * day
	for _, minutes := range []int{720, 360, 180, 60, 30, 10, 5, 1} {
		if window <= time.Duration(minutes)*time.Minute*(most-1) {
			step = minutes
		}
	}
	// Counting on the wall clock keeps to midnight across a change to summer time.
	for minute := 0; ; minute += step {
		at := time.Date(from.Year(), from.Month(), from.Day(), 0, minute, 0, 0, from.Location())
		if !at.Before(to) {
			return marks
		}
		layout := "15:04"
		if minute%day == 0 {
			layout = "Jan 2"
		}
		if !at.Before(from) {
			marks = append(marks, mark{float64(at.Sub(from)) / float64(window), at.Format(layout)})
		}
	}
}

func grid(marks []mark, width int) string {
	var path strings.Builder
	fmt.Fprintf(&path, "M0 50H%d", width)
	for _, m := range marks {
		fmt.Fprintf(&path, "M%.2f 0V100", m.at*float64(width))
	}
	return path.String()
}

func height(value float64, top int64) float64 { return 100 - 100*value/float64(top) }

// paths draws in steps, one unit wide and 100 high, so that a lone bin shows and a gap stays blank.
func paths(stat usage.Stat, top int64) (peaks, means string) {
	var area, curve strings.Builder
	for x, bin := range stat.Plot {
		if bin.Minutes == 0 {
			continue
		}
		if x == 0 || stat.Plot[x-1].Minutes == 0 {
			fmt.Fprintf(&area, "M%d 100", x)
			fmt.Fprintf(&curve, "M%d %.1f", x, height(bin.Mean, top))
		}
		fmt.Fprintf(&area, "V%.1fh1", height(bin.Peak, top))
		fmt.Fprintf(&curve, "V%.1fh1", height(bin.Mean, top))
		if x == len(stat.Plot)-1 || stat.Plot[x+1].Minutes == 0 {
			area.WriteString("V100Z")
		}
	}
	return area.String(), curve.String()
}
