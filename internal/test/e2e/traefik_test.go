package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/k3s-budget/k3s-budget/internal/test/testbed"
	"github.com/k3s-budget/k3s-budget/internal/test/testbed/helmtier"
)

const (
	traefik       = "traefik"
	traefikBudget = "addons: {traefik: {requests: {cpu: 10m, memory: 80Mi}}}\n"
	hush          = "hunter2"
)

// traefikServer is a server whose only addon is traefik.
type traefikServer struct {
	*server
	tier  *helmtier.Tier
	stock testbed.Stock
	// jobs is how many Jobs traefik is known to have had.
	jobs int
}

func newTraefikServer(t *testing.T, helm string) *traefikServer {
	t.Helper()
	t.Parallel()
	c := testbed.NewCluster(t)
	s := &traefikServer{tier: helmtier.Enable(t, c, helm), stock: helmtier.WithTraefik(testbed.Stock{})}
	s.server = join(t, c, "node1", s.stock)
	s.ran(1)
	return s
}

// ran waits for so many further Jobs, and fails on any more.
func (s *traefikServer) ran(jobs int) {
	s.t.Helper()
	s.jobs += jobs
	s.tier.Await(traefik, s.jobs)
	equal(s.t, "the number of Jobs", s.tier.Jobs(traefik), s.jobs)
}

func (s *traefikServer) get(object, path string) string {
	s.t.Helper()
	return s.system("get", object, "-o", "jsonpath={"+path+"}")
}

func (s *traefikServer) resources() string {
	s.t.Helper()
	return s.get("deployment/traefik", ".spec.template.spec.containers[0].resources")
}

// chartSpec is traefik's HelmChart, with whether we are among its managers.
func (s *traefikServer) chartSpec() string {
	managers := s.system("get", "helmchart/traefik", "--show-managed-fields", "-o", "jsonpath={.metadata.managedFields[*].manager}")
	return fmt.Sprint(s.get("helmchart/traefik", ".spec"), strings.Contains(managers, "k3s-budget"))
}

func chartConfig(metadata, spec string) string {
	return fmt.Sprintf("apiVersion: helm.cattle.io/v1\nkind: HelmChartConfig\nmetadata: {name: traefik, namespace: kube-system, %s}\nspec: %s\n", metadata, spec)
}

// configure replaces the values of the operator's HelmChartConfig with kubectl apply.
func (s *traefikServer) configure(policy, values string) {
	s.t.Helper()
	out, err := s.TryKubectl(chartConfig("labels: {kustomize.toolkit.fluxcd.io/name: infra}", fmt.Sprintf("{failurePolicy: %s, valuesContent: %q}", policy, values)), "apply", "-f", "-")
	if err != nil {
		s.t.Fatal(out)
	}
}

