package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/engine"
	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/host/state"
	"github.com/k3s-budget/k3s-budget/internal/record"
	"github.com/k3s-budget/k3s-budget/internal/relief"
)

func (a *app) relief() *cobra.Command {
	var to string
	var length time.Duration
	var terms record.Relief
	cmd := &cobra.Command{
		Use:   "relief [on|off]",
		Short: "Lower running pods' CPU requests so that Pending pods can start",
		Long: `For emergencies: it resizes running pods, so nothing restarts and no workload is
changed. With no argument it shows what "on" would do. While it is on, the
k3s-budget agent lowers new pods too. "off", or the end of --for, restores
each pod's request as far as the node has room.`,
		Example:   "  sudo k3s-budget relief\n  sudo k3s-budget relief on --exclude longhorn-system --for 1h\n  sudo k3s-budget relief off",
		ValidArgs: []string{"on", "off"},
		Args: func(cmd *cobra.Command, args []string) error {
			return hint.With(cobra.MatchAll(cobra.MaximumNArgs(1), cobra.OnlyValidArgs)(cmd, args), "write on or off, or nothing to see what on would do")
		},
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if terms.Millicores, err = budget.Millicores(to); err != nil {
				return fmt.Errorf("--to: %w", err)
			}
			if length <= 0 {
				return hint.With(errors.New("--for must be above zero"), "k3s-budget relief off ends relief")
			}
			terms.Until = time.Now().Add(length).UTC()
			e, err := engine.Open(cmd.Context(), a.options)
			if err != nil {
				return err
			}
			runner := relief.Runner{API: e.API, Away: e.Away, Store: e.Store}
			var result *relief.Result
			if len(args) == 1 && args[0] == "off" {
				result, err = runner.End(cmd.Context())
			} else {
				result, err = runner.Start(cmd.Context(), terms, len(args) == 0)
			}
			if err != nil {
				return err
			}
			if mode, running := e.Agent(); !result.Until.IsZero() && (!running || mode == state.DryRun) {
				a.out.Warn(relief.ErrUnattended)
			}
			a.out.Relief(result)
			return nil
		},
	}
	cmd.Flags().StringVar(&to, "to", "10m", "lower each container's request to at most this much `CPU`")
	durationFlag(cmd, &length, "for", 2*time.Hour, "how long relief lasts")
	cmd.Flags().StringArrayVar(&terms.Exclude, "exclude", nil, "leave alone a namespace, or the pods of a label `SELECTOR`; may be repeated")
	return cmd
}
