package engine

import (
	"context"
	"fmt"
	"slices"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/fit"
	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/kube/units"
	"github.com/k3s-budget/k3s-budget/internal/plan"
)

// reserveLast puts a reservation after the changes that make room for it, and checks that they do.
func reserveLast(p *plan.Plan) {
	i := slices.IndexFunc(p.Changes, func(c *plan.Change) bool { return c.Reserve != nil && c.State != plan.Refused })
	if i < 0 {
		return
	}
	c := p.Changes[i]
	p.Changes = append(slices.Delete(p.Changes, i, i+1), c)
	if !c.Reserve.Written {
		p.Forecast.Tight = true
		c.Refuse(shortfall(p.Forecast.Reserving(c.Reserve)))
	} else if short := p.Forecast.Cluster.Reserving(c.Reserve); short != nil {
		c.Warnings = append(c.Warnings, shortfall(short))
	}
}

func overReserved(short *fit.Shortfall, advice string) error {
	lack, after := units.Lack(short.Missing.CPU, short.Missing.Memory), short.Reserve.After
	if short.Reserve.Written {
		return hint.With(fmt.Errorf("a restart of k3s would kill pods: those on %s request %s more than it will then have", short.Node, lack),
			"before any restart, "+advice+"; or run k3s-budget revert reserved")
	}
	return hint.With(fmt.Errorf("%s would have %s and %s left for pods, which is %s too little for those that it runs, with room to roll an addon",
		short.Node, units.CPU(after.CPU), units.Memory(after.Memory), lack), "reserve less, or "+advice)
}

// mindRestart warns of a plan that would outgrow a reservation which is written, and not yet in force.
func (e *Engine) mindRestart(ctx context.Context, p *plan.Plan) error {
	if cpu, memory := p.Net(); cpu <= 0 && memory <= 0 || e.Host == nil {
		return nil
	}
	reserve, err := e.reservation(ctx, p)
	if reserve != nil && reserve.Written {
		if short := p.Forecast.Reserving(reserve); short != nil {
			p.Warnings = append(p.Warnings, fmt.Errorf("after this change, %w", shortfall(short)))
		}
	}
	return err
}

// reservation returns the plan's reservation or else one on disk, if there is either.
func (e *Engine) reservation(ctx context.Context, p *plan.Plan) (*fit.Reserve, error) {
	for _, c := range p.Changes {
		if c.Reserve != nil {
			return c.Reserve, nil
		}
	}
	for name, held := range e.heldOnDisk() {
		if _, isWorkload := budget.AddressOf(name); !isWorkload {
			target := plan.Target{Name: name}
			c, err := e.routes.For(target).Inspect(ctx, plan.Goal{Target: target, Entry: held, Previous: held})
			if err != nil {
				return nil, away(err)
			}
			return c.Reserve, nil
		}
	}
	return nil, nil
}