func TestTraefikKeepsItsBudgetAndTheOperatorsConfig(t *testing.T) {
	testbed.Full(t)
	s := newTraefikServer(t, "helm4")
	stockSpec := s.chartSpec()
	// The config is in a file of several documents, behind a link into a checkout.
	file := func(port int, request string) string {
		return "---\n" + chartConfig("", fmt.Sprintf(`
  failurePolicy: retry
  valuesContent: |-
    # resources: {limits: {cpu: 1m}}
    ports: {web: {exposedPort: %d}}
    resources:
      limits:
        memory: 128Mi  # raised after an outage
  valuesSecrets: [{name: extra, keys: [values]}]`, port)) + fmt.Sprintf(`---
apiVersion: v1
kind: Secret
metadata: {name: extra, namespace: kube-system}
stringData:
  values: "{additionalArguments: [--token=%s], resources: {requests: {cpu: %s}}}"
`, hush, request)
	}
	checkout := filepath.Join(t.TempDir(), "traefik.yml")
	must(t, os.WriteFile(checkout, []byte(file(8080, "200m")), 0o600))
	must(t, os.Mkdir(s.path("site"), 0o700))
	must(t, os.Symlink(checkout, s.path("site/ingress.yml")))
	redeployed := func(port string) {
		t.Helper()
		s.until("the operator's values to arrive", func() bool { return s.get("service/traefik", ".spec.ports[0].port") == port })
		s.tier.Await(traefik, s.jobs+1)
		s.jobs = s.tier.Jobs(traefik)
	}
	redeployed("8080")
	tree, config := s.tree(), s.get("helmchartconfig/traefik", ".metadata.resourceVersion")

	s.budget("addons: {traefik: {requests: {memory: 200Mi}}}")
	s.run(1, "apply").says("above the limit")
	s.budget(traefikBudget)
	diff := s.run(2, "diff", "--exit-code").neverSays(hush)
	diff.says("200m", "in the values of")
	equal(t, "the HelmChart before apply", s.chartSpec(), stockSpec)

	s.run(0, "apply").neverSays(hush)
	const budgeted = `{"limits":{"memory":"128Mi"},"requests":{"cpu":"10m","memory":"80Mi"}}`
	equal(t, "the resources", s.resources(), budgeted)
	s.ran(1)
	equal(t, "the rollouts", s.rolloutsIn("kube-system", traefik), "3")
	s.run(0, "verify")
	equal(t, "a second apply's change", s.changed("apply"), false)
	equal(t, "the manifests folder", s.tree(), tree)
	equal(t, "the config's version", s.get("helmchartconfig/traefik", ".metadata.resourceVersion"), config)
	equal(t, "whether the record has the secret", strings.Contains(s.get("configmap/k3s-budget", ".data"), hush), false)

	agent := s.agent()
	s.Restart()
	s.tier.Restart()
	s.AwaitPolls(2)
	s.setCPU(traefik, "300m")
	s.awaitCPU(traefik, "10m")
	s.ran(0)
	s.Upgrade(helmtier.UpgradeTraefik(t, s.stock))
	s.ran(1)
	must(t, os.WriteFile(checkout, []byte(file(8081, "250m")), 0o600))
	s.Restart()
	redeployed("8081")
	equal(t, "the resources after an upgrade and a new config", s.resources(), budgeted)

	s.awaitVerified()
	agent.stop()
	agent.neverSays(hush)

	s.run(0, "revert").says("250m")
	s.ran(1)
	equal(t, "the resources after revert", s.resources(), `{"limits":{"memory":"128Mi"},"requests":{"cpu":"250m"}}`)
	equal(t, "the operator's port", s.get("service/traefik", ".spec.ports[0].port"), "8081")
	equal(t, "the HelmChart after revert", s.chartSpec(), strings.NewReplacer("1.0.0", "2.0.0", `\"1.0\"`, `\"2.0\"`).Replace(stockSpec))
}

func TestTraefikIsOnlyPatchedWhereAJobCouldDoHarm(t *testing.T) {
	testbed.Full(t)
	s := newTraefikServer(t, "helm3")
	address, stockSpec := s.get("service/traefik", ".metadata.uid"), s.chartSpec()
	patchedOnly := func(cpu, why string) {
		t.Helper()
		s.budget(cpuBudget(traefik, cpu))
		equal(t, "what holds it", s.run(0, "apply", "-o", "json").says(why).heldBy(), "traefik:agent")
		equal(t, "the request", s.cpu(traefik), cpu)
		equal(t, "the HelmChart", s.chartSpec(), stockSpec)
		s.ran(0)
	}
	s.Apply(`
apiVersion: v1
kind: Pod
metadata: {name: hog}
spec: {containers: [{name: hog, image: hog, resources: {requests: {cpu: 3950m}}}]}`)
	s.Kubectl("wait", "--for=condition=Ready", "pod/hog", "--timeout=90s")
	patchedOnly("10m", "has no room")
	s.Kubectl("delete", "pod/hog")

	s.configure("reinstall", "service: {type: ClusterIP}")
	s.ran(1)
	patchedOnly("20m", "would uninstall the release")
	s.run(0, "revert")
	s.ran(0)
	equal(t, "the resources after revert", s.resources(), "{}")
	equal(t, "the Service", s.get("service/traefik", ".metadata.uid"), address)

	t.Log("The operator can still put the budget into the config, as export prints it.")
	s.budget(traefikBudget)
	values := s.run(0, "export").says("Merge this into the chart's values").stdout.String()
	equal(t, "the HelmChart after export", s.chartSpec(), stockSpec)
	s.configure("reinstall", "service: {type: ClusterIP}\n"+values)
	s.ran(1)
	equal(t, "the resources with the exported values", s.resources(), `{"requests":{"cpu":"10m","memory":"80Mi"}}`)
}

