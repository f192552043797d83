package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/engine"
	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/kube/kinds"
)

// lookUp lists names for a suggestion, which is worth neither a long wait nor an error.
func (a *app) lookUp(cmd *cobra.Command, list func(context.Context, *engine.Engine) []string) []string {
	ctx, cancel := context.WithTimeout(cmd.Context(), 2*time.Second)
	defer cancel()
	e, err := engine.Open(ctx, a.options)
	if err != nil {
		return nil
	}
	return list(ctx, e)
}

func (a *app) applied(cmd *cobra.Command) []string {
	return a.lookUp(cmd, func(ctx context.Context, e *engine.Engine) []string {
		snap, err := e.Store.Load(ctx)
		if err != nil {
			return nil
		}
		return snap.Held()
	})
}

func (a *app) workloads(cmd *cobra.Command) []string {
	return a.lookUp(cmd, func(ctx context.Context, e *engine.Engine) (names []string) {
		if e.API == nil {
			return nil
		}
		for _, kind := range kinds.All {
			objects, _ := e.API.Metadata(ctx, kind.In(""), kube.Selector{}) // The other kinds may still be readable.
			for _, o := range objects {
				names = append(names, o.Namespace+"/"+o.Name)
			}
		}
		return names
	})
}

func (a *app) readBudget(cmd *cobra.Command) (*budget.Budget, error) {
	wanted, err := a.options.ReadBudget(cmd.InOrStdin())
	return wanted, a.suggestNamespace(cmd, err)
}

// suggestNamespace gives the cluster's full names for a workload that the budget names without its namespace.
func (a *app) suggestNamespace(cmd *cobra.Command, err error) error {
	if bare, ok := errors.AsType[budget.NoNamespaceError](err); ok {
		if full := budget.FullNames(bare.Name, a.workloads(cmd)); len(full) > 0 {
			return hint.With(err, "did you mean "+strings.Join(full, " or ")+"?")
		}
	}
	return err
}

// noFiles refuses a budget file that is given where a name belongs.
func noFiles(cmd *cobra.Command, args []string) error {
	for _, arg := range args {
		if ext := filepath.Ext(arg); ext != ".yaml" && ext != ".yml" {
			continue
		}
		// A workload's name may end like a file's.
		_, isName := budget.AddressOf(arg)
		if _, err := os.Stat(arg); err == nil || !isName {
			return hint.With(fmt.Errorf("%q looks like a file, not a name", arg), "did you mean "+cmd.CommandPath()+" -f "+shellescape.Quote(arg)+"?")
		}
	}
	return nil
}
