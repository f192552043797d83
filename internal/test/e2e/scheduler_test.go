package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k3s-budget/k3s-budget/internal/fit"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/kube/resize"
	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
	"github.com/k3s-budget/k3s-budget/internal/test/testbed"
)

func TestTotalsAndVerdictsAgreeWithTheRealScheduler(t *testing.T) {
	testbed.Full(t)
	t.Parallel()
	s := &server{t: t, Cluster: testbed.NewCluster(t)}
	api, err := kube.Connect(t.Context(), s.Kubeconfig)
	must(t, err)
	preempted := watchPreemption(t, s.Cluster)
	seen := map[string]int{}
	for seed := range uint64(16) {
		d := &draw{server: s, api: api, Rand: rand.New(rand.NewPCG(seed, 4)), name: fmt.Sprintf("seed%d", seed)}
		d.critical, d.certain = seed%2 == 0, seed%8 < 5
		d.preempted = func() bool { return strings.Contains(preempted(), d.name+"-") }
		d.populate()
		d.checkTotals()
		seen[d.checkVerdict()]++
	}
	t.Log(seen)
	for _, kind := range []string{"fits", "fits once lowered", "preempts", "stays Pending"} {
		if seen[kind] == 0 {
			t.Errorf("no seed gave the verdict %q", kind)
		}
	}
}

// draw is one seed's nodes and pods, which a node selector keeps from the others'.
type draw struct {
	*server
	*rand.Rand
	api       *kube.Client
	name      string
	nodes     []string
	preempted func() bool
	// certain is set where no race with an old pod's exit decides the outcome.
	certain bool
	// critical gives the workload a priority that preempts.
	critical bool
}

func (d *draw) pick(options ...string) string { return options[d.IntN(len(options))] }

func (d *draw) container(name, more string) string {
	requests := fmt.Sprintf("{cpu: %dm, memory: %dMi}", 10+d.IntN(190), 10+d.IntN(90))
	return fmt.Sprintf("{name: %s, image: app, %s resources: {%s: %s}}", name, more, d.pick("requests", "requests", "limits"), requests)
}

func (d *draw) populate() {
	for n := range 1 + d.IntN(2) {
		node := fmt.Sprintf("%s-node%d", d.name, n)
		d.nodes = append(d.nodes, node)
		d.AddNode(node, "2", "2Gi")
		for p := range 1 + d.IntN(2) {
			var inits []string
			for i := range d.IntN(3) {
				inits = append(inits, d.container(fmt.Sprint("init", i), d.pick("", "restartPolicy: Always,")))
			}
			d.Apply(fmt.Sprintf("{apiVersion: v1, kind: Pod, metadata: {name: %s-%d}, spec: {nodeName: %[1]s, initContainers: [%[3]s], containers: [%s]}}",
				node, p, strings.Join(inits, ", "), d.container("app", "")))
		}
		d.patchNode(node, `{"metadata": {"labels": {"seed": "`+d.name+`"}}}`)
	}
	replicas, pace := 1, "{maxSurge: 1, maxUnavailable: 0}"
	if !d.certain {
		replicas, pace = 1+d.IntN(3), d.pick(pace, "{maxSurge: 0, maxUnavailable: 1}", "{maxSurge: 1, maxUnavailable: 1}")
	}
	d.Apply(fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s}, spec: {replicas: %d, strategy: {rollingUpdate: %s}, selector: {matchLabels: {app: %[1]s}},
  template: {metadata: {labels: {app: %[1]s}}, spec: {nodeSelector: {seed: %[1]s}, priorityClassName: %[4]q, containers: [{name: app, image: app, resources: {requests: {cpu: 100m}}}]}}}}`,
		d.name, replicas, pace, map[bool]string{true: "system-cluster-critical"}[d.critical]))
	d.until(d.name+" to start", func() bool { return d.workload().Settled() })
}

func (d *draw) patchNode(node, patch string, subresource ...string) {
	_, err := d.Client.CoreV1().Nodes().Patch(d.t.Context(), node, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, subresource...)
	must(d.t, err)
}

func (d *draw) workload() *workload.Workload {
	w, err := kube.Get[workload.Workload](d.t.Context(), d.api, kube.Deployments.Named("default", d.name))
	must(d.t, err)
	return w
}

func (d *draw) read() *fit.Cluster {
	now, err := fit.Read(d.t.Context(), d.api)
	must(d.t, err)
	return now
}

// checkTotals offers the scheduler what we take to be free, and one unit more.
func (d *draw) checkTotals() {
	free := d.read().Free()[d.nodes[0]]
	for i, more := range []fit.Amount{{CPU: 1}, {Memory: 1}, {}} {
		name, want := fmt.Sprintf("%s-probe%d", d.name, i), free.Plus(more)
		d.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s, labels: {app: %[1]s}}, spec: {nodeSelector: {kubernetes.io/hostname: %s},
  containers: [{name: app, image: app, resources: {requests: {cpu: %dm, memory: "%d"}}}]}}`, name, d.nodes[0], want.CPU, want.Memory))
		pod := d.awaitApp(name, "judged", func(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" || isUnschedulable(pod) })
		equal(d.t, fmt.Sprintf("%s: whether %v fits in %v", d.name, want, free), pod.Spec.NodeName != "", want == free)
		must(d.t, d.Client.CoreV1().Pods("default").Delete(d.t.Context(), name, *metav1.NewDeleteOptions(0)))
	}
}

