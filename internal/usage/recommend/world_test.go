package recommend

import (
	"fmt"
	"strings"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/fit"
	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
	"github.com/k3s-budget/k3s-budget/internal/usage"
)

const week = 7 * usage.Day

// fatal is what a test and a property have in common.
type fatal interface {
	Helper()
	Fatalf(string, ...any)
}

// world is a one-node cluster with a history.
type world struct {
	t fatal
	Facts
}

func newWorld(t fatal, cpu, memory string) *world {
	size := corev1.ResourceList{"cpu": resource.MustParse(cpu), "memory": resource.MustParse(memory), "pods": resource.MustParse("110")}
	node := corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n"}, Status: corev1.NodeStatus{Capacity: size, Allocatable: size.DeepCopy()}}
	return &world{t, Facts{Budget: &budget.Budget{}, Usage: &usage.Report{}, Options: Options{Least: usage.Span(usage.Day)}, Cluster: &fit.Cluster{Nodes: []corev1.Node{node}}}}
}

func parse[T any](t fatal, text string) T {
	t.Helper()
	var object T
	if err := yaml.UnmarshalStrict([]byte(text), &object); err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return object
}

func (w *world) budget(text string) {
	w.t.Helper()
	var err error
	if w.Budget, err = budget.Read("budget.yaml", strings.NewReader(text)); err != nil {
		w.t.Fatalf("%v in:\n%s", err, text)
	}
}

// deploy adds a Deployment with one pod, and returns both.
func (w *world) deploy(name, spec string) (*workload.Workload, *corev1.Pod) {
	d := &workload.Workload{}
	d.Kind = "Deployment"
	d.Namespace, d.Name, _ = strings.Cut(name, "/")
	d.Spec.Template.Spec = parse[corev1.PodSpec](w.t, spec)
	w.Workloads = append(w.Workloads, d)
	return d, w.run(d)
}

func (w *world) run(d *workload.Workload) *corev1.Pod {
	pod := d.Pod()
	pod.Name, pod.Spec.NodeName = d.Name+"-0", "n"
	pod.OwnerReferences = []metav1.OwnerReference{{Kind: d.Kind, Name: d.Name, Controller: new(true)}}
	w.Cluster.Pods = append(w.Cluster.Pods, fit.NewPod(pod))
	return pod
}

func app(resources string) string { return "containers: [{name: app, resources: {" + resources + "}}]" }

// used records a week of one resource, in millicores or MiB.
func (w *world) used(name, container string, r usage.Resource, p95, peak float64) *usage.Stat {
	key := usage.HostKey(name, container)
	if namespace, name, ok := strings.Cut(name, "/"); ok {
		key = usage.Key{Namespace: namespace, Kind: "Deployment", Name: name, Container: container}
	}
	if r == usage.Memory {
		p95, peak = p95*mi, peak*mi
	}
	row := usage.Row{Key: key}
	for _, earlier := range w.Usage.Containers {
		if earlier.Key == key {
			row = earlier
		}
	}
	row.Use[r] = usage.Stat{Seen: usage.Span(week), P95: p95, Peak: peak}
	w.Usage.Containers = append(w.Usage.Containers, row)
	return &w.Usage.Containers[len(w.Usage.Containers)-1].Use[r]
}

func (w *world) autoscale(name string, percent int) {
	namespace, name, _ := strings.Cut(name, "/")
	w.Cluster.HPAs = append(w.Cluster.HPAs, parse[autoscalingv2.HorizontalPodAutoscaler](w.t, fmt.Sprintf(`{metadata: {namespace: %s}, spec: {
  scaleTargetRef: {kind: Deployment, name: %s}, metrics: [{resource: {name: cpu, target: {averageUtilization: %d}}}]}}`, namespace, name, percent)))
}

func (w *world) advise() *Advice {
	w.t.Helper()
	advice, err := From(w.Facts)
	if err != nil {
		w.t.Fatalf("%v", err)
	}
	return advice
}

// apply makes the advice the budget, and rolls every workload to it.
func (w *world) apply(advice *Advice) {
	w.t.Helper()
	w.budget(advice.Budget)
	w.Cluster.Pods = nil
	for i, d := range w.Workloads {
		values, err := d.Resolve(w.Budget.Entry((&adviser{Facts: w.Facts}).nameOf(d)))
		if err != nil {
			w.t.Fatalf("apply would refuse: %v", err)
		}
		w.Workloads[i] = d.With(values)
		w.run(w.Workloads[i])
	}
}

func changes(advice *Advice) string {
	var all []string
	for _, c := range advice.Changes {
		all = append(all, strings.Join(strings.Fields(fmt.Sprint(c.Entry, " ", c.Field.Container, " ", c.Field.Key, " ", c.Value)), " "))
	}
	return strings.Join(all, ", ")
}

// weekOf sums up a week of minutes in which one in thirty is at the peak.
func weekOf(key usage.Key, p95, peak float64) *usage.Report {
	start := time.Date(2026, 1, 5, 0, 0, 0, 0, time.UTC)
	s := usage.NewSummary(start.Add(week-time.Minute), usage.Span(week), func(usage.Key) bool { return true })
	for hour := start; hour.Before(s.To); hour = hour.Add(time.Hour) {
		h := usage.NewHour(hour)
		for minute := range 60 {
			value := p95 / 2
			if minute < 2 {
				value = peak
			} else if minute < 6 {
				value = p95
			}
			h.Put(hour.Add(time.Duration(minute)*time.Minute), usage.Point{Key: key, Value: value})
		}
		s.Add(h)
	}
	return s.Report(nil)
}
