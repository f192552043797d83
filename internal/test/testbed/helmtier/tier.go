// Package helmtier adds HelmCharts to a test cluster: the real helm-controller,
// run as a library as k3s runs it, and a runner that plays its Jobs' pods with
// the real helm. It is a package of its own so that other tests do not link it.
package helmtier

import (
	"context"
	"io"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	"github.com/k3s-io/helm-controller/pkg/controllers/chart"
	"github.com/k3s-io/helm-controller/pkg/crds"
	helmfactory "github.com/k3s-io/helm-controller/pkg/generated/controllers/helm.cattle.io"
	"github.com/rancher/wrangler/v3/pkg/apply"
	"github.com/rancher/wrangler/v3/pkg/generated/controllers/batch"
	"github.com/rancher/wrangler/v3/pkg/generated/controllers/core"
	"github.com/rancher/wrangler/v3/pkg/generated/controllers/rbac"
	"github.com/rancher/wrangler/v3/pkg/start"
	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	apiextensions "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"github.com/k3s-budget/k3s-budget/internal/test/testbed"
)

func init() {
	chart.DefaultJobImage = "test.invalid/pause:1"
	// The defaults of helm-controller's own command.
	chart.JobResources = &corev1.ResourceRequirements{
		Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse("10M")},
		Limits:   corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("32"), corev1.ResourceMemory: resource.MustParse("32G")},
	}
	// The controller waits by returning errors, and each one is logged.
	logrus.SetOutput(io.Discard)
}

// Tier is helm-controller and the runner of its Jobs, on one cluster.
type Tier struct {
	t       testing.TB
	cluster *testbed.Cluster
	runner  *runner
	halt    context.CancelFunc
}

// Enable installs helm-controller's CRDs and starts it. Its Jobs run helm, which
// is "helm3" or "helm4". Call it before starting a server whose stock has a HelmChart.
//
// A HelmChart's spec.chart is an absolute path, or stands for a folder of
// testdata/charts: traefik, and any URL that ends in traefik-VERSION.tgz.
func Enable(t testing.TB, c *testbed.Cluster, helm string) *Tier {
	t.Helper()
	h := &Tier{t: t, cluster: c, runner: newRunner(t, c, helm)}
	h.installTypes()
	h.startController()
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { h.runner.serve(ctx) })
	t.Cleanup(func() {
		h.halt()
		cancel()
		running.Wait()
		if t.Failed() {
			t.Logf("the Helm Jobs ran:\n%s", h.Log())
		}
	})
	return h
}

// Restart stops helm-controller and starts it again, as a restart of k3s does.
func (h *Tier) Restart() {
	h.t.Helper()
	h.halt()
	h.startController()
}

// Jobs counts the Jobs of a HelmChart whose pod has started.
func (h *Tier) Jobs(name string) int {
	h.runner.mu.Lock()
	defer h.runner.mu.Unlock()
	return len(h.runner.jobs[name])
}

// Log returns every helm command that the Jobs ran, with its output.
func (h *Tier) Log() string {
	h.runner.mu.Lock()
	defer h.runner.mu.Unlock()
	return h.runner.log.String()
}

// Await waits until a HelmChart in kube-system has had that many Jobs or more,
// and the last has succeeded.
func (h *Tier) Await(name string, jobs int) {
	h.t.Helper()
	testbed.Eventually(h.t, "the Helm Job of "+name, func() bool {
		if h.Jobs(name) < jobs {
			return false
		}
		job, err := h.cluster.Client.BatchV1().Jobs(metav1.NamespaceSystem).Get(h.t.Context(), "helm-install-"+name, metav1.GetOptions{})
		return err == nil && job.Status.CompletionTime != nil
	})
}

func (h *Tier) installTypes() {
	t := h.t
	t.Helper()
	definitions, err := crds.List()
	must(t, "read helm-controller's CRDs", err)
	client, err := apiextensions.NewForConfig(h.cluster.Config)
	must(t, "make a CRD client", err)
	for _, definition := range definitions {
		_, err := client.CustomResourceDefinitions().Create(t.Context(), definition, metav1.CreateOptions{})
		must(t, "install "+definition.Name, err)
	}
	testbed.Eventually(t, "the API to serve HelmCharts", func() bool {
		_, lists, _ := h.cluster.Client.Discovery().ServerGroupsAndResources() // Other groups may be down.
		for _, list := range lists {
			// Two kinds, and the status of one.
			if list.GroupVersion == "helm.cattle.io/v1" && len(list.APIResources) == 3 {
				return true
			}
		}
		return false
	})
}

func (h *Tier) startController() {
	t := h.t
	t.Helper()
	config := rest.CopyConfig(h.cluster.Config)
	config.UserAgent = "helm-controller"
	var ctx context.Context
	ctx, h.halt = context.WithCancel(klog.NewContext(context.Background(), logr.Discard()))
	helms, batches := helmfactory.NewFactoryFromConfigOrDie(config), batch.NewFactoryFromConfigOrDie(config)
	cores, roles := core.NewFactoryFromConfigOrDie(config), rbac.NewFactoryFromConfigOrDie(config)
	applier := apply.New(h.cluster.Client.Discovery(), apply.NewClientFactory(config)).WithDynamicLookup().WithSetOwnerReference(false, false).WithContext(ctx)
	chart.Register(ctx, metav1.NamespaceAll, "helm-controller", "cluster-admin", "6443", applier, &record.FakeRecorder{},
		batches.Batch().V1(), cores.Core().V1(), helms.Helm().V1(), roles.Rbac().V1())
	must(t, "start helm-controller", start.All(ctx, 2, helms, batches, cores, roles))
}

func must(t testing.TB, doing string, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%s: %v", doing, err)
	}
}
