package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/k3s-budget/k3s-budget/internal/engine"
	"github.com/k3s-budget/k3s-budget/internal/hint"
)

func (a *app) pause() *cobra.Command {
	var length time.Duration
	cmd := &cobra.Command{
		Use:     "pause [NAME...]",
		Short:   "Stop undoing manual changes for a while",
		Long:    "Stops the k3s-budget agent on every server from undoing changes made with\nkubectl, such as during an incident. Addons still get k3s's upgrades.",
		Example: "  sudo k3s-budget pause coredns --for 30m",
		RunE: func(cmd *cobra.Command, names []string) error {
			if length <= 0 {
				return hint.With(errors.New("--for must be above zero"), "k3s-budget resume ends a pause")
			}
			return a.pauseUntil(cmd, names, time.Now().Add(length))
		},
	}
	durationFlag(cmd, &length, "for", 2*time.Hour, "how long the pause lasts")
	return cmd
}

func (a *app) resume() *cobra.Command {
	return &cobra.Command{
		Use:     "resume [NAME...]",
		Short:   "End a pause, so that manual changes are undone again",
		Example: "  sudo k3s-budget resume",
		RunE:    func(cmd *cobra.Command, names []string) error { return a.pauseUntil(cmd, names, time.Time{}) },
	}
}

func (a *app) pauseUntil(cmd *cobra.Command, names []string, until time.Time) error {
	e, err := engine.Open(cmd.Context(), a.options)
	if err != nil {
		return err
	}
	if names, err = e.Pause(cmd.Context(), names, until); err != nil {
		return err
	}
	if e.Away != nil {
		a.out.Warn(fmt.Errorf("other servers will learn of this later: %w", e.Away))
	}
	a.out.Paused(names, until)
	return nil
}
