package main

import (
	"github.com/spf13/cobra"

	"github.com/k3s-budget/k3s-budget/internal/engine"
	"github.com/k3s-budget/k3s-budget/internal/usage/history"
)

func (a *app) usage() *cobra.Command {
	var source history.Source
	cmd := &cobra.Command{
		Use:   "usage",
		Short: "Show what containers and hosts have used, beside what they request",
		Long: `Shows the request, p95 and peak of each container, and of each host outside its
pods, from the agent's history. It also takes -o markdown, and -o html for one
page with plots.`,
		Example:     "  sudo k3s-budget usage\n  sudo k3s-budget usage --window 36h -o html > usage.html",
		Args:        cobra.NoArgs,
		Annotations: map[string]string{moreFormats: "markdown html"},
		RunE: func(cmd *cobra.Command, _ []string) error {
			e, err := engine.Open(cmd.Context(), a.options)
			if err != nil {
				return err
			}
			report, err := source.Usage(cmd.Context(), e.Env)
			if err == nil {
				a.out.Usage(report)
			}
			return err
		},
	}
	historyFlags(cmd, &source)
	return cmd
}
