// Idle stands in for any container whose work does not matter to a test.
// It ignores its arguments, waits, and exits 0 on SIGTERM. With
// BURN_MILLICORES=n in its environment it uses that much CPU meanwhile, and
// with HOLD_MIB=n that much memory.
package main

import (
	"bytes"
	"log"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const period = 100 * time.Millisecond

func main() {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM, syscall.SIGINT)
	if text := os.Getenv("BURN_MILLICORES"); text != "" {
		millicores, err := strconv.Atoi(text)
		if err != nil || millicores < 0 {
			log.Fatalf("BURN_MILLICORES is %q; write a whole number, such as 50", text)
		}
		for ; millicores > 0; millicores -= 1000 {
			go burn(period * time.Duration(min(millicores, 1000)) / 1000)
		}
	}
	mebibytes, _ := strconv.Atoi(os.Getenv("HOLD_MIB")) // Unset is none.
	held := bytes.Repeat([]byte{1}, mebibytes<<20)
	<-stop
	runtime.KeepAlive(held)
}

// burn spends share of every period. It counts CPU time, not time on the
// clock, so that the figure holds on a busy machine.
func burn(share time.Duration) {
	runtime.LockOSThread()
	due := threadTime()
	for range time.Tick(period) {
		due += share
		for threadTime() < due {
		}
	}
}

func threadTime() time.Duration {
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now); err != nil {
		log.Fatalf("read this thread's CPU time: %v", err)
	}
	return time.Duration(now.Nano())
}
