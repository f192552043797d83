package engine

import (
	"context"
	"fmt"

	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
	"github.com/k3s-budget/k3s-budget/internal/plan"
)

// Verify checks that the files, the workloads and their running pods carry the budget.
func (e *Engine) Verify(ctx context.Context, request Request) (*plan.Verdict, error) {
	if err := e.needCluster(); err != nil {
		return nil, err
	}
	p, err := e.Observe(ctx, request)
	if err != nil {
		return nil, err
	}
	verdict := &plan.Verdict{Plan: p, Faults: map[string][]string{}}
	for _, c := range p.Changes {
		if c.Skipped != nil {
			continue
		}
		faults := standing(c)
		if e.API != nil && c.Live != nil && c.Now.Equal(c.Wanted) {
			ofPods, err := e.podFaults(ctx, c)
			if err != nil {
				return nil, err
			}
			faults = append(faults, ofPods...)
		}
		if len(faults) > 0 {
			verdict.Faults[c.Goal.Name] = faults
		}
	}
	return verdict, nil
}

func standing(c *plan.Change) []string {
	var faults []string
	for _, row := range c.Rows() {
		if row.Differs() {
			faults = append(faults, fmt.Sprintf("%s is %s, not %s", row.Label, row.Now, row.Wanted))
		}
	}
	if c.Rival != nil {
		faults = append(faults, c.Rival.Error())
	}
	switch {
	case c.Refusal != nil:
		return append(faults, c.Refusal.Error())
	case c.Manual != nil || len(faults) > 0:
	case c.Unrecorded:
		faults = append(faults, "the budget is not applied, so nothing holds these values")
	case len(c.Files) > 0:
		faults = append(faults, c.Files[len(c.Files)-1].Path+" is missing or out of date")
	case c.Waiting != "":
		faults = append(faults, "waiting for "+c.Waiting)
	case c.Due():
		faults = append(faults, "its owner has applied something else")
	case c.Restart != nil:
		faults = append(faults, c.Restart.Error())
	}
	return faults
}

func (e *Engine) podFaults(ctx context.Context, c *plan.Change) ([]string, error) {
	pods, err := c.Live.Pods(ctx, e.API)
	if err != nil {
		return nil, err
	}
	var faults []string
	for _, pod := range pods {
		values := workload.PodValues(&pod.Spec, c.Wanted)
		for _, row := range c.Rows() {
			// Where the template has none, a limit or a LimitRange may give the pod a value.
			if has, ok := values[row.Field]; ok && pod.DeletionTimestamp == nil && !row.Wanted.None() && !has.Equal(row.Wanted) {
				faults = append(faults, fmt.Sprintf("pod %s has %s %s, not %s", pod.Name, row.Label, has, row.Wanted))
			}
		}
	}
	if rolling := c.Live.Rolling(); rolling != "" {
		why, err := c.Live.Trouble(ctx, e.API)
		if err != nil {
			return nil, err
		}
		if why != "" {
			rolling += ": " + why
		}
		faults = append(faults, "waiting for "+rolling)
	}
	return faults, nil
}
