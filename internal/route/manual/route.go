// Package manual is the route of workloads whose owner must not be fought: the
// operator's own manifest file, GitOps and operators. It writes nothing.
package manual

import (
	"context"
	"fmt"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/kube/owner"
	"github.com/k3s-budget/k3s-budget/internal/plan"
)

// Route is the plan.Route that leaves the writing to the operator.
type Route struct{}

// Claims implements plan.Route.
func (Route) Claims(plan.Target) bool { return true }

// Inspect implements plan.Route.
func (Route) Inspect(_ context.Context, goal plan.Goal) (*plan.Change, error) {
	c := plan.Compare(goal)
	if c.Origin = nil; c.State == plan.Refused {
		return c, nil
	}
	if goal.Entry != nil {
		return c.Set(plan.Manual, fmt.Errorf("it belongs to %s; %s", goal.Owner, ways(goal))), nil
	}
	// It has changed hands since it was budgeted, so all that is left to revert is the record.
	left := &plan.Change{Goal: goal, Owner: goal.Owner}
	if !c.Now.Equal(c.Wanted) {
		left.Warnings = []error{fmt.Errorf("it now belongs to %s, so its values are left as they are", goal.Owner)}
	}
	return left, nil
}

// ways says how the entry can be budgeted after all.
func ways(goal plan.Goal) string {
	atSource := "commit what k3s-budget export prints"
	if goal.Owner.Kind == owner.Operator {
		atSource = "set the values in that resource"
	}
	onPods := *goal.Entry
	if onPods.Via = budget.ViaPods; onPods.Validate() != nil {
		return atSource + ", or budget requests alone and add via: pods"
	}
	return "add via: pods, or " + atSource
}
