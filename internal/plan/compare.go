package plan

import (
	"maps"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
)

// Compare begins the change of a goal whose workload has been found. It fills
// in all that is the same for every owner, and leaves the route to say how the
// change is written.
func Compare(goal Goal) *Change {
	live := goal.Live
	c := &Change{Goal: goal, Owner: goal.Owner, Live: live, Watch: goal.objects()}
	origin := goal.Origin.Clone()
	wanted := budget.Values{}
	if goal.Moving {
		// What the budget no longer sets goes back, if the workload still has a place for it.
		for field := range live.Values(origin.Values) {
			if field.Key != budget.Replicas || !live.PerNode() && live.HPA == nil {
				wanted[field] = origin.Values[field]
			}
		}
	}
	// A request is judged by the limit that it will meet, which may be one that goes back.
	budgeted, err := live.With(wanted).Resolve(goal.Entry)
	if err != nil {
		c.Refusal = err
		return c
	}
	c.Origin = origin
	c.Origin.Kind, c.Origin.Batch = live.Kind, goal.Owner.Batch()
	maps.Copy(wanted, budgeted)
	for field, value := range live.Values(budgeted) {
		if _, known := c.Origin.Values[field]; !known {
			c.Origin.Values[field] = value
		}
	}
	c.Aim(wanted)
	if goal.Entry != nil {
		c.Warnings = append(c.Warnings, c.Planned.ScalesSooner(live)...)
	}
	return c
}

// objects are those whose change can make a write due, or lift a refusal.
func (g Goal) objects() []kube.Ref {
	refs := []kube.Ref{g.Live.Ref()}
	switch ceiling := g.Has(budget.Field{Key: budget.MaxReplicas}); {
	case g.Live.HPA != nil && (ceiling || g.Has(budget.Field{Key: budget.Replicas})):
		return append(refs, g.Live.HPARef())
	case ceiling:
		// The autoscaler may come back under any name.
		return append(refs, kube.HPAs.In(g.Live.Namespace))
	}
	return refs
}

// Has reports whether the goal sets a field, or has it to restore.
func (g Goal) Has(field budget.Field) bool {
	return g.Entry != nil && g.Entry.Values.Has(field) || g.Origin != nil && g.Origin.Values.Has(field)
}

// Only returns the goal of some fields.
func (g Goal) Only(keep func(budget.Field) bool) Goal {
	g.Entry, g.Previous, g.Origin = g.Entry.Only(keep), g.Previous.Only(keep), g.Origin.Only(keep)
	return g
}

// Aim sets the values that the workload is to carry.
func (c *Change) Aim(wanted budget.Values) {
	c.Wanted, c.Now, c.Planned = wanted, c.Live.Values(wanted), c.Live.With(wanted)
	c.Restarts = !workload.SameTemplate(c.Live, c.Planned)
}
