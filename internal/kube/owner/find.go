package owner

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/hint/nearest"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
)

var kinds = []kube.Kind{kube.Deployments, kube.StatefulSets, kube.DaemonSets}

// ErrAmbiguous marks a name that fits workloads of several kinds.
var ErrAmbiguous = errors.New("the name fits several workloads")

// Refs lists the objects that an address may stand for.
func Refs(a budget.Address) []kube.Ref {
	var refs []kube.Ref
	for _, kind := range kinds {
		if a.Kind == "" || a.Kind == kind.Kind {
			refs = append(refs, kind.Named(a.Namespace, a.Name))
		}
	}
	return refs
}

// Find returns the workload at an address with its autoscaler, or nil.
func Find(ctx context.Context, api *kube.Client, a budget.Address) (*workload.Workload, error) {
	var found *workload.Workload
	var names []string
	for _, ref := range Refs(a) {
		w, err := kube.Get[workload.Workload](ctx, api, ref)
		if err != nil {
			return nil, err
		}
		if w != nil {
			found, names = w, append(names, budget.Address{Namespace: a.Namespace, Kind: w.Kind, Name: a.Name}.String())
		}
	}
	if len(names) > 1 {
		return nil, hint.With(ErrAmbiguous, "write "+strings.Join(names, " or "))
	}
	if found == nil {
		return nil, nil
	}
	hpas, err := kube.List[autoscalingv2.HorizontalPodAutoscaler](ctx, api, kube.HPAs.In(a.Namespace), kube.Selector{})
	for i, hpa := range hpas {
		if target := hpa.Spec.ScaleTargetRef; target.Kind == found.Kind && target.Name == found.Name {
			found.HPA = &hpas[i]
		}
	}
	return found, err
}

// Missing words the absence of a workload, with the nearest names that exist.
func Missing(ctx context.Context, api *kube.Client, a budget.Address) error {
	var near, related []string
	for _, kind := range kinds {
		objects, err := kube.List[metav1.PartialObjectMetadata](ctx, api, kind.In(""), kube.Selector{})
		if err != nil {
			return err
		}
		for _, o := range objects {
			other := budget.Address{Namespace: o.Namespace, Name: o.Name}
			if a.Kind != "" {
				other.Kind = kind.Kind
			}
			// The parts are compared apart, or a long namespace would make all of its names look alike.
			switch here := len(nearest.Names(a.Namespace, []string{o.Namespace})) > 0; {
			case here && len(nearest.Names(a.Name, []string{o.Name})) > 0:
				near = append(near, other.String())
			case o.Name == a.Name:
				related = append(related, other.String())
			}
		}
	}
	if len(near) == 0 {
		near = related
	}
	advice := "install it first, or take it out of the budget"
	if len(near) > 0 {
		advice = "did you mean " + strings.Join(slices.Compact(near[:min(3, len(near))]), " or ") + "?"
	}
	what := a.Kind
	if what == "" {
		what = "Deployment, StatefulSet or DaemonSet"
	}
	return hint.With(fmt.Errorf("the cluster has no %s %s/%s", what, a.Namespace, a.Name), advice)
}
