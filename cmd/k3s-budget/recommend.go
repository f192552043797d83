package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/usage"
	"github.com/k3s-budget/k3s-budget/internal/usage/history"
	"github.com/k3s-budget/k3s-budget/internal/usage/recommend"
)

func (a *app) recommend() *cobra.Command {
	var source history.Source
	var margins recommend.Margins
	least := usage.Span(usage.Day)
	cmd := &cobra.Command{
		Use:   "recommend",
		Short: "Print the budget with requests derived from measured use",
		Long: `Prints the current budget with advice merged in, and the evidence beside each
changed value. It changes nothing. What it leaves alone, and why, goes to
standard error.`,
		Example: "  sudo k3s-budget recommend | sudo k3s-budget diff -f -\n  sudo k3s-budget recommend --window 14d > draft.yaml",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if source.Window < least {
				return hint.With(errors.New("--window is shorter than --min-history, which is "+least.String()), "lengthen the one, or shorten the other")
			}
			e, request, err := a.open(cmd, nil)
			if err != nil {
				return err
			}
			advice, err := recommend.Gather(cmd.Context(), e, request.Budget, source, least, margins)
			if err == nil {
				a.out.Recommend(advice)
			}
			return err
		},
	}
	historyFlags(cmd, &source)
	cmd.Flags().Var(&least, "min-history", "advise only on what was seen for this long")
	cmd.Flags().Var(&margins[usage.CPU], "cpu-margin", "what to add to the p95 of CPU, given a week of history")
	cmd.Flags().Var(&margins[usage.Memory], "memory-margin", "what to add to the peak of memory, given a week of history")
	return cmd
}
