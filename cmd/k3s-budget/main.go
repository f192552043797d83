// Command k3s-budget sets and holds the resource requests of a k3s node's workloads.
package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/k3s-budget/k3s-budget/internal/report"
)

// errDiffers is the one way to exit with 2.
var errDiffers = errors.New("there are differences")

func main() {
	// Go's own exit code for a crash is 2, which here means differences.
	debug.SetTraceback("crash")
	// A command ends soon, so it is better quick than small. status and the agent choose otherwise.
	debug.SetGCPercent(200)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	app := &app{out: report.NewPrinter(os.Stdout, os.Stderr, os.Args[1:])}
	err := app.root().ExecuteContext(ctx)
	stop()
	switch {
	case errors.Is(err, errDiffers):
		os.Exit(2)
	case err != nil:
		app.out.Fail(err)
		os.Exit(1)
	}
}
