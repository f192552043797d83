package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/k3s-budget/k3s-budget/internal/kube/units"
)

// durationFlag is pflag's DurationVar for lengths that may have days.
func durationFlag(cmd *cobra.Command, length *time.Duration, name string, byDefault time.Duration, usage string) {
	*length = byDefault
	cmd.Flags().Var((*units.Duration)(length), name, usage)
}
