// Package patch budgets a workload or autoscaler that nothing keeps in shape
// but the next kubectl apply. It patches the budgeted fields alone, and leaves
// no mark that could make that apply fail.
package patch

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/kube/object"
	"github.com/k3s-budget/k3s-budget/internal/kube/owner"
	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
	"github.com/k3s-budget/k3s-budget/internal/plan"
)

// Route is the plan.Route of plain objects.
type Route struct{ API *kube.Client }

// Claims implements plan.Route.
func (Route) Claims(t plan.Target) bool {
	return t.Live != nil && (t.Direct || t.Owner.Kind == owner.Nobody)
}

// Inspect implements plan.Route.
func (r Route) Inspect(_ context.Context, goal plan.Goal) (*plan.Change, error) {
	c := plan.Compare(goal)
	if c.State == plan.Refused {
		return c, nil
	}
	if goal.Direct {
		c.Origin = nil
	} else {
		followOwner(c)
	}
	r.Write(c)
	return c, nil
}

// Write fills in the patch that gives a change's workload its wanted values.
func (r Route) Write(c *plan.Change) {
	objects := map[kube.Ref]*metav1.ObjectMeta{}
	for field := range c.Wanted {
		if field.Key == budget.MaxReplicas {
			objects[c.Live.HPARef()] = &c.Live.HPA.ObjectMeta
		} else {
			objects[c.Live.Ref()] = &c.Live.ObjectMeta
		}
	}
	patches := c.Live.Patches(c.Wanted)
	if len(patches) == 0 {
		for ref, meta := range objects {
			if claimed(meta) {
				c.Next = &plan.Action{Purpose: plan.Tidy, Do: func(ctx context.Context) error { return r.disown(ctx, ref) }}
			}
		}
		return
	}
	c.Check = func(ctx context.Context) error {
		for _, patch := range patches {
			if err := r.send(ctx, patch, true); err != nil {
				return plan.DryRunFailed(err)
			}
		}
		return nil
	}
	first := *patches[0]
	// The owner's values are recorded from this very version of the object.
	first.Metadata.ResourceVersion = objects[first.Ref()].ResourceVersion
	c.Next = &plan.Action{Done: "patched " + first.Ref().String(), Do: func(ctx context.Context) error {
		if err := r.send(ctx, &first, false); err != nil {
			return err
		}
		// Where this fails, the next look finds the claim still there.
		_ = r.disown(ctx, first.Ref())
		return nil
	}}
}

// Direct returns the change that would patch values onto a workload, whoever owns it.
func (r Route) Direct(ctx context.Context, live *workload.Workload, values budget.Values) (*plan.Change, error) {
	return r.Inspect(ctx, plan.Goal{Target: plan.Target{Name: live.Name, Live: live, Direct: true}, Entry: &budget.Entry{Name: live.Name, Values: values}})
}

// send fails too if admission has changed the values, or the patch would be due again at once.
func (r Route) send(ctx context.Context, patch *workload.Patch, dryRun bool) error {
	stored, err := kube.Write[*workload.Patch]{Ref: patch.Ref(), Body: patch, DryRun: dryRun}.Patch(ctx, r.API, types.StrategicMergePatchType)
	if err != nil {
		return err
	}
	sent := *patch
	sent.Metadata.ResourceVersion = ""
	declared, err := json.Marshal(sent)
	if err != nil {
		return err
	}
	changed, err := object.Mismatches(declared, stored)
	if len(changed) > 0 {
		return fmt.Errorf("an admission policy rewrites %s of %s", strings.Join(changed, ", "), patch.Ref())
	}
	return err
}
