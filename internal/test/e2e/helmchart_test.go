package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/k3s-budget/k3s-budget/internal/test/testbed"
	"github.com/k3s-budget/k3s-budget/internal/test/testbed/helmtier"
)

// installChart installs a chart from writeChart by a HelmChart with no values.
func (s *traefikServer) installChart(name, defaults string, pods map[string]string) {
	s.t.Helper()
	dir := writeChart(s.t, defaults, pods)
	s.Apply(fmt.Sprintf("apiVersion: helm.cattle.io/v1\nkind: HelmChart\nmetadata: {name: %s, namespace: kube-system}\nspec: {chart: %q, targetNamespace: default, failurePolicy: retry}", name, dir))
	s.tier.Await(name, 1)
}

// runWithPath runs the product with nothing on its PATH but the given helm, if any.
func (s *traefikServer) runWithPath(helm string, args ...string) *process {
	s.t.Helper()
	dir := s.t.TempDir()
	if helm != "" {
		must(s.t, os.Symlink(testbed.Tool(s.t, helm), filepath.Join(dir, "helm")))
	}
	return startProgram(s.t, "env", append([]string{"PATH=" + dir, binary(), "--root", s.Root}, args...)...).exits(0)
}

func TestAnyHelmChartIsPatchedAndItsKeysAreSetWhereProved(t *testing.T) {
	testbed.Full(t)
	t.Parallel()
	for _, helm := range []string{"helm3", "helm4"} {
		t.Run(helm, func(t *testing.T) {
			t.Parallel()
			c := testbed.NewCluster(t)
			s := &traefikServer{tier: helmtier.Enable(t, c, helm), server: join(t, c, "node1", testbed.Stock{})}
			resources := func(name string) string {
				return s.field("deployment/"+name, ".spec.template.spec.containers[0].resources")
			}
			const webOwn = `{"limits":{"cpu":"500m","memory":"256Mi"},"requests":{"cpu":"200m"}}`
			s.installChart("shop", "{web: {resources: "+webOwn+"}, worker: {resources: {}}}",
				map[string]string{"web": reading("containers", ".Values.web.resources"), "worker": reading("containers", ".Values.worker.resources")})
			spec := s.get("helmchart/shop", ".spec")
			s.budget("workloads: {default/web: {requests: {cpu: 20m}, limits: {cpu: none}}, default/worker: {requests: {cpu: 30m}}}")

			equal(t, "what holds them with no helm", s.runWithPath("", "apply", "-o", "json").heldBy(), "web:agent worker:agent")
			equal(t, "what holds them", s.runWithPath(helm, "apply", "-o", "json").heldBy(), "web:values worker:values")
			equal(t, "the Jobs after two workloads changed", s.tier.Jobs("shop"), 2)
			equal(t, "the resources", resources("web")+resources("worker"), `{"limits":{"memory":"256Mi"},"requests":{"cpu":"20m"}}{"requests":{"cpu":"30m"}}`)
			equal(t, "the rollouts", s.rolloutsIn("default", "web", "worker"), "2 2")

			// Ours are the chart's only values, which a bare helm upgrade would reuse.
			s.runWithPath("", "revert")
			equal(t, "both after revert", resources("web")+resources("worker"), webOwn+"{}")
			equal(t, "the HelmChart after revert", s.get("helmchart/shop", ".spec"), spec)
			equal(t, "the rollouts after revert", s.rolloutsIn("default", "web", "worker"), "3 3")

			s.installChart("preset", "resources: {}", map[string]string{"db": presetPod})
			s.budget("workloads: {default/db: {requests: {cpu: 10m}, valuesPath: resources}}")
			equal(t, "what holds a preset's workload", s.runWithPath(helm, "apply", "-o", "json").says("would also").heldBy(), "db:agent")
			equal(t, "the preset's resources", resources("db"), `{"limits":{"memory":"64Mi"},"requests":{"cpu":"10m","memory":"32Mi"}}`)
			equal(t, "the preset's keys", s.get("helmchart/preset", ".spec.set"), "")
		})
	}
}
