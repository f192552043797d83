// Meter runs a command with its output discarded, and prints its exit code,
// wall time and CPU time in nanoseconds, and peak RSS in KiB. A benchmark cannot
// do that itself: Linux starts a child's peak at the size of its parent.
package main

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"syscall"
	"time"
)

func main() {
	cmd := exec.Command(os.Args[1], os.Args[2:]...)
	cmd.Stderr = os.Stderr
	began := time.Now()
	err := cmd.Run()
	wall, state := time.Since(began), cmd.ProcessState
	if state == nil {
		log.Fatal(err)
	}
	fmt.Println(state.ExitCode(), int64(wall), int64(state.UserTime()+state.SystemTime()), state.SysUsage().(*syscall.Rusage).Maxrss)
}
