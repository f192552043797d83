package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/k3s-budget/k3s-budget/internal/test/testbed"
)

var buildDir string

func TestMain(m *testing.M) {
	var err error
	if buildDir, err = os.MkdirTemp("", "k3s-budget-e2e"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(buildDir)
	defer testbed.SharePlanes()()
	m.Run()
}

// binary builds the product as it is shipped.
var binary = sync.OnceValue(func() string {
	path := filepath.Join(buildDir, "k3s-budget")
	build := exec.Command("go", "build", "-trimpath", "-o", path, "../../../cmd/k3s-budget")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		panic(fmt.Sprintf("build: %v\n%s", err, out))
	}
	return path
})

// output collects what a process writes while it runs.
type output struct {
	mutex sync.Mutex
	text  bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	return o.text.String()
}

// process is one run of the product.
type process struct {
	t              testing.TB
	cmd            *exec.Cmd
	stdout, stderr output
	done           chan struct{}
	code           int
}

func start(t testing.TB, args ...string) *process {
	t.Helper()
	return startProgram(t, binary(), args...)
}

func startProgram(t testing.TB, program string, args ...string) *process {
	t.Helper()
	p := &process{t: t, cmd: exec.Command(program, args...), done: make(chan struct{})}
	p.cmd.Stdout, p.cmd.Stderr = &p.stdout, &p.stderr
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(t, p.cmd.Start())
	go func() {
		defer close(p.done)
		if exit := (*exec.ExitError)(nil); errors.As(p.cmd.Wait(), &exit) {
			p.code = exit.ExitCode()
		}
	}()
	t.Cleanup(func() {
		p.kill()
		if t.Failed() {
			t.Logf("$ k3s-budget %s\n%s", strings.Join(args[2:], " "), ending(p.text()))
		}
	})
	return p
}

// ending keeps one failure from burying the next, unless -v asks for it all.
func ending(text string) string {
	end := testbed.LastLines(text, 15)
	if end == text || testing.Verbose() {
		return text
	}
	return "(-v shows the lines before these)\n" + end
}

func (p *process) text() string { return p.stderr.String() + p.stdout.String() }

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // It may have ended already.
	<-p.done
}

// stop ends an agent as systemd would.
func (p *process) stop() {
	p.t.Helper()
	must(p.t, p.cmd.Process.Signal(syscall.SIGTERM))
	p.exits(0)
}

func (p *process) exits(code int) *process {
	p.t.Helper()
	<-p.done
	if p.code != code {
		p.t.Fatalf("%v exited with %d, not %d", p.cmd.Args[3:], p.code, code)
	}
	return p
}

func (p *process) says(phrases ...string) *process {
	p.t.Helper()
	for _, phrase := range phrases {
		// Long sentences are wrapped, and go on after an indent.
		if !strings.Contains(p.text(), phrase) && !strings.Contains(strings.ReplaceAll(p.text(), "\n  ", " "), phrase) {
			p.t.Fatalf("%v did not say %q", p.cmd.Args[3:], phrase)
		}
	}
	return p
}

func (p *process) neverSays(phrase string) *process {
	p.t.Helper()
	if strings.Contains(p.text(), phrase) {
		p.t.Fatalf("%v said %q", p.cmd.Args[3:], phrase)
	}
	return p
}

// awaits waits for a running process to say something.
func (p *process) awaits(phrase string) {
	p.t.Helper()
	testbed.Eventually(p.t, "the output "+phrase, func() bool { return strings.Contains(p.text(), phrase) })
}

func decode[T any](p *process) T {
	p.t.Helper()
	var result T
	must(p.t, json.Unmarshal([]byte(p.stdout.String()), &result))
	return result
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is\n%v\nnot\n%v", what, got, want)
	}
}
