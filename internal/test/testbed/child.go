package testbed

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

// child is a program that a test started and that must not outlive it.
type child struct {
	cmd    *exec.Cmd
	log    string
	exited chan struct{}
}

func startChild(t testing.TB, dir, program string, args ...string) *child {
	t.Helper()
	c := &child{cmd: exec.Command(Tool(t, program), args...), log: filepath.Join(dir, program+".log"), exited: make(chan struct{})}
	log, err := os.Create(c.log)
	failOn(t, "create a log", err)
	defer func() { _ = log.Close() }()
	c.cmd.Stdout, c.cmd.Stderr = log, log
	// Several clusters share a few cores, so spend memory to save CPU, and keep
	// idle threads from spinning in search of work.
	c.cmd.Env = []string{"GOGC=300", "GOMAXPROCS=1", "HOME=" + dir}
	c.cmd.SysProcAttr = dieWithParent()

	started := make(chan error)
	go func() {
		defer close(c.exited)
		// The parent whose death kills the child is a thread, so keep this one.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := c.cmd.Start()
		started <- err
		if err == nil {
			_ = c.cmd.Wait() // a server only ever ends badly; its log says why
		}
	}()
	failOn(t, "start "+program, <-started)
	return c
}

func (c *child) kill() {
	_ = c.cmd.Process.Kill() // fails only if it has gone already
	<-c.exited
}

func (c *child) running() bool {
	select {
	case <-c.exited:
		return false
	default:
		return true
	}
}

func (c *child) logTail() string {
	content, err := os.ReadFile(c.log)
	if err != nil {
		return err.Error()
	}
	return fmt.Sprintf("--- %s\n%s\n", filepath.Base(c.log), LastLines(strings.TrimSpace(string(content)), 15))
}

// LastLines returns what follows the nth line break from the end, or all of a shorter text.
func LastLines(text string, n int) string {
	lines := strings.SplitAfter(text, "\n")
	return strings.Join(lines[max(0, len(lines)-n):], "")
}

// reserveAddress returns a loopback TCP address that stays the plane's own even
// while nothing listens on it. The port is below the range that the kernel hands
// out, and holding its UDP twin keeps other test processes off it.
func (p *controlPlane) reserveAddress() string {
	t := p.t
	t.Helper()
	for range 200 {
		address := fmt.Sprintf("127.0.0.1:%d", 20000+rand.IntN(10000))
		claim, err := net.ListenPacket("udp", address)
		if err != nil {
			continue
		}
		p.claims = append(p.claims, claim)
		if probe, err := net.Listen("tcp", address); err == nil {
			failOn(t, "release a port", probe.Close())
			return address
		}
	}
	t.Fatal("found no free port on 127.0.0.1 between 20000 and 29999")
	return ""
}
