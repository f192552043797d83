package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"
)

// printUsage wraps the flags to the terminal. A cobra template could too, but
// its use of reflection keeps the linker from dropping unused methods.
func (a *app) printUsage(cmd *cobra.Command) error {
	text := "Usage:\n  " + cmd.UseLine() + "\n"
	commands := ""
	for _, sub := range cmd.Commands() {
		if sub.IsAvailableCommand() {
			commands += fmt.Sprintf("  %-11s %s\n", sub.Name(), sub.Short)
		}
	}
	if commands != "" {
		text += "  " + cmd.CommandPath() + " COMMAND [--help]\n"
	}
	if cmd.HasExample() {
		text += "\nExamples:\n" + cmd.Example + "\n"
	}
	for _, part := range [][2]string{
		{"Commands", commands},
		{"Flags", cmd.LocalFlags().FlagUsagesWrapped(a.out.Width())},
		{"Flags of every command", cmd.InheritedFlags().FlagUsagesWrapped(a.out.Width())},
	} {
		if part[1] != "" {
			text += "\n" + part[0] + ":\n" + part[1]
		}
	}
	_, err := io.WriteString(cmd.OutOrStderr(), text)
	return err
}
