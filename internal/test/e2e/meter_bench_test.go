package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/k3s-budget/k3s-budget/internal/test/testbed"
)

var meter = sync.OnceValue(func() string {
	path := filepath.Join(buildDir, "meter")
	if out, err := exec.Command("go", "build", "-o", path, "../testbed/meter").CombinedOutput(); err != nil {
		panic(fmt.Sprintf("build: %v\n%s", err, out))
	}
	return path
})

// asAfterBoot drops a program's file from the page cache. Otherwise a process's
// RSS varies by some MiB with how the file was last written or read.
func asAfterBoot(t testing.TB, program string) {
	file, err := os.Open(program)
	must(t, err)
	must(t, errors.Join(file.Sync(), unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED), file.Close()))
}

// contender is a command line, with the exit code that shows it did its work.
type contender struct {
	code int
	args []string
}

func (s *server) ours(code int, args ...string) contender {
	return contender{code, append([]string{binary(), "--root", s.Root}, args...)}
}

func (s *server) kubectlPeer(code int, args ...string) contender {
	return contender{code, append([]string{testbed.Tool(s.t, "kubectl"), "--kubeconfig", s.Kubeconfig}, args...)}
}

// measure runs the command once, and returns wall ms, CPU ms and peak MiB.
func (c contender) measure(b *testing.B, home string) [3]float64 {
	b.Helper()
	var stderr strings.Builder
	cmd := exec.Command(meter(), c.args...)
	cmd.Env, cmd.Stderr = []string{"HOME=" + home, "PATH=" + os.Getenv("PATH")}, &stderr
	out, err := cmd.Output()
	var code int
	var wall, cpu, rss float64
	if err == nil {
		_, err = fmt.Sscan(string(out), &code, &wall, &cpu, &rss)
	}
	if err != nil || code != c.code {
		b.Fatalf("%v: exit code %d, %v\n%s", c.args, code, err, &stderr)
	}
	return [3]float64{wall / 1e6, cpu / 1e6, rss / 1024}
}

// race runs the two in turn, and reports their medians and the ratios.
func race(b *testing.B, ours, peer contender) {
	b.Helper()
	figures := medians(b, 11, ours, peer)
	for figure, unit := range meterUnits {
		reportBeside(b, unit, figures[0][figure], figures[1][figure])
	}
}

var meterUnits = [3]string{"wall-ms", "cpu-ms", "rss-MiB"}

// medians runs the contenders in turn, and returns each one's figures. A first
// round that does not count fills the page cache and kubectl's discovery cache.
func medians(b *testing.B, rounds int, contenders ...contender) [][3]float64 {
	b.Helper()
	home := b.TempDir()
	for _, c := range contenders {
		asAfterBoot(b, c.args[0])
	}
	samples := make([][3][]float64, len(contenders))
	for round := range 1 + rounds {
		for who, c := range contenders {
			for figure, value := range c.measure(b, home) {
				if round > 0 {
					samples[who][figure] = append(samples[who][figure], value)
				}
			}
		}
	}
	figures := make([][3]float64, len(contenders))
	for who := range contenders {
		for figure, values := range samples[who] {
			figures[who][figure] = median(values)
		}
	}
	return figures
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func reportBeside(b *testing.B, unit string, ours, peer float64) {
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(ours, unit)
	b.ReportMetric(peer, unit+"-peer")
	b.ReportMetric(ours/peer, unit+"-ratio")
}
