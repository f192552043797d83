package report

import (
	"github.com/k3s-budget/k3s-budget/internal/fit"
	"github.com/k3s-budget/k3s-budget/internal/kube/units"
)

// allocatableJSON is what a node has for pods now, and after k3s's next start.
type allocatableJSON struct {
	Node    string  `json:"node"`
	Now     amounts `json:"now"`
	Planned amounts `json:"planned"`
}

func allocatableOf(r *fit.Reserve) *allocatableJSON {
	if r == nil {
		return nil
	}
	return &allocatableJSON{r.Node, amounts(r.Now), amounts(r.After)}
}

func (p *Printer) allocatable(r *fit.Reserve) {
	if r != nil && r.Now != r.After {
		p.printf("Allocatable of %s, once you restart k3s:\n  CPU %s -> %s, memory %s -> %s\n",
			line(r.Node), units.CPU(r.Now.CPU), units.CPU(r.After.CPU), units.Memory(r.Now.Memory), units.Memory(r.After.Memory))
	}
}