func TestTraefiksKeysAreTakenBackWhenItsJobFails(t *testing.T) {
	testbed.Full(t)
	s := newTraefikServer(t, "helm4")
	stockSpec := s.chartSpec()
	s.budget(traefikBudget)
	s.forbid("apps", "deployments", "object.kind == 'Deployment' && request.options.?fieldManager.orValue('').startsWith('helm')", "not by helm")
	s.run(0, "apply").says("could not be stored", "helm-install-traefik")
	equal(t, "the HelmChart after its Job failed", s.chartSpec(), stockSpec)
	equal(t, "the request", s.cpu(traefik), "10m")
}

func TestTraefiksCeilingIsStoredInItsValues(t *testing.T) {
	testbed.Full(t)
	s := newTraefikServer(t, "helm3")
	s.configure("retry", "autoscaling: {enabled: true}")
	s.ran(1)
	s.budget("addons: {traefik: {requests: {cpu: 10m}, maxReplicas: 2}}")
	s.run(0, "apply")
	s.ran(1)
	equal(t, "the ceiling", s.get("hpa/traefik", ".spec.maxReplicas"), "2")
	s.run(0, "revert")
	s.ran(1)
	equal(t, "the ceiling after revert", s.get("hpa/traefik", ".spec.maxReplicas"), "5")

	// A key of the HelmChart's own would be set again at every start.
	s.Upgrade(s.stock.Replace(t, "traefik.yaml", "  set:\n", "  set:\n    resources.requests.cpu: 30m\n"))
	s.ran(1)
	equal(t, "what holds it", s.run(0, "apply", "-o", "json").says("is in the HelmChart's own spec.set").heldBy(), "traefik:agent")
}

func TestTraefikOfK3sOwnManifestsKeepsItsBudgetThroughUpgrades(t *testing.T) {
	testbed.Full(t)
	stocks := helmtier.RealStocks(t)
	only := func(name string) testbed.Stock {
		return testbed.Stock{Version: stocks[name].Version, Files: map[string][]byte{"traefik.yaml": stocks[name].Files["traefik.yaml"]}}
	}
	t.Parallel()
	c := testbed.NewCluster(t)
	s := &traefikServer{tier: helmtier.Enable(t, c, "helm3")}
	s.server = join(t, c, "node1", only("v1.25"))
	s.ran(1)
	s.budget(traefikBudget)
	s.run(0, "apply").says("kept applied only by the agent")
	agent := s.agent()
	for _, name := range []string{"v1.31", "2026"} {
		s.Upgrade(only(name))
		s.ran(1)
		s.awaitVerified()
	}
	agent.stop()
	// Only the newest of them has a failurePolicy that never uninstalls.
	s.run(0, "apply")
	s.ran(1)
	// The way back that docs/troubleshooting.md gives for a host without the program.
	_, err := s.TryKubectl("apiVersion: helm.cattle.io/v1\nkind: HelmChart\nmetadata: {name: traefik, namespace: kube-system}", "apply", "--server-side", "--field-manager=k3s-budget", "-f", "-")
	must(t, err)
	s.ran(1)
	equal(t, "the resources after undoing by hand", s.resources(), "{}")
}

func TestAnAgentThatAppliesBudgetsTraefikAsK3sFirstInstallsIt(t *testing.T) {
	testbed.Full(t)
	t.Parallel()
	c := testbed.NewCluster(t)
	s := &traefikServer{tier: helmtier.Enable(t, c, "helm3"), server: join(t, c, "node1", testbed.Stock{})}
	s.budget(traefikBudget)
	agent := s.agent("--apply")
	agent.awaits("has not installed traefik")
	s.Upgrade(helmtier.WithTraefik(testbed.Stock{}))
	agent.awaits("msg=applied entry=traefik")
	s.ran(2)
	equal(t, "traefik's resources", s.resources(), `{"requests":{"cpu":"10m","memory":"80Mi"}}`)
	agent.neverSays("level=ERROR")
}
