package e2e

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/k3s-budget/k3s-budget/internal/test/testbed"
)

const certManagerEntries = `workloads:
  cert-manager/cert-manager-cainjector: {requests: {cpu: 10m, memory: 96Mi}}
  cert-manager/cert-manager: {requests: {cpu: 10m, memory: 80Mi}}
  cert-manager/cert-manager-webhook: {requests: {cpu: 10m}}
`

func TestAHelmReleaseIsPatchedAndThenStoredInItsValues(t *testing.T) {
	helmFromApplyToRevert(newServer(t), "helm4")
}

func TestAReleaseWhoseValuesCannotTakeTheBudgetIsStillPatched(t *testing.T) {
	testbed.Full(t)
	withEachHelm(t, func(s *server, tool string) {
		helmWithoutAProof(s, tool)
		s.part("unbudgeted-sibling", func(s *server) { helmSparesASibling(s, tool) })
		s.part("export", func(s *server) { helmTakesWhatExportPrints(s, tool) })
	})
}

func TestEachHelmKeepsTheOperatorsValuesThroughFailuresAndEdits(t *testing.T) {
	testbed.Full(t)
	withEachHelm(t, func(s *server, tool string) {
		s.part("a failed or killed upgrade", func(s *server) { helmFailsOrIsKilled(s, tool) })
		if tool == "helm3" {
			s.part("from apply to revert", func(s *server) { helmFromApplyToRevert(s, tool) })
		} else {
			s.part("every kind of field", func(s *server) { helmSetsEveryKindOfField(s, tool) })
			s.part("beside the operator's changes", func(s *server) { helmLeavesTheOperatorsChangesAlone(s, tool) })
		}
	})
}

func (r *handRelease) addArgument(argument string) {
	r.kubectl("patch", "deployment", r.name, "--type=json", "-p", `[{"op":"add","path":"/spec/template/spec/containers/0/args/-","value":"`+argument+`"}]`)
}

func (r *handRelease) arguments() string {
	return r.kubectl("get", "deployment", r.name, "-o", "jsonpath={.spec.template.spec.containers[0].args[*]}")
}

func helmFromApplyToRevert(s *server, tool string) {
	const budgeted = "{requests:{cpu:10m,memory:96Mi}} {requests:{cpu:10m,memory:80Mi}} {requests:{cpu:10m}}"
	t, r := s.t, s.installByHand(tool, "cert-manager", "cert-manager", "--set", "webhook.resources.requests.cpu=70m,extraArgs={--token="+hush+"}")
	names := []string{"cert-manager-cainjector", "cert-manager", "cert-manager-webhook"}
	s.budget(certManagerEntries)

	apply := r.run(0, "apply", "-o", "json").neverSays(hush)
	equal(t, "what holds them", apply.heldBy(), "cert-manager-cainjector:values cert-manager-webhook:values cert-manager:values")
	equal(t, "the release after one upgrade", r.latest(), "2 deployed")
	equal(t, "the resources", r.resources(names...), budgeted)
	equal(t, "the rollouts", s.rolloutsIn(r.name, names...), "2 2 2")
	equal(t, "the hooks that ran", r.kubectl("get", "jobs", "-o", "name"), "")
	equal(t, "an operator's value in the record", strings.Contains(s.storedRecord(), hush), false)

	runs := len(r.runs())
	r.run(0, "status").says("in the values of")
	equal(t, "a second apply's change", decode[struct{ Changed bool }](r.run(0, "apply", "-o", "json")).Changed, false)
	agent := r.start("agent")
	agent.awaits("started")
	values := filepath.Join(r.bin, "values.yaml")
	must(t, os.WriteFile(values, []byte("webhook: {resources: {requests: {cpu: 90m}}}"), 0o600))
	r.upgrade("-f", values)
	user, defaults := r.values()
	s.awaitVerified()
	agent.stop()
	equal(t, "the resources after the operator's upgrade", r.resources(names...), budgeted)
	equal(t, "what holds them now", r.run(0, "status", "-o", "json").heldBy(), "cert-manager-cainjector:agent cert-manager-webhook:agent cert-manager:agent")
	equal(t, "the runs of helm by all but the first apply", len(r.runs()), runs)

	r.run(0, "apply")
	equal(t, "the release with the budget stored again", r.latest(), "4 deployed")
	r.upgrade("--reuse-values")
	_, baked := r.values()
	equal(t, "whether --reuse-values baked the budget in", strings.Contains(baked, "96Mi"), true)
	r.run(0, "revert")
	equal(t, "the resources, with the operator's newer value", r.resources(names...), "{} {} {requests:{cpu:90m}}")
	equal(t, "the release after one more upgrade", r.latest(), "6 deployed")
	userNow, defaultsNow := r.values()
	equal(t, "the operator's values", userNow, user)
	equal(t, "whether the defaults are as free of the budget as they were", strings.Contains(defaultsNow, "10m"), strings.Contains(defaults, "10m"))
	left, err := filepath.Glob(filepath.Join(r.bin, "k3s-budget-*"))
	must(t, err)
	equal(t, "the temporary folders left", len(left), 0)
}

