package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/k3s-budget/k3s-budget/internal/test/testbed"
)

// cpuContainers is the start of a pod spec, with one container for each request.
func cpuContainers(cpus ...string) string {
	var all []string
	for i, cpu := range cpus {
		all = append(all, fmt.Sprintf("{name: c%d, image: 'test.invalid/app:1', resources: {requests: {cpu: %s}}}", i, cpu))
	}
	return "containers: [" + strings.Join(all, ", ") + "]"
}

// launch makes a Deployment of one pod in the default namespace, labelled app=name.
func (s *server) launch(name, podSpec string) {
	s.t.Helper()
	s.Apply(fmt.Sprintf(`
apiVersion: apps/v1
kind: Deployment
metadata: {name: %[1]s}
spec: {selector: {matchLabels: {app: %[1]s}}, template: {metadata: {labels: {app: %[1]s}}, spec: {%[2]s}}}
`, name, podSpec))
}

// awaitApp waits for the one pod labelled app=name to be as described, and returns it.
func (s *server) awaitApp(name, what string, is func(*corev1.Pod) bool) (pod *corev1.Pod) {
	s.t.Helper()
	s.until(name+" to be "+what, func() bool {
		pods := s.pods("", "app="+name)
		if len(pods) == 1 {
			pod = &pods[0]
		}
		return len(pods) == 1 && is(pod)
	})
	return pod
}

func isRunning(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning }

func isUnschedulable(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Reason == corev1.PodReasonUnschedulable })
}

// grantedCPU lists what the kubelet says that the pod's containers have.
func grantedCPU(pod *corev1.Pod) string {
	var all []string
	for _, status := range pod.Status.ContainerStatuses {
		if status.Resources != nil {
			all = append(all, status.Resources.Requests.Cpu().String())
		}
	}
	return strings.Join(all, " ")
}

func (s *server) awaitGranted(name, cpu string) *corev1.Pod {
	s.t.Helper()
	return s.awaitApp(name, "running with "+cpu, func(pod *corev1.Pod) bool { return isRunning(pod) && grantedCPU(pod) == cpu })
}

// crowdCPU, with the addons and a second coredns, requests exactly 900m.
var crowdCPU = map[string]string{"cilium": "300m", "csi": "20m", "ingress": "200m 10m", "cert-manager": "70m"}

func (s *server) crowd() {
	s.t.Helper()
	s.system("scale", "deployment", coredns, "--replicas=2")
	for name, cpu := range crowdCPU {
		s.launch(name, cpuContainers(strings.Fields(cpu)...))
	}
	for name := range crowdCPU {
		s.awaitApp(name, "running", isRunning)
	}
	s.until("two coredns pods", func() bool { return s.deployment(coredns).Status.AvailableReplicas == 2 })
}

// newFullServer has 900m allocatable and all of it requested.
func newFullServer(t *testing.T, apiFlags ...string) *server {
	t.Helper()
	t.Parallel()
	c := testbed.NewCluster(t, apiFlags...)
	c.AddNode("node1", "900m", "8Gi")
	s := join(t, c, "node1", testbed.SampleStock(t))
	s.crowd()
	return s
}

func isPreempted(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.DisruptionTarget })
}

// watchPreemption returns a function that names the pods preempted so far.
func watchPreemption(t testing.TB, c *testbed.Cluster) func() string {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	events, err := c.Client.CoreV1().Pods("").Watch(ctx, fromCache(""))
	must(t, err)
	var victims output
	var watching sync.WaitGroup
	watching.Go(func() {
		for event := range events.ResultChan() {
			failOnBrokenWatch(ctx, t, event)
			if pod, ok := event.Object.(*corev1.Pod); ok && isPreempted(pod) && !strings.Contains(victims.String(), pod.Name) {
				fmt.Fprintln(&victims, pod.Name)
			}
		}
	})
	t.Cleanup(func() {
		cancel()
		watching.Wait()
	})
	return victims.String
}

type cpuAndMemory struct{ CPU, Memory int64 }

type nodeSums struct{ Allocatable, Requested, Planned int64 }

// nodeStatus is the part of status's JSON that is about room.
type nodeStatus struct {
	Nodes []struct {
		Name        string
		CPU, Memory nodeSums
		Relieved    int64
	}
	Pending []struct {
		Pod     string
		Missing cpuAndMemory
	}
	WorstCase cpuAndMemory
}

func (s *server) nodeStatus() nodeStatus {
	s.t.Helper()
	return decode[nodeStatus](s.run(0, "status", "-o", "json"))
}

// fitsTerminal fails on a sentence of the results that is wider than 80 columns.
// In a pipe, the rows of a table and the budget's path are as long as they need.
func (p *process) fitsTerminal() {
	p.t.Helper()
	for line := range strings.SplitSeq(p.stdout.String(), "\n") {
		if len([]rune(line)) > 80 && !strings.Contains(strings.TrimSpace(line), "  ") && !strings.HasPrefix(line, "Entries (") {
			p.t.Fatalf("this line is too wide:\n%s", line)
		}
	}
}
