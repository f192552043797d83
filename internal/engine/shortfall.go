package engine

import (
	"errors"
	"fmt"
	"strings"

	"github.com/k3s-budget/k3s-budget/internal/fit"
	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/kube/units"
	"github.com/k3s-budget/k3s-budget/internal/plan"
)

func shortfall(short *fit.Shortfall) error {
	if short == nil {
		return nil
	}
	if short.Node == "" {
		return hint.With(errors.New("its new pod would stay Pending, as no node takes it"), "check the nodes' taints, cordons and labels")
	}
	lack := fmt.Sprintf("%s is short of %s", short.Node, units.Lack(short.Missing.CPU, short.Missing.Memory))
	if short.Relieved {
		lack += " with relieved pods at their own requests"
	}
	if short.Obstacle != nil {
		lack += ", and the old pod cannot make room: " + short.Obstacle.Error()
	}
	var larger, victims []string
	for _, r := range short.Largest {
		larger = append(larger, fmt.Sprintf("%s (%s, %s)", r.Workload, units.CPU(r.Requests.CPU), units.Memory(r.Requests.Memory)))
	}
	advice := "budget less"
	if len(larger) > 0 {
		advice = "free some from " + strings.Join(larger, ", ")
	}
	if short.Reserve != nil {
		return overReserved(short, advice)
	}
	if len(short.Victims) == 0 {
		return hint.With(fmt.Errorf("its new pod would stay Pending: %s", lack), advice)
	}
	for _, p := range short.Victims {
		victims = append(victims, p.String())
	}
	return hint.With(fmt.Errorf("%w, likely %s: %s", plan.ErrEviction, strings.Join(victims, ", "), lack), advice+"; or pass --allow-eviction")
}
