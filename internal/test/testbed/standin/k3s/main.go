// Command k3s runs the stand-in as `k3s server`, for tests of systemd units.
// It joins an API server that is already running, and reads flags only.
package main

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/pflag"

	"github.com/k3s-budget/k3s-budget/internal/test/testbed/standin"
)

func main() {
	if err := serve(); err != nil {
		slog.Error("server stopped", "error", err)
		os.Exit(1)
	}
}

func serve() error {
	hostname, err := os.Hostname()
	if err != nil {
		return err
	}
	config := standin.Config{OnPass: logPass}
	pflag.StringVarP(&config.DataDir, "data-dir", "d", "/var/lib/rancher/k3s", "directory that holds server/manifests")
	pflag.StringSliceVar(&config.Disable, "disable", nil, "addons to delete and not stage")
	pflag.StringVar(&config.Kubeconfig, "kubeconfig", "", "the cluster to deploy to")
	pflag.StringVar(&config.Stock, "stock", "", "directory of stock manifests")
	pflag.DurationVar(&config.Poll, "poll", 15*time.Second, "pause between passes")
	pflag.StringVar(&config.Node, "node-name", hostname, "this server's node")
	pflag.Parse()
	if !slices.Equal(pflag.Args(), []string{"server"}) || config.Kubeconfig == "" || config.Stock == "" {
		return errors.New("usage: k3s server --kubeconfig FILE --stock DIR [flags]")
	}

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	// k3s's READY does not wait for staging, so a unit ordered after it can start first.
	if _, err := daemon.SdNotify(false, daemon.SdNotifyReady); err != nil {
		return err
	}
	if err := standin.WriteCredentials(config.Kubeconfig, "", config.DataDir); err != nil {
		return err
	}
	if err := standin.Stage(config); err != nil {
		return err
	}
	return standin.Run(ctx, config)
}

func logPass(_ time.Time, errs []error) {
	for _, err := range errs {
		slog.Error("pass failed", "error", err)
	}
}
