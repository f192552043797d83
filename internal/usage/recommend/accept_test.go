package recommend

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/kube/owner"
	"github.com/k3s-budget/k3s-budget/internal/plan"
)

func TestWhatApplyWouldNotCarryOutGoesViaPodsOrIsLeftOut(t *testing.T) {
	w := newWorld(t, "2", "4Gi")
	bestEffort, _ := w.deploy("a/b", app(""))
	flux, reason := owner.Owner{Kind: owner.Flux, Name: "apps"}, errors.New("the reason")
	denied := plan.DryRunFailed(apierrors.NewForbidden(schema.GroupResource{}, "b", errors.New(`User "reader" cannot patch resource "deployments"`)))
	wanted := budget.Values{{Container: "app", Key: budget.RequestsCPU}: valueOf(cpu, 10)}
	for name, c := range map[string]struct {
		change          plan.Change
		onDisk, viaPods bool
		says            string
	}{
		"a write":                      {change: plan.Change{State: plan.NeedsWrite}, says: "<nil>"},
		"another's workload":           {change: plan.Change{State: plan.Manual, Owner: flux}, viaPods: true, says: "it belongs to Flux apps"},
		"a release that is refused":    {change: plan.Change{State: plan.Refused, Reason: reason}, viaPods: true, says: "the reason"},
		"an applied entry":             {change: plan.Change{State: plan.Refused, Reason: reason, Goal: plan.Goal{Previous: &budget.Entry{}}}, says: "the reason"},
		"an addon that is refused":     {change: plan.Change{State: plan.Refused, Reason: reason}, onDisk: true, says: "the reason"},
		"an addon from a workstation":  {change: plan.Change{State: plan.Manual, Reason: reason}, onDisk: true, says: "<nil>"},
		"k3s is starting":              {change: plan.Change{State: plan.Refused, Reason: plan.ErrNotYet}, says: "<nil>"},
		"an entry that is skipped":     {change: plan.Change{State: plan.Skipped, Reason: reason}, says: "the reason"},
		"a kubeconfig that only reads": {change: plan.Change{State: plan.Refused, Reason: denied}, says: "<nil>"},
		"hand edits":                   {change: plan.Change{Diff: plan.Diff{Edits: []string{"image"}}}, says: "hand edits"},
		"a pod that requests nothing":  {change: plan.Change{Diff: plan.Diff{Wanted: wanted}, Impact: plan.Impact{InPlace: true, Live: bestEffort}}, says: "QoS class"},
	} {
		if o := objectionTo(&c.change, c.onDisk, w.Cluster); o.ofOwner != c.viaPods || !strings.Contains(fmt.Sprint(o.why), c.says) {
			t.Errorf("%s: %v, and via: pods is %v", name, o.why, o.ofOwner)
		}
	}
}

func TestAnothersWorkloadGoesViaPodsOnlyWhereThatCanWork(t *testing.T) {
	for name, c := range map[string]struct {
		budget                       string
		onPods, policyAPI, isAdvised bool
	}{
		"a cluster with the policy API":       {policyAPI: true, isAdvised: true},
		"a cluster without":                   {},
		"a custom resource's pods without it": {onPods: true},
		"via: pods was tried already":         {onPods: true, policyAPI: true},
		"an entry with a limit":               {budget: "workloads: {a/b: {limits: {cpu: 1}}}", policyAPI: true},
		"an entry that says via: owner":       {budget: "workloads: {a/b: {via: owner, requests: {cpu: 200m}}}", policyAPI: true},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "2", "4Gi")
			for _, name := range []string{"a/b", "a/plain"} {
				w.deploy(name, app("requests: {cpu: 300m}"))
				w.used(name, "app", cpu, 1, 2)
			}
			w.budget(cmp.Or(c.budget, "{}"))
			w.OnPods, w.Refused = map[string]bool{"a/b": c.onPods}, map[string]error{}
			advised, err := budget.Read("advised", strings.NewReader(w.advise().Budget))
			if err != nil {
				t.Fatal(err)
			}
			w.heed(map[string]objection{"a/b": {errors.New("it belongs to Flux apps"), true}}, advised, c.policyAPI)

			want, notes := "a/plain requests.cpu 10m", "[a/b: left alone: apply could not set it: it belongs to Flux apps]"
			if c.isAdvised {
				want, notes = "a/b requests.cpu 10m, "+want, "[]"
			}
			if advice := w.advise(); changes(advice) != want || fmt.Sprint(advice.Notes) != notes || strings.Contains(advice.Budget, "via: pods") != c.isAdvised {
				t.Errorf("got %q with the notes %q in:\n%s", changes(advice), advice.Notes, advice.Budget)
			}
		})
	}
}
