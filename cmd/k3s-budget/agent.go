package main

import (
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/k3s-budget/k3s-budget/agent"
	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/report"
	"github.com/k3s-budget/k3s-budget/systemd"
)

func (a *app) agent() *cobra.Command {
	var apply, dryRun, measure bool
	var listen string
	cmd := &cobra.Command{
		Use:   "agent",
		Short: "Run the service that keeps the budget applied",
		Long: `This is what the k3s-budget service runs; it has nothing to do with k3s agent
nodes. It puts the applied values back when a restart, an upgrade or an edit
changes them, and logs how the budget file differs from them. Until the first
apply it changes nothing. It also measures CPU and memory use, for the usage
and recommend commands.`,
		Example: "  sudo k3s-budget agent --dry-run",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if a.options.Budget == "-" {
				return hint.With(errors.New("the agent cannot watch standard input"), "give --budget a file")
			}
			// The agent does little and stays for good. So a small heap is worth more
			// collections, and each further core would only add its own caches and threads.
			debug.SetGCPercent(50)
			runtime.GOMAXPROCS(1)
			reload := make(chan os.Signal, 1)
			signal.Notify(reload, syscall.SIGHUP)
			defer signal.Stop(reload)
			config := agent.Config{
				Options: a.options, Mode: agent.Hold, Log: slog.New(a.logHandler()),
				Supervisor: systemd.Supervisor{}, Reload: reload,
			}
			config.Measure, config.Listen = measure, listen
			if apply {
				config.Mode = agent.Apply
			} else if dryRun {
				config.Mode = agent.DryRun
			}
			return agent.Run(cmd.Context(), config)
		},
	}
	cmd.Flags().BoolVar(&apply, "apply", false, "also apply the budget file whenever it changes")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "log what it would do, and change nothing")
	cmd.Flags().BoolVar(&measure, "measure", true, "sample CPU and memory use each minute; --measure=false turns that off")
	cmd.Flags().StringVar(&listen, "listen", "", "serve Prometheus metrics at `ADDR`, such as 127.0.0.1:9850")
	cmd.MarkFlagsMutuallyExclusive("apply", "dry-run")
	return cmd
}

func (a *app) logHandler() slog.Handler {
	if systemd.UnderJournal() {
		return systemd.NewHandler(a.out.Err, a.out.Format == report.JSON)
	}
	if a.out.Format == report.JSON {
		return slog.NewJSONHandler(a.out.Err, nil)
	}
	return slog.NewTextHandler(a.out.Err, nil)
}
