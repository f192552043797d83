package helmtier

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/k3s-io/helm-controller/pkg/controllers/chart"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/k3s-budget/k3s-budget/internal/test/testbed"
)

// backOff is how long a kubelet first waits to restart a container that fails.
const backOff = 10 * time.Second

// runner does the work of each Job's pod once the scheduler has placed it, and
// reports the end as a kubelet would. It runs one pod at a time.
type runner struct {
	cluster           *testbed.Cluster
	helm, charts, dir string
	pods              map[types.UID]*attempts

	mu   sync.Mutex
	jobs map[string]sets.Set[string] // UIDs, by HelmChart
	log  strings.Builder
}

type attempts struct {
	succeeded bool
	failures  int32
	last      time.Time
}

func newRunner(t testing.TB, c *testbed.Cluster, helm string) *runner {
	t.Helper()
	return &runner{
		cluster: c, helm: testbed.Tool(t, helm), charts: filepath.Join(testbed.ModuleRoot(t), "testdata/charts"), dir: t.TempDir(),
		pods: map[types.UID]*attempts{}, jobs: map[string]sets.Set[string]{},
	}
}

func (r *runner) note(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	fmt.Fprintf(&r.log, format+"\n", args...)
}

// serve takes an error for an outage, after which it looks again.
func (r *runner) serve(ctx context.Context) {
	placed := metav1.ListOptions{LabelSelector: chart.LabelChartName, FieldSelector: "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"}
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(300 * time.Millisecond):
		}
		list, err := r.cluster.Client.CoreV1().Pods("").List(ctx, placed)
		for i := 0; err == nil && i < len(list.Items); i++ {
			if pod := &list.Items[i]; pod.DeletionTimestamp == nil && len(pod.Status.ContainerStatuses) > 0 {
				r.play(ctx, pod)
			}
		}
	}
}

func (r *runner) play(ctx context.Context, pod *corev1.Pod) {
	if r.pods[pod.UID] == nil {
		r.pods[pod.UID] = &attempts{}
		name := pod.Labels[chart.LabelChartName]
		r.mu.Lock()
		r.jobs[name] = r.jobs[name].Union(sets.New(pod.Labels[batchv1.ControllerUidLabel]))
		r.mu.Unlock()
	}
	a := r.pods[pod.UID]
	if !a.succeeded && time.Since(a.last) > backOff {
		err := r.work(ctx, pod)
		if a.succeeded, a.last = err == nil, time.Now(); err != nil {
			a.failures++
			r.note("%s failed: %v", pod.Name, err)
		}
	}
	patch := `[{"op": "replace", "path": "/status/phase", "value": "Succeeded"}]`
	if !a.succeeded {
		if pod.Status.ContainerStatuses[0].RestartCount == a.failures {
			return
		}
		patch = fmt.Sprintf(`[{"op": "replace", "path": "/status/containerStatuses/0/restartCount", "value": %d}]`, a.failures)
	}
	// A pod that misses this is listed again.
	_, _ = r.cluster.Client.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.JSONPatchType, []byte(patch), metav1.PatchOptions{FieldManager: "kubelet"}, "status")
}
