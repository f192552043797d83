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
	c := &Change{Goal: goal, Owner: goal.Owner, Impact: Impact{Live: live}, Watch: goal.objects()}
	origin := goal.Origin.Clone()
	wanted := budget.Values{}
	if goal.InProgress {
		// What the budget no longer sets goes back, if the workload still has a place for it.
		for field := range live.Values(origin.Values) {
			if field.Key != budget.Replicas || !live.PerNode() && !live.RunsJobs() && live.HPA == nil {
				wanted[field] = origin.Values[field]
			}
		}
	}
	// A request is judged by the limit that it will meet, which may be one that goes back.
	budgeted, err := live.With(wanted).Resolve(goal.Entry)
	if c.Refuse(err) {
		return c
	}
	c.Origin = origin
	c.Origin.Kind, c.Origin.Batch = live.Kind, goal.Batch
	maps.Copy(wanted, budgeted)
	for field, value := range live.Values(budgeted) {
		if !origin.Values.Has(field) {
			origin.Values[field] = value
			origin.Unsure = origin.Unsure || goal.FirstSeen && goal.RecordLost && value.Equal(budgeted[field])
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

// Aim sets the values that the workload is to carry.
func (c *Change) Aim(wanted budget.Values) {
	c.Wanted, c.Now, c.Planned, c.Restarts = wanted, c.Live.Values(wanted), c.Live, false
	if !c.Now.Equal(wanted) {
		c.Planned = c.Live.With(wanted)
		c.Restarts = !workload.SameTemplate(c.Live, c.Planned)
	}
}