// checkVerdict leaves the nodes a random little room, and plays a rollout out.
func (d *draw) checkVerdict() string {
	free := d.read().Free()
	for i, node := range d.nodes {
		d.patchNode(node, fmt.Sprintf(`{"status": {"allocatable": {"cpu": "%dm"}}}`, 2000-free[node].CPU+d.Int64N(120)), "status")
		if i > 0 && d.IntN(2) == 0 {
			d.patchNode(node, d.pick(`{"spec": {"unschedulable": true}}`, `{"spec": {"taints": [{"key": "closed", "effect": "NoSchedule"}]}}`))
		}
	}
	d.awaitSchedulerCache()
	cpu := fmt.Sprintf(`{"spec": {"template": {"spec": {"containers": [{"name": "app", "resources": {"requests": {"cpu": "%dm"}}}]}}}}`, 5+10*d.IntN(26))
	deployments := d.Client.AppsV1().Deployments("default")
	planned, err := deployments.Patch(d.t.Context(), d.name, types.StrategicMergePatchType, []byte(cpu), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
	must(d.t, err)
	step := fit.Step{Before: d.workload(), After: d.workload(), Restarts: true}
	step.After.Spec.Template = planned.Spec.Template
	verdict := d.read().Try(step)
	if verdict.Short != nil && !d.certain {
		return "may not fit"
	}
	if verdict.Shrink != nil {
		for _, pod := range verdict.Old {
			_, err := resize.Lower(d.t.Context(), d.api, pod.Pod, verdict.Shrink, resize.Room)
			must(d.t, err)
		}
		d.until(d.name+"'s old pods to shrink", func() bool { return d.read().Try(step).Shrink == nil })
	}
	_, err = deployments.Patch(d.t.Context(), d.name, types.StrategicMergePatchType, []byte(cpu), metav1.PatchOptions{})
	must(d.t, err)
	switch {
	case verdict.Short == nil:
		d.until(d.name+" to roll out", func() bool { return d.workload().Settled() })
		equal(d.t, d.name+": whether a pod was preempted", d.preempted(), false)
		if verdict.Shrink != nil {
			return "fits once lowered"
		}
		return "fits"
	case len(verdict.Short.Victims) > 0:
		d.until(d.name+" to preempt", d.preempted)
		return "preempts"
	}
	d.until(d.name+" to be stuck", func() bool {
		return slices.ContainsFunc(d.pods("default", "app="+d.name), func(pod corev1.Pod) bool { return isUnschedulable(&pod) && pod.Status.NominatedNodeName == "" })
	})
	equal(d.t, d.name+": whether a pod was preempted", d.preempted(), false)
	return "stays Pending"
}

// awaitSchedulerCache returns once the scheduler has seen every change to the nodes so far.
func (d *draw) awaitSchedulerCache() {
	name := d.name + "-witness"
	d.patchNode(d.nodes[0], `{"metadata": {"labels": {"witness": "`+name+`"}}}`)
	d.Apply(fmt.Sprintf("{apiVersion: v1, kind: Pod, metadata: {name: %s, labels: {app: %[1]s}}, spec: {nodeSelector: {witness: %[1]s}, containers: [{name: app, image: app}]}}", name))
	d.awaitApp(name, "placed", func(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" })
}
