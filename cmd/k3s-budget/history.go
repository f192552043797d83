package main

import (
	"github.com/spf13/cobra"

	"github.com/k3s-budget/k3s-budget/internal/usage"
	"github.com/k3s-budget/k3s-budget/internal/usage/history"
	"github.com/k3s-budget/k3s-budget/internal/usage/prometheus"
)

// historyFlags has the source filled in before the command runs.
func historyFlags(cmd *cobra.Command, source *history.Source) {
	var access prometheus.Access
	source.Window = usage.Span(7 * usage.Day)
	flags := cmd.Flags()
	flags.Var(&source.Window, "window", "how far back to look, such as 36h or 14d")
	flags.StringVar(&access.URL, "prometheus", "", "read the history from the Prometheus at `URL`")
	flags.StringArrayVar(&access.Headers, "prometheus-header", nil, "send Prometheus this `HEADER`, as 'Name: value' or @FILE; repeatable")
	flags.StringVar(&access.CA, "prometheus-ca", "", "trust the CA certificates in `FILE` for Prometheus")
	flags.StringVar(&access.Selector, "prometheus-selector", "", "read only series with these `LABELS`, such as cluster=home")
	cmd.PreRunE = func(*cobra.Command, []string) (err error) {
		source.Prometheus, err = access.Open()
		return err
	}
}
