package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/hint/nearest"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/record"
)

// ReadBudget reads the budget file. It returns nil if the default one is absent.
func (o Options) ReadBudget(stdin io.Reader) (*budget.Budget, error) {
	if o.Budget == "-" {
		return budget.Read("stdin", stdin)
	}
	file, err := os.Open(o.BudgetPath())
	switch {
	case errors.Is(err, fs.ErrNotExist) && o.Budget == "":
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("read the budget: %w", err)
	}
	defer file.Close()
	return budget.Read(o.BudgetPath(), file)
}

// standIn is the budget when there is no file: the built-in one, unless
// something else has been applied.
func standIn(snap *record.Snapshot) *budget.Budget {
	builtIn, applied := budget.Default(), &budget.Budget{Source: "applied budget"}
	for _, name := range snap.Names() {
		if entry := snap.Applied(name); entry != nil {
			applied.Entries = append(applied.Entries, entry)
		}
	}
	if slices.ContainsFunc(applied.Entries, func(e *budget.Entry) bool { return !e.Equal(builtIn.Entry(e.Name)) }) {
		return applied
	}
	return builtIn
}

// choose returns those of known that the operator named, or all for no names.
// among says what known is, as in "in budget.yaml".
func choose(typed, known []string, among string) ([]string, error) {
	if len(typed) == 0 {
		return known, nil
	}
	var names []string
	for _, name := range typed {
		name = budget.Canonical(name)
		if !slices.Contains(known, name) {
			advice := "name one of: " + strings.Join(known, ", ")
			if near := nearest.Names(name, known); len(near) > 0 {
				advice = "did you mean " + strings.Join(near, " or ") + "?"
			} else if len(known) == 0 {
				advice = "add it to the budget and run k3s-budget apply"
			}
			return nil, hint.With(fmt.Errorf("%q is not %s", name, among), advice)
		}
		names = append(names, name)
	}
	return slices.DeleteFunc(slices.Clone(known), func(name string) bool { return !slices.Contains(names, name) }), nil
}

// checkCores refuses more CPU than the largest node has.
func (e *Engine) checkCores(ctx context.Context, entry *budget.Entry) error {
	if entry.CheckCores(1) == nil {
		return nil
	}
	if e.API == nil {
		return entry.CheckCores(int64(runtime.NumCPU()))
	}
	nodes, err := kube.List[corev1.Node](ctx, e.API, kube.Nodes.In(""), kube.Selector{})
	if err != nil {
		return err
	}
	var cores int64
	for _, node := range nodes {
		cores = max(cores, node.Status.Capacity.Cpu().Value())
	}
	return entry.CheckCores(cores)
}
