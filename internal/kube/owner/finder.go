package owner

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/kube/kinds"
	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
)

// Finder finds workloads and their owners. It reads what several of them share
// only once, so it serves for one look. It is safe for concurrent use.
type Finder struct {
	API *kube.Client

	autoscalers memo[[]autoscalingv2.HorizontalPodAutoscaler]
	charts      memo[[]chart]
	controlled  memo[map[string][]*corev1.Pod]
}

// memo holds one answer for each key.
type memo[T any] struct {
	mutex   sync.Mutex
	answers map[string]func() (T, error)
}

func (m *memo[T]) get(key string, read func() (T, error)) (T, error) {
	m.mutex.Lock()
	if m.answers == nil {
		m.answers = map[string]func() (T, error){}
	}
	if m.answers[key] == nil {
		m.answers[key] = sync.OnceValues(read)
	}
	answer := m.answers[key]
	m.mutex.Unlock()
	return answer()
}

// Find returns the workload at an address, or nil.
func (f *Finder) Find(ctx context.Context, a budget.Address) (*workload.Workload, error) {
	if a.Custom() {
		pods, err := f.controlled.get(a.Namespace+"/"+a.Kind, func() (map[string][]*corev1.Pod, error) {
			return workload.ControlledBy(ctx, f.API, a.Namespace, a.Kind)
		})
		if err != nil {
			return nil, err
		}
		return workload.FromPods(pods[a.Name]), nil
	}
	var found *workload.Workload
	var names []string
	for _, ref := range Refs(a) {
		if kind, _ := kinds.Named(ref.Type.Kind); kind.Jobs && found != nil {
			// A CronJob that shares its name with another workload needs its kind in the budget.
			continue
		}
		w, err := kube.Get[workload.Workload](ctx, f.API, ref)
		if err != nil {
			return nil, err
		}
		if w != nil {
			found, names = w, append(names, w.Address().String())
		}
	}
	if len(names) > 1 {
		return nil, hint.With(ErrAmbiguous, "write "+strings.Join(names, " or "))
	}
	return found, nil
}

// AddAutoscaler gives a workload its autoscaler, if it has one.
func (f *Finder) AddAutoscaler(ctx context.Context, w *workload.Workload) error {
	hpas, err := f.autoscalers.get(w.Namespace, func() ([]autoscalingv2.HorizontalPodAutoscaler, error) {
		return kube.List[autoscalingv2.HorizontalPodAutoscaler](ctx, f.API, kube.HPAs.In(w.Namespace), kube.Selector{})
	})
	for i := range hpas {
		if target := hpas[i].Spec.ScaleTargetRef; target.Kind == w.Kind && target.Name == w.Name {
			w.HPA = &hpas[i]
		}
	}
	return err
}

type chart struct {
	Metadata metav1.ObjectMeta
	Spec     struct{ TargetNamespace string }
}

func (f *Finder) chartsNamed(ctx context.Context, name string) ([]chart, error) {
	return f.charts.get(name, func() ([]chart, error) {
		charts, err := kube.List[chart](ctx, f.API, kube.HelmCharts.In(""), kube.Selector{Fields: "metadata.name=" + name})
		if err != nil {
			return nil, fmt.Errorf("look for a HelmChart: %w", err)
		}
		return charts, nil
	})
}

// Outlives reports whether an owner is there though its workload is not, as a
// HelmChart is while helm-controller reinstalls it.
func (f *Finder) Outlives(ctx context.Context, o Owner) (bool, error) {
	if o.Kind != HelmChart {
		return false, nil
	}
	charts, err := f.chartsNamed(ctx, o.Name)
	return slices.ContainsFunc(charts, func(c chart) bool { return c.Metadata.Namespace == o.Namespace }), err
}