// helmWithoutAProof budgets releases whose values cannot take all of the budget.
func helmWithoutAProof(s *server, tool string) {
	const cpu, ten = "{requests: {cpu: 10m}}", "{requests:{cpu:10m}}"
	own, other := reading("containers", ".Values.resources"), reading("containers", ".Values.other.resources")
	for _, c := range []struct {
		name, chart, defaults string
		pods                  map[string]string
		// Each workload gets entry. installer and onPath are the helms.
		entry, installer, onPath string
		want, heldBy, note       string
	}{
		{"preset", "", "resources: {}", map[string]string{"db": presetPod}, cpu, tool, tool,
			"{limits:{memory:64Mi},requests:{cpu:10m,memory:32Mi}}", "db:agent", "the new values would also"},
		{"subchart", "umbrella", "", map[string]string{"db": ""}, "{containers: {db: {requests: {cpu: 200m}}, exporter: " + cpu + "}}", tool, tool,
			"{requests:{cpu:200m}} " + ten, "db:agent", "subcharts (db)"},
		{"shared-key", "", "{resources: {requests: {cpu: 100m}}, other: {resources: {}}}", map[string]string{"api": reading("initContainers", ".Values.resources") + ", " + own, "ui": other},
			"{containers: {containers: " + cpu + "}}", tool, tool, "{requests:{cpu:100m}} " + ten + " " + ten, "api:agent ui:agent", "would undo the budget of shared-key/api"},
		{"no-key", "", "resources: {}", map[string]string{"api": own, "ui": reading("containers", "dict")}, cpu, tool, tool,
			ten + " " + ten, "api:values ui:agent", "no usable key"},
		// helm 3 and 4 differ on whether a null default reaches the templates.
		{"null-default", "", "{resources: {}, log: {level: null, format: text}}", map[string]string{"api": own + ", hostname: 'keys-{{ len .Values.log }}'"}, cpu, "helm3", "helm4",
			ten, "api:agent", "an upgrade from the stored chart would"},
		{"no-helm", "", "resources: {}", map[string]string{"api": own}, cpu, tool, "", ten, "api:agent", "there is no helm"},
	} {
		s.part(c.name, func(s *server) {
			t, names, budget := s.t, slices.Sorted(maps.Keys(c.pods)), "workloads:\n"
			if c.chart == "" {
				c.chart = writeChart(t, c.defaults, c.pods)
			}
			r := s.installByHand(c.installer, c.name, c.chart)
			r.putOnPath(c.onPath)
			for _, name := range names {
				budget += "  " + c.name + "/" + name + ": " + c.entry + "\n"
			}
			s.budget(budget)
			before := r.resources(names...)
			rolled := func(times string) {
				t.Helper()
				equal(t, "the rollouts", s.rolloutsIn(r.name, names...)+" ", strings.Repeat(times+" ", len(names)))
			}
			rolled("1")

			equal(t, "what holds them", r.run(0, "apply", "-o", "json").says(c.note).heldBy(), c.heldBy)
			equal(t, "the resources", r.resources(names...), c.want)
			rolled("2")
			r.run(0, "verify")
			r.run(0, "revert")
			equal(t, "the resources after revert", r.resources(names...), before)
			rolled("3")
			user, _ := r.values()
			equal(t, "the values after revert", user, "")
		})
	}
}

