package main

import (
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
)

// packaged is set by the linker when a package is built.
var packaged string

// version is the package's, or else what Go recorded from the module or the checkout.
func version() string {
	if packaged != "" {
		return packaged
	}
	if info, ok := debug.ReadBuildInfo(); ok && strings.HasPrefix(info.Main.Version, "v") {
		return info.Main.Version[1:]
	}
	return "devel"
}

func (a *app) version() *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Print the version", Example: "  k3s-budget version", Args: cobra.NoArgs,
		Run: func(*cobra.Command, []string) { a.out.Version(version()) },
	}
}
