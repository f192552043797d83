package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/k3s-budget/k3s-budget/internal/test/testbed"
)

// installChart writes a chart with one Deployment for each of keys, which names
// the key of its resources, and installs it by a HelmChart with no values.
func (s *traefikServer) installChart(name, defaults string, keys map[string]string) {
	s.t.Helper()
	dir := s.t.TempDir()
	must(s.t, os.Mkdir(filepath.Join(dir, "templates"), 0o700))
	files := map[string]string{"Chart.yaml": "{apiVersion: v2, version: 1.0.0, name: " + name + "}", "values.yaml": defaults}
	for workload, key := range keys {
		files["templates/"+workload+".yaml"] = fmt.Sprintf(`
apiVersion: apps/v1
kind: Deployment
metadata: {name: %[1]s}
spec:
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s}}
    spec:
      containers:
      - name: main
        image: app
        resources: {{ toJson .Values.%[2]s }}
`, workload, key)
	}
	for file, text := range files {
		must(s.t, os.WriteFile(filepath.Join(dir, file), []byte(text), 0o600))
	}
	s.Apply(fmt.Sprintf("apiVersion: helm.cattle.io/v1\nkind: HelmChart\nmetadata: {name: %s, namespace: kube-system}\nspec: {chart: %q, targetNamespace: default, failurePolicy: retry}", name, dir))
	s.tier.Await(name, 1)
}

// runWithPath runs the product with nothing on its PATH but the given helm, if any.
func (s *traefikServer) runWithPath(helm string, code int, args ...string) string {
	s.t.Helper()
	dir := s.t.TempDir()
	if helm != "" {
		must(s.t, os.Symlink(testbed.Tool(s.t, helm), filepath.Join(dir, "helm")))
	}
	cmd := exec.Command(binary(), append([]string{"--root", s.Root}, args...)...)
	cmd.Env = []string{"PATH=" + dir}
	out, _ := cmd.CombinedOutput()
	if s.t.Logf("$ k3s-budget %s\n%s", strings.Join(args, " "), out); cmd.ProcessState.ExitCode() != code {
		s.t.Fatalf("it exited with %d, not %d", cmd.ProcessState.ExitCode(), code)
	}
	return string(out)
}

func TestAnyHelmChartIsBudgetedByTheKeysOfItsChart(t *testing.T) {
	testbed.Full(t)
	t.Parallel()
	for _, helm := range []string{"helm3", "helm4"} {
		t.Run(helm, func(t *testing.T) {
			s := newTraefikServer(t, helm)
			resources := func(name string) string {
				return s.Kubectl("get", "deployment", name, "-o", "jsonpath={.spec.template.spec.containers[0].resources}")
			}
			says := func(out, phrase string) {
				t.Helper()
				equal(t, "whether it said "+phrase, strings.Contains(out, phrase), true)
			}
			const webOwn = `{"limits":{"cpu":"500m","memory":"256Mi"},"requests":{"cpu":"200m"}}`
			s.installChart("shop", "{web: {resources: "+webOwn+"}, worker: {resources: {}}}", map[string]string{"web": "web.resources", "worker": "worker.resources"})
			spec := s.get("helmchart/shop", ".spec")
			const budget = "workloads: {default/web: {requests: {cpu: 20m}, limits: {cpu: none}}, default/worker: {requests: {cpu: 30m}, limits: {cpu: none}%s}}"

			s.budget(fmt.Sprintf(budget, ""))
			says(s.runWithPath("", 1, "apply", "default/web"), "the chart has web.resources, worker.resources")
			s.budget(fmt.Sprintf(budget, ", valuesPath: job.resources"))
			says(s.runWithPath(helm, 1, "apply", "default/worker"), "does not take main:requests.cpu from job.resources.requests.cpu")
			equal(t, "the Jobs after two refusals", s.tier.Jobs("shop"), 1)

			s.budget(fmt.Sprintf(budget, ""))
			s.runWithPath(helm, 0, "apply")
			equal(t, "the Jobs after two workloads changed", s.tier.Jobs("shop"), 2)
			equal(t, "web's resources", resources("web"), `{"limits":{"memory":"256Mi"},"requests":{"cpu":"20m"}}`)
			equal(t, "worker's resources", resources("worker"), `{"requests":{"cpu":"30m"}}`)
			s.runWithPath("", 0, "verify")

			// With no helm to try it on, only the Job shows that a key is wrong.
			s.budget(fmt.Sprintf(budget, ", valuesPath: job.resources"))
			says(s.runWithPath("", 1, "apply"), "the previous state is back in force")
			equal(t, "worker's resources after the rollback", resources("worker"), `{"requests":{"cpu":"30m"}}`)

			s.Kubectl("set", "resources", "deployment", "worker", "--requests=cpu=90m")
			s.runWithPath("", 0, "revert", "default/web")
			equal(t, "both after one is reverted", resources("web")+resources("worker"), webOwn+`{"requests":{"cpu":"30m"}}`)
			// Ours are now the chart's only values, which a bare helm upgrade would reuse.
			s.runWithPath("", 0, "revert")
			equal(t, "both after revert", resources("web")+resources("worker"), webOwn+"{}")
			equal(t, "the HelmChart after revert", s.get("helmchart/shop", ".spec"), spec)

			s.installChart("solo", "server: {resources: {}}", map[string]string{"solo": "server.resources"})
			s.budget("workloads: {default/solo: {requests: {memory: 32Mi}}}")
			s.runWithPath("", 0, "apply")
			equal(t, "the resources under the only key", resources("solo"), `{"requests":{"memory":"32Mi"}}`)

			s.Kubectl("delete", "deployment", "solo")
			s.runWithPath("", 0, "revert")
			equal(t, "our keys after a revert with no workload", s.get("helmchart/solo", ".spec.set"), "")
			equal(t, "the resources of the workload made again", resources("solo"), "{}")
		})
	}
}
