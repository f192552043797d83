package recommend

import (
	"cmp"
	"compress/gzip"
	"encoding/csv"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/k3s-budget/k3s-budget/internal/test/testbed/realstock"
	"github.com/k3s-budget/k3s-budget/internal/usage"
)

// A trace has a row for each five minutes. Formulas learn up to the end of the
// seventh day, and are scored on the rest.
const (
	rowMinutes = 5
	rowsADay   = 24 * 60 / rowMinutes
	learnUpTo  = 7 * rowsADay
)

// job has the rows of CPU in millicores, and of memory in MiB.
type job [len(usage.Resources)][]float64

type formula func(b *testing.B, past job) (millicores, mebibytes float64)

// BenchmarkBackTest scores each .csv.gz in the folder K3S_BUDGET_TRACES that has the columns
// job, minute, cpu and memory. The last two are percentages, and 1% counts as 50m or 100Mi.
func BenchmarkBackTest(b *testing.B) {
	for _, path := range realstock.Traces(b) {
		jobs := readTrace(b, path)
		for _, days := range []int{7, 3, 1} {
			for _, f := range []struct {
				name string
				formula
			}{{"k3s-budget", ours}, {"KRR", krr}, {"VPA", vpa}} {
				b.Run(fmt.Sprintf("%s/%dd/%s", strings.TrimSuffix(filepath.Base(path), ".csv.gz"), days, f.name), func(b *testing.B) {
					for b.Loop() {
						score(b, jobs, days, f.formula)
					}
				})
			}
		}
	}
}

func score(b *testing.B, jobs []job, days int, advise formula) {
	var above, passed float64
	var requested, used [len(usage.Resources)]float64
	for _, j := range jobs {
		from := learnUpTo - days*rowsADay
		millicores, mebibytes := advise(b, job{j[cpu][from:learnUpTo], j[memory][from:learnUpTo]})
		for r, request := range []float64{millicores, mebibytes} {
			future := j[r][learnUpTo:]
			requested[r] += request
			for _, value := range future {
				used[r] += value / float64(len(future))
				if usage.Resource(r) == cpu && value > request {
					above += 1 / float64(len(future))
				}
			}
		}
		if slices.Max(j[memory][learnUpTo:]) > mebibytes {
			passed++
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(100*above/float64(len(jobs)), "%time-above-cpu")
	b.ReportMetric(requested[cpu]/used[cpu], "cpu-request/use")
	b.ReportMetric(100*passed/float64(len(jobs)), "%jobs-above-memory")
	b.ReportMetric(requested[memory]/used[memory], "memory-request/use")
}

// ours is the whole of From, on a workload that requests far too much.
func ours(b *testing.B, past job) (millicores, mebibytes float64) {
	w := newWorld(b, "1000", "4000Gi")
	w.deploy("a/b", app("requests: {cpu: 100, memory: 400Gi}"))
	w.Usage = lived(time.Duration(len(past[cpu])*rowMinutes)*time.Minute, func(minute int) (float64, float64) {
		return past[cpu][minute/rowMinutes], past[memory][minute/rowMinutes]
	})
	advice := w.advise()
	if len(advice.Changes) != 2 {
		b.Fatalf("got %s", changes(advice))
	}
	return float64(advice.Changes[cpu].To), float64(advice.Changes[memory].To) / mi
}

func krr(_ *testing.B, past job) (millicores, mebibytes float64) {
	return percentile(past[cpu], 0.95, math.Inf(1)), slices.Max(past[memory]) * 1.15
}

func vpa(_ *testing.B, past job) (millicores, mebibytes float64) {
	var peaks []float64
	for day := range slices.Chunk(past[memory], rowsADay) {
		peaks = append(peaks, slices.Max(day))
	}
	return percentile(past[cpu], 0.9, rowsADay) * 1.15, percentile(peaks, 0.9, math.Inf(1)) * 1.15
}

// percentile weighs each value twice as much as the one halfLife before it.
func percentile(values []float64, share, halfLife float64) float64 {
	weight := func(i int) float64 { return math.Exp2(float64(i) / halfLife) }
	var order []int
	var left float64
	for i := range values {
		order, left = append(order, i), left+weight(i)
	}
	left *= share
	slices.SortFunc(order, func(x, y int) int { return cmp.Compare(values[x], values[y]) })
	for _, i := range order {
		if left -= weight(i); left <= 0 {
			return values[i]
		}
	}
	return slices.Max(values)
}

// readTrace reads rows of job, minute, cpu and memory, in order. The last two are
// percentages, and 1% counts as 50m or 100Mi so that rounding does not matter.
func readTrace(b *testing.B, path string) (jobs []job) {
	check := func(err error) {
		if err != nil {
			b.Fatalf("%s: %v", path, err)
		}
	}
	file, err := os.Open(path)
	check(err)
	defer file.Close()
	text, err := gzip.NewReader(file)
	check(err)
	rows, err := csv.NewReader(text).ReadAll()
	check(err)
	if len(rows) < 2 || !slices.Equal(rows[0], []string{"job", "minute", "cpu", "memory"}) {
		b.Fatalf("%s has no rows of job, minute, cpu and memory", path)
	}
	index := map[string]int{}
	for _, row := range rows[1:] {
		i, known := index[row[0]]
		if !known {
			i, index[row[0]], jobs = len(jobs), len(jobs), append(jobs, job{})
		}
		if row[1] != strconv.Itoa(len(jobs[i][cpu])*rowMinutes) {
			b.Fatalf("%s: the job %s has a gap before minute %s", path, row[0], row[1])
		}
		for r, scale := range []float64{50, 100} {
			percent, err := strconv.ParseFloat(row[2+r], 64)
			check(err)
			jobs[i][r] = append(jobs[i][r], percent*scale)
		}
	}
	if slices.ContainsFunc(jobs, func(j job) bool { return len(j[cpu]) <= learnUpTo }) {
		b.Fatalf("%s has a job with no more than seven days", path)
	}
	return jobs
}
