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

	corev1 "k8s.io/api/core/v1"

	"github.com/k3s-budget/k3s-budget/internal/budget"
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

// DefaultBudget is the budget when there is no file: the built-in one, unless
// something else has been applied.
func DefaultBudget(snap *record.Snapshot) *budget.Budget {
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

// checkCores refuses more CPU than the largest node has.
func checkCores(entry *budget.Entry, cores func() (int64, error)) error {
	if entry.CheckCores(1) == nil {
		return nil
	}
	most, err := cores()
	if err != nil {
		return err
	}
	return entry.CheckCores(most)
}

// cores returns how many the largest node has.
func (e *Engine) cores(ctx context.Context) (most int64, err error) {
	if e.API == nil {
		return int64(runtime.NumCPU()), nil
	}
	nodes, err := kube.List[corev1.Node](ctx, e.API, kube.Nodes.In(""), kube.Selector{})
	for _, node := range nodes {
		most = max(most, node.Status.Capacity.Cpu().Value())
	}
	return most, err
}
