package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/k3s-budget/k3s-budget/internal/report/manpage"
)

// man is hidden, as it serves the building of packages.
func man() *cobra.Command {
	return &cobra.Command{
		Use: "man", Short: "Print the man page", Example: "  k3s-budget man | man -l -",
		Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := io.WriteString(cmd.OutOrStdout(), manpage.Of(cmd.Root()))
			return err
		},
	}
}
