package main

import (
	"errors"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/engine"
	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/host/state"
	"github.com/k3s-budget/k3s-budget/internal/report"
	"github.com/k3s-budget/k3s-budget/internal/usage"
	"github.com/k3s-budget/k3s-budget/internal/usage/history"
	"github.com/k3s-budget/k3s-budget/internal/usage/recommend"
)

func (a *app) recommend() *cobra.Command {
	var source history.Source
	options := recommend.Options{Least: usage.Span(usage.Day)}
	cmd := &cobra.Command{
		Use:   "recommend [NAME...]",
		Args:  noFiles,
		Short: "Suggest requests from measured use",
		Long: `Prints your budget with the suggested requests in it, and the measurements
beside each changed value. --write updates the budget file instead, and keeps a
backup. Nothing is applied. Workloads that get no suggestion are listed on
standard error, with the reason. The host's reservation needs a restart of k3s,
so --write changes it only if you name it: recommend reserved --write.`,
		Example: "  sudo k3s-budget recommend --write && sudo k3s-budget apply\n  sudo k3s-budget recommend | sudo k3s-budget diff -f -\n  sudo k3s-budget recommend default/web --window 14d",
		RunE: func(cmd *cobra.Command, names []string) error {
			if source.Window < options.Least {
				return hint.With(errors.New("--window is shorter than --min-history, which is "+options.Least.String()), "lengthen the one, or shorten the other")
			}
			var file *budget.File
			var wanted *budget.Budget
			var err error
			if !options.Writing {
				wanted, err = a.readBudget(cmd)
			} else if file, err = budget.Open(a.options.BudgetPath()); err == nil {
				wanted = file.Budget
			} else {
				err = a.suggestNamespace(cmd, err)
			}
			if err != nil {
				return err
			}
			e, err := engine.Open(cmd.Context(), a.options)
			if err != nil {
				return err
			}
			options.Names = names
			advice, err := recommend.Gather(cmd.Context(), e, wanted, source, options)
			var written *report.Written
			if err == nil && options.Writing {
				written, err = a.write(e, file, advice)
			}
			if err == nil {
				a.out.Recommend(advice, written)
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&options.Writing, "write", false, "update the budget file, and keep the previous one as FILE.previous")
	historyFlags(cmd, &source)
	cmd.Flags().Var(&options.Least, "min-history", "skip containers that were measured for less than this")
	cmd.Flags().Var(&options.Margins[usage.CPU], "cpu-margin", "headroom above the 95th percentile of CPU use; more is added with under a week of history")
	cmd.Flags().Var(&options.Margins[usage.Memory], "memory-margin", "headroom above peak memory use; more is added with under a week of history")
	return cmd
}

func (a *app) write(e *engine.Engine, file *budget.File, advice *recommend.Advice) (w *report.Written, err error) {
	w = &report.Written{Path: a.options.BudgetPath(), Changed: len(advice.Changes) > 0}
	if !w.Changed {
		return w, nil
	}
	mode, running := e.Agent()
	w.Next, w.AgentApplies = applyCommand(a.options), running && mode == state.Apply
	w.Previous, err = file.Replace(advice.Budget)
	return w, err
}

// applyCommand is apply for the same file and cluster.
func applyCommand(o engine.Options) string {
	command := "k3s-budget apply"
	if o.Kubeconfig == "" {
		command = "sudo " + command
	}
	for _, flag := range [][2]string{{"-f", o.Budget}, {"--root", o.Root}, {"--data-dir", o.DataDir}, {"--kubeconfig", o.Kubeconfig}} {
		if flag[1] != "" {
			command += " " + shellescape.QuoteCommand(flag[:])
		}
	}
	return command
}
