package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/k3s-budget/k3s-budget/internal/engine"
	"github.com/k3s-budget/k3s-budget/internal/hint"
)

func (a *app) apply() *cobra.Command {
	var prune bool
	cmd := &cobra.Command{
		Use:   "apply [NAME...]",
		Short: "Check the budget, make the changes, and wait for the new pods",
		Long: `Checks everything, then changes one entry at a time and waits for its new pods.
An entry that fails is rolled back, and ends the run; earlier entries stay.`,
		Example: "  sudo k3s-budget apply\n  sudo k3s-budget apply metrics-server --timeout 2m",
	}
	a.changing(cmd, func(names []string) (*engine.Engine, engine.Request, error) {
		e, request, err := a.open(cmd, names)
		request.Prune = prune
		return e, request, err
	})
	cmd.Flags().BoolVar(&prune, "prune", false, "also revert applied entries that are no longer in the budget")
	return cmd
}

// changing gives apply and revert their flags and their body.
func (a *app) changing(cmd *cobra.Command, open func(names []string) (*engine.Engine, engine.Request, error)) {
	run := engine.Run{Progress: a.out.Progress, Warn: a.out.Warn}
	cmd.Flags().BoolVar(&run.Wait, "wait", true, "wait until the new pods are ready")
	cmd.Flags().DurationVar(&run.Timeout, "timeout", engine.DefaultTimeout, "how long an entry may go without progress before it is rolled back")
	cmd.Flags().BoolVar(&run.OverwriteEdits, "overwrite-edits", false, "go ahead though hand edits of live objects will be lost")
	cmd.Flags().BoolVar(&run.AllowEviction, "allow-eviction", false, "go ahead though a rollout may evict other pods")
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		if run.Timeout <= 0 {
			return hint.With(errors.New("--timeout must be above zero"), "to start a change without waiting, pass --wait=false")
		}
		e, request, err := open(names)
		if err != nil {
			a.out.Outcome(nil, err)
			return err
		}
		outcome, err := e.Apply(cmd.Context(), request, run)
		if err == nil {
			a.out.Warn(e.Unattended())
		}
		a.out.Outcome(outcome, err)
		return err
	}
}