// helmSparesASibling budgets one of two workloads that read the same key.
func helmSparesASibling(s *server, tool string) {
	const stock = "{requests:{memory:32Mi}}"
	pod := reading("containers", ".Values.resources")
	t, r := s.t, s.installByHand(tool, "sibling", writeChart(s.t, "resources: {requests: {memory: 32Mi}}", map[string]string{"api": pod, "twin": pod}))
	spared := func(when string) {
		t.Helper()
		equal(t, "the sibling and its rollouts "+when, r.resources("twin")+" "+s.rolloutsIn(r.name, "twin"), stock+" 1")
		user, defaults := r.values()
		equal(t, "whether the values have the budget "+when, strings.Contains(user+defaults, "10m"), false)
	}
	s.budget("workloads: {sibling/api: {requests: {cpu: 10m}}}")

	equal(t, "what holds it", r.run(0, "apply", "-o", "json").says("the new values would also").heldBy(), "api:agent")
	equal(t, "the resources", r.resources("api"), "{requests:{cpu:10m,memory:32Mi}}")
	spared("after apply")
	r.upgrade("--reuse-values")
	spared("after the operator's upgrade")
	r.run(0, "revert")
	equal(t, "the resources after revert", r.resources("api"), stock)
	spared("after revert")
}

// helmTakesWhatExportPrints exports a release in which only ui has no key.
func helmTakesWhatExportPrints(s *server, tool string) {
	const proved = "{requests:{cpu:10m}} {limits:{memory:64Mi},requests:{memory:16Mi}}"
	t, r := s.t, s.installByHand(tool, "exported", writeChart(s.t, "{resources: {}, other: {resources: {}}}", map[string]string{
		"api": reading("containers", ".Values.resources"), "worker": reading("containers", ".Values.other.resources"), "ui": reading("containers", "dict"),
	}))
	resources := func() string { return r.resources("api", "worker", "ui") }
	s.budget(`workloads:
  exported/api: {requests: {cpu: 10m}}
  exported/worker: {requests: {memory: 16Mi}, limits: {memory: 64Mi}}
  exported/ui: {requests: {cpu: 20m}}
`)
	export := func() (values, patches string) {
		t.Helper()
		return r.run(0, "export", "exported/api", "exported/worker").says("Merge this into the chart's values").neverSays("patches:").stdout.String(),
			r.run(0, "export", "exported/ui").says("kustomize post-renderer").stdout.String()
	}
	values, patches := export()
	equal(t, "the release and its resources after export", r.latest()+" "+resources(), "1 deployed {} {} {}")

	r.run(0, "apply")
	valuesNow, patchesNow := export()
	equal(t, "the export of an applied budget", valuesNow+patchesNow, values+patches)
	r.run(0, "revert")
	equal(t, "the resources after revert", resources(), "{} {} {}")

	file := filepath.Join(r.bin, "values.yaml")
	must(t, os.WriteFile(file, []byte(values), 0o600))
	r.upgrade("-f", file)
	equal(t, "the resources with the exported values", resources(), proved+" {}")
	r.run(0, "export", "exported/api").says("give this budget already").neverSays("patches:")

	// helm 3 and 4 call a post-renderer in different ways, so kustomize is given the manifest directly.
	template := exec.Command(r.tool, "template", r.name, r.chart, "-f", file)
	template.Env = []string{"HOME=" + r.bin}
	manifest, err := template.Output()
	must(t, err)
	if out, err := s.TryKubectl(s.mustTool("kustomize", "build", s.source(string(manifest), patches)), "-n", r.name, "apply", "-f", "-"); err != nil {
		t.Fatal(out)
	}
	equal(t, "the resources with the exported patches too", resources(), proved+" {requests:{cpu:20m}}")
}

