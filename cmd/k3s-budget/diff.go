package main

import (
	"cmp"

	"github.com/spf13/cobra"
)

func (a *app) diff() *cobra.Command {
	var exitCode, prune bool
	cmd := &cobra.Command{
		Use:     "diff [NAME...]",
		Args:    noFiles,
		Short:   "Show what apply would change",
		Example: "  sudo k3s-budget diff\n  sudo k3s-budget diff -f draft.yaml coredns",
		RunE: func(cmd *cobra.Command, names []string) error {
			return a.showDiff(cmd, names, prune, exitCode)
		},
	}
	cmd.Flags().BoolVar(&exitCode, "exit-code", false, "exit with 2 if there are differences")
	cmd.Flags().BoolVar(&prune, "prune", false, "show what apply --prune would change")
	return cmd
}

func (a *app) showDiff(cmd *cobra.Command, names []string, prune, exitCode bool) error {
	e, request, err := a.open(cmd, names)
	if err != nil {
		return err
	}
	request.Prune = prune
	p, err := e.Plan(cmd.Context(), request)
	if err == nil {
		err = e.Check(cmd.Context(), p)
	}
	if err != nil {
		return err
	}
	err = cmp.Or(p.Refusal(), p.Unread())
	a.out.Diff(p, err)
	if err == nil && exitCode && p.Differs() {
		return errDiffers
	}
	return err
}
