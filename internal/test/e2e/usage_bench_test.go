package e2e

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k3s-budget/k3s-budget/internal/test/testbed"
	"github.com/k3s-budget/k3s-budget/internal/usage"
)

const podsPerNode = 110

func benchKey(node string, i int) usage.Key {
	return usage.Key{Namespace: "default", Kind: "Application", Name: fmt.Sprintf("an-application-%s-%d", node, i), Container: "application"}
}

// fullSummary is as large as a kubelet's for a full node, except for the server, which has only a host.
func fullSummary(node string) []byte {
	now := time.Now().Truncate(time.Second)
	cgroup := func(name string, millicores int64) map[string]any {
		return map[string]any{
			"name": name, "startTime": "2026-01-05T10:00:00Z",
			"cpu":    map[string]any{"time": now, "usageNanoCores": millicores * 1e6, "usageCoreNanoSeconds": now.Unix() * millicores * 1e6},
			"memory": map[string]any{"time": now, "availableBytes": 1 << 30, "usageBytes": 1 << 28, "workingSetBytes": millicores<<20 + rand.Int64N(1<<20), "rssBytes": 1 << 26, "pageFaults": 123456, "majorPageFaults": 12},
			"swap":   map[string]any{"time": now, "swapAvailableBytes": 0, "swapUsageBytes": 0},
		}
	}
	host, pods := cgroup(node, 900), []any{}
	host["systemContainers"] = []any{cgroup("pods", 550), cgroup("kubelet", 200)}
	for i := 0; i < podsPerNode && node != "node1"; i++ {
		pod, key := cgroup("", 5), benchKey(node, i)
		pod["podRef"] = map[string]any{"namespace": key.Namespace, "name": key.Name, "uid": key.Name}
		pod["containers"] = []any{cgroup(key.Container, 5)}
		pods = append(pods, pod)
	}
	text, _ := json.MarshalIndent(map[string]any{"node": host, "pods": pods}, "", " ") // Maps of plain values always encode.
	return text
}

// withKubelets returns a kubeconfig for the real API, in which simulated nodes have summaries.
func withKubelets(b *testing.B, c *testbed.Cluster) string {
	return inFrontOf(b, c, func(api http.Handler) http.Handler {
		mux := http.NewServeMux()
		mux.Handle("/", api)
		mux.HandleFunc("/api/v1/nodes/{node}/proxy/stats/summary", func(w http.ResponseWriter, r *http.Request) { _, _ = w.Write(fullSummary(r.PathValue("node"))) })
		return mux
	})
}

// BenchmarkMeasuring runs an agent on 14 days of noisy history for one write
// period, beside one with --measure=false, and then times usage.
func BenchmarkMeasuring(b *testing.B) {
	for _, nodes := range []int{1, 10} {
		b.Run(fmt.Sprint(nodes*podsPerNode, "-containers"), func(b *testing.B) {
			c := testbed.NewCluster(b)
			s := join(b, c, "node1", testbed.SampleStock(b))
			s.run(0, "apply")
			var keys []usage.Key
			for n := range nodes {
				node := fmt.Sprint("worker", n)
				c.AddNode(node, "4", "16Gi")
				for i := range podsPerNode {
					key := benchKey(node, i)
					// The garbage collector leaves alone a pod whose owner is of a kind that it does not know.
					owner := metav1.OwnerReference{APIVersion: "test.invalid/v1", Kind: key.Kind, Name: key.Name, UID: "1", Controller: new(true)}
					_, err := c.Client.CoreV1().Pods(key.Namespace).Create(b.Context(), &corev1.Pod{
						ObjectMeta: metav1.ObjectMeta{Name: key.Name, OwnerReferences: []metav1.OwnerReference{owner}},
						Spec:       corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: key.Container, Image: "test.invalid/app:1"}}},
					}, metav1.CreateOptions{})
					must(b, err)
					keys = append(keys, key)
				}
			}
			var points []usage.Point
			s.remember(usage.Retention, func(time.Time) []usage.Point {
				points = points[:0]
				for _, key := range keys {
					points = append(points, pointsOf(key, 50*rand.ExpFloat64(), 100+20*rand.Float64())...)
				}
				return points
			})
			kubeconfig, otherRoot := withKubelets(b, c), b.TempDir()
			must(b, os.CopyFS(otherRoot, os.DirFS(s.Root)))
			asAfterBoot(b, binary())
			agents := map[string]*process{
				"agent":       s.agent("--kubeconfig", kubeconfig),
				"unmeasuring": start(b, "--root", otherRoot, "agent", "--kubeconfig", kubeconfig, "--measure=false"),
			}
			time.Sleep(time.Minute)
			const period = 5 * time.Minute
			before := map[string]float64{}
			for name, p := range agents {
				before[name] = cpuNanoseconds(b, p.cmd.Process.Pid)
			}
			time.Sleep(period)
			for name, p := range agents {
				b.ReportMetric(1000*(cpuNanoseconds(b, p.cmd.Process.Pid)-before[name])/float64(period), name+"-millicores")
				b.ReportMetric(residentMiB(b, p.cmd.Process.Pid), name+"-RSS-MiB")
				p.stop()
			}
			if seen := s.usage("--window", "4m")[keys[0].Name+" "+keys[0].Container].CPU.SeenSeconds; seen < 120 {
				b.Fatalf("the agent measured %v s of the last 4 minutes", seen)
			}
			files, _ := filepath.Glob(s.statePath("usage/*"))
			var blocks int64
			for _, file := range files {
				info, err := os.Stat(file)
				must(b, err)
				blocks += info.Sys().(*syscall.Stat_t).Blocks
			}
			b.ReportMetric(float64(blocks)/2048, "store-MiB")
			for _, window := range []string{"7d", "14d"} {
				began := time.Now()
				ended := s.run(0, "usage", "--window", window).cmd.ProcessState
				b.ReportMetric(time.Since(began).Seconds(), "usage-"+window+"-s")
				b.ReportMetric((ended.UserTime() + ended.SystemTime()).Seconds(), "usage-"+window+"-CPU-s")
			}
		})
	}
}
