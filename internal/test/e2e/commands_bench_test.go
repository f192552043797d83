package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/k3s-budget/k3s-budget/internal/test/testbed"
)

// chartPod has about as many fields as a pod from a typical Helm chart.
const chartPod = `
  containers: [{name: app, image: 'test.invalid/app:1', args: [--listen=:8080, --log-level=info, --config=/etc/app/config.yaml],
    env: [{name: MODE, value: production}, {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}, {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}],
    ports: [{name: http, containerPort: 8080}, {name: metrics, containerPort: 9090}],
    readinessProbe: {httpGet: {path: /ready, port: http}}, livenessProbe: {httpGet: {path: /health, port: http}},
    securityContext: {runAsNonRoot: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}},
    volumeMounts: [{name: config, mountPath: /etc/app}], resources: {requests: {cpu: 2m, memory: 4Mi}, limits: {memory: 64Mi}}}],
  volumes: [{name: config, configMap: {name: app}}], nodeName: node1`

// fill brings the node to so many running pods, the three addons included.
func (s *server) fill(pods int) {
	s.Kubectl("patch", "node", "node1", "--subresource=status", "-p", `{"status": {"capacity": {"pods": "2000"}, "allocatable": {"pods": "2000"}}}`)
	for have := len(s.pods("", "")); have < pods; have += 10 {
		name := fmt.Sprint("app", have)
		s.launch(name, chartPod)
		s.Apply(fmt.Sprintf("{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s}, spec: {replicas: %d}}", name, min(10, pods-have)))
		s.until(name+" to run", func() bool {
			running := 0
			for _, pod := range s.pods("default", "app="+name) {
				if isRunning(&pod) {
					running++
				}
			}
			return running == min(10, pods-have)
		})
	}
}

// newQuietServer polls as rarely as k3s does.
func newQuietServer(b *testing.B) *server {
	s := join(b, testbed.NewCluster(b), "node1", testbed.SampleStock(b))
	s.Poll = 15 * time.Second
	s.Restart()
	return s
}

func BenchmarkStatusBesideDescribeNode(b *testing.B) {
	s := newQuietServer(b)
	for _, pods := range []int{110, 1100} {
		s.fill(pods)
		b.Run(fmt.Sprint(pods, "-pods"), func(b *testing.B) {
			race(b, s.ours(0, "status"), s.kubectlPeer(0, "describe", "node"))
		})
	}
}

func BenchmarkDiffBesideKubectlDiff(b *testing.B) {
	s := newQuietServer(b)
	dir := b.TempDir()
	var resources, patches strings.Builder
	for name, cpu := range map[string]string{coredns: "50m", metrics: "10m", localPath: "10m"} {
		stock := addonNamed(name).Stock
		must(b, os.WriteFile(filepath.Join(dir, filepath.Base(stock)), []byte(s.read(stock)), 0o600))
		fmt.Fprintf(&resources, "- %s\n", filepath.Base(stock))
		fmt.Fprintf(&patches, "- patch: '{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s, namespace: kube-system}, "+
			"spec: {template: {spec: {containers: [{name: %[1]s, resources: {requests: {cpu: %s}}}]}}}}'\n", name, cpu)
	}
	must(b, os.WriteFile(filepath.Join(dir, "kustomization.yaml"), []byte("resources:\n"+resources.String()+"patches:\n"+patches.String()), 0o600))
	peer := []string{"diff", "--server-side", "--force-conflicts", "-k", dir}
	s.run(2, "diff", "--exit-code").says("CPU -130m")
	race(b, s.ours(2, "diff", "--exit-code"), s.kubectlPeer(1, peer...))
}

// BenchmarkReliefToRunning times relief on until a Pending pod runs, with a real kubelet.
func BenchmarkReliefToRunning(b *testing.B) {
	node := testbed.NewNode(b)
	node.SetAllocatable("900m")
	s := join(b, node.Cluster, "node1", testbed.SampleStock(b))
	s.crowd()
	s.launch("urgent", cpuContainers("250m"))
	s.awaitApp("urgent", "unschedulable", isUnschedulable)
	binary()
	began := time.Now()
	s.run(0, "relief", "on")
	s.awaitApp("urgent", "running", isRunning)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(time.Since(began).Seconds(), "s-to-running")
}