func helmSetsEveryKindOfField(s *server, tool string) {
	t, r := s.t, s.installByHand(tool, "shop", "shop", "--set", "password=hunter2,web.resources.limits.cpu=null")
	counts := func() string {
		return r.kubectl("get", "hpa/web", "deployment/cron", "-o", "jsonpath={.items[0].spec.maxReplicas} {.items[1].spec.replicas}")
	}
	user, defaults := r.values()
	before := r.resources("web", "mail", "print", "cron")
	s.budget(`workloads:
  shop/web:
    maxReplicas: 3
    containers:
      web: {requests: {cpu: none}, limits: {memory: 256Mi}}
      proxy: {requests: {cpu: 5m}}
  shop/mail: {requests: {cpu: 5m}}
  shop/print: {requests: {cpu: 5m}}
  shop/cron: {replicas: 2, requests: {cpu: 7m}, valuesPath: cron.size}
`)
	equal(t, "what holds them", r.run(0, "apply", "-o", "json").neverSays(hush).heldBy(), "cron:values mail:values print:values web:values")
	equal(t, "the release", r.latest(), "2 deployed")
	equal(t, "the resources", r.resources("web", "mail", "print", "cron"),
		"{requests:{cpu:5m}} {limits:{memory:256Mi},requests:{memory:64Mi}} {requests:{cpu:5m}} {requests:{cpu:5m}} {requests:{cpu:7m}}")
	equal(t, "the counts", counts(), "3 2")
	equal(t, "the rollouts", s.rolloutsIn(r.name, "web", "mail", "print", "cron"), "2 2 2 2")

	r.run(0, "revert", "shop/cron")
	equal(t, "the counts with one entry reverted", counts(), "3 1")
	r.run(0, "revert")
	userNow, defaultsNow := r.values()
	equal(t, "the operator's values", userNow, user)
	equal(t, "the chart's defaults", defaultsNow, defaults)
	equal(t, "the resources", r.resources("web", "mail", "print", "cron"), before)
	equal(t, "the counts", counts(), "10 1")
}

func helmLeavesTheOperatorsChangesAlone(s *server, tool string) {
	t, r := s.t, s.installByHand(tool, "edited", "cert-manager", "--set", "resources.limits.cpu=1,webhook.resources.requests.cpu=70m")
	s.budget("workloads: {edited/edited: {limits: {cpu: 100m}}}")
	r.addArgument("--by-hand=" + hush)
	equal(t, "what holds it", r.run(0, "apply", "-o", "json").says("args has --by-hand").neverSays(hush).heldBy(), "edited:agent")
	equal(t, "the arguments and the release", r.arguments()+", "+r.latest(), "--v=2 --by-hand="+hush+", 1 deployed")
	r.run(0, "apply", "--overwrite-edits")
	equal(t, "the arguments and the release", r.arguments()+", "+r.latest(), "--v=2, 2 deployed")

	const request = "edited/edited: {requests: {cpu: 500m}}"
	s.budget("workloads: {" + request + "}")
	r.run(0, "apply")
	equal(t, "a request under the limit that came back", r.resources("edited"), "{limits:{cpu:1},requests:{cpu:500m}}")

	// A patch that is being reverted too is no hand edit.
	s.budget("workloads: {" + request + ", edited/edited-webhook: {requests: {cpu: 10m}, valuesPath: cainjector.resources}}")
	equal(t, "what holds them", r.run(0, "apply", "-o", "json").says("does not reach").heldBy(), "edited-webhook:agent edited:values")
	r.run(0, "revert")
	equal(t, "the resources after revert", r.resources("edited", "edited-webhook"), "{limits:{cpu:1}} {requests:{cpu:70m}}")
	equal(t, "the release after revert", r.latest(), "4 deployed")
}
