package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/k3s-budget/k3s-budget/internal/test/testbed"
)

const certManagerEntries = `workloads:
  cert-manager/cert-manager-cainjector: {requests: {cpu: 10m, memory: 96Mi}}
  cert-manager/cert-manager: {requests: {cpu: 10m, memory: 80Mi}}
  cert-manager/cert-manager-webhook: {requests: {cpu: 10m}}
`

func TestAHelmReleaseIsBudgetedThroughItsValues(t *testing.T) {
	helmFromApplyToRevert(newServer(t), "helm4")
}

func TestEachHelmKeepsTheOperatorsValuesThroughFailuresAndEdits(t *testing.T) {
	testbed.Full(t)
	withEachHelm(t, func(s *server, tool string) {
		s.part("a failed or killed upgrade", func(s *server) { helmFailsOrIsKilled(s, tool) })
		// The versions differ in how they apply a manifest, so both go from apply to revert, and fail.
		if tool == "helm3" {
			s.part("from apply to revert", func(s *server) { helmFromApplyToRevert(s, tool) })
			s.part("every kind of field", func(s *server) { helmSetsEveryKindOfField(s, tool) })
			s.part("a hand edit during the run", func(s *server) { helmKeepsALateHandEdit(s, tool) })
			s.part("an agent whose upgrades keep failing", func(s *server) { helmFailsUnattended(s, tool) })
		} else {
			s.part("without a proof", func(s *server) { helmWithoutAProof(s, tool) })
			s.part("beside newer values", func(s *server) { helmLeavesTheOperatorsValuesAlone(s, tool) })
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
	const argument = "--dns01-recursive-nameservers=hunter2"
	const budgeted = "{requests:{cpu:10m,memory:96Mi}} {requests:{cpu:10m,memory:80Mi}} {requests:{cpu:10m}}"
	t, r := s.t, s.installByHand(tool, "cert-manager", "cert-manager", "--set", "webhook.resources.requests.cpu=70m")
	resources := func() string { return r.resources("cert-manager-cainjector", "cert-manager", "cert-manager-webhook") }
	s.budget(certManagerEntries)
	r.addArgument(argument)

	r.run(1, "apply").says("containers[cert-manager-controller].args has --dns01-recursive-nameservers,", "move the edits into the release's values").neverSays("hunter2")
	equal(t, "the release after a refusal", r.latest(), "1 deployed")
	equal(t, "the runs of helm for three entries", len(r.runs()), 3)

	r.upgrade("--reuse-values", "--set", "extraArgs={"+argument+"}")
	// This bakes the operator's own argument into the defaults, as each later one would.
	r.upgrade("--reuse-values")
	user, defaults := r.values()
	r.run(0, "apply")
	equal(t, "the release after one upgrade", r.latest(), "4 deployed")
	equal(t, "the resources", resources(), budgeted)
	equal(t, "the arguments", r.arguments(), "--v=2 "+argument)
	equal(t, "the hooks that ran", r.kubectl("get", "jobs", "-o", "name"), "")
	equal(t, "an operator's value in the record", strings.Contains(s.storedRecord(), "hunter2"), false)

	r.upgrade("--reuse-values")
	_, baked := r.values()
	equal(t, "whether --reuse-values baked the budget in", strings.Contains(baked, "96Mi"), true)
	runs := len(r.runs())
	r.run(0, "verify")
	r.run(0, "status").says("Helm", "held")
	r.run(0, "apply")
	agent := r.start("agent")
	agent.awaits("started")
	r.kubectl("set", "resources", "deployment", "cert-manager-webhook", "--requests=cpu=200m")
	s.until("the agent to undo the drift", func() bool { return resources() == budgeted })
	agent.stop()
	equal(t, "the runs of helm with the budget in the values", len(r.runs()), runs)

	s.budget(strings.Replace(certManagerEntries, "cpu: 10m, memory: 96Mi", "cpu: 15m", 1))
	r.run(0, "apply")
	equal(t, "the resources with one field changed and one dropped", r.resources("cert-manager-cainjector"), "{requests:{cpu:15m}}")
	r.upgrade("--reuse-values")
	r.run(0, "revert")
	userNow, defaultsNow := r.values()
	equal(t, "the operator's values", userNow, user)
	equal(t, "the chart's defaults", defaultsNow, defaults)
	equal(t, "the resources", resources(), "{} {} {requests:{cpu:70m}}")
	equal(t, "the release after one more upgrade", r.latest(), "8 deployed")

	s.budget(certManagerEntries)
	r.addArgument("--by-hand")
	r.run(0, "apply", "--overwrite-edits")
	equal(t, "the arguments", r.arguments(), "--v=2 "+argument)

	runs, agent = len(r.runs()), r.start("agent")
	agent.awaits("started")
	r.upgrade("--reset-values", "--set", "webhook.resources.requests.cpu=90m")
	agent.awaits("has lost the budget")
	r.run(2, "verify").says("requests.cpu is 90m, not 10m")
	equal(t, "the runs of helm unattended", len(r.runs()), runs)
	r.run(0, "apply")
	agent.stop()
	equal(t, "the resources", resources(), budgeted)
	r.run(0, "revert")
	equal(t, "the resources, with the operator's newer value", resources(), "{} {} {requests:{cpu:90m}}")
	left, err := filepath.Glob(filepath.Join(r.bin, "k3s-budget-*"))
	must(t, err)
	equal(t, "the temporary folders left", len(left), 0)
}

func helmSetsEveryKindOfField(s *server, tool string) {
	t, r := s.t, s.installByHand(tool, "shop", "shop", "--set", "password=hunter2,web.resources.limits.cpu=null")
	counts := func() string {
		return r.kubectl("get", "hpa/web", "deployment/cron", "-o", "jsonpath={.items[0].spec.maxReplicas} {.items[1].spec.replicas}")
	}
	user, defaults := r.values()
	before := r.resources("web", "mail", "print", "cron")

	s.budget("workloads: {shop/mail: {requests: {cpu: 5m}}}")
	r.run(1, "apply", "shop/mail").says("would also change Deployment shop/print: spec.template.spec.containers[worker].resources.requests.cpu")
	s.budget("workloads: {shop/mail: {requests: {cpu: 5m}}, shop/print: {requests: {cpu: 6m}}}")
	r.run(1, "apply").says("workers.resources.requests.cpu", "give both the same value")
	s.budget("workloads: {shop/cron: {requests: {cpu: 5m}, valuesPath: web.resources}}")
	r.run(1, "apply", "shop/cron").says("valuesPath web.resources does not reach container cron")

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
	r.kubectl("patch", "secret", "shop", "-p", `{"stringData":{"password":"hunter3"}}`)
	r.run(1, "apply").says("Secret shop/shop: data.password").neverSays("hunter")
	r.run(0, "apply", "--overwrite-edits").neverSays("hunter")
	equal(t, "the release", r.latest(), "2 deployed")
	equal(t, "the resources", r.resources("web", "mail", "print", "cron"),
		"{requests:{cpu:5m}} {limits:{memory:256Mi},requests:{memory:64Mi}} {requests:{cpu:5m}} {requests:{cpu:5m}} {requests:{cpu:7m}}")
	equal(t, "the counts", counts(), "3 2")
	r.run(0, "verify")

	r.run(1, "revert", "shop/mail").says("revert both together")
	r.run(0, "revert", "shop/cron")
	equal(t, "the counts with one entry reverted", counts(), "3 1")
	r.run(0, "revert")
	userNow, defaultsNow := r.values()
	equal(t, "the operator's values", userNow, user)
	equal(t, "the chart's defaults", defaultsNow, defaults)
	equal(t, "the resources", r.resources("web", "mail", "print", "cron"), before)
	equal(t, "the counts", counts(), "10 1")
}

func helmWithoutAProof(s *server, tool string) {
	t, random := s.t, s.installByHand(tool, "random", "shop", "--set", "randomSecret=true")
	s.budget("workloads: {random/web: {containers: {web: {requests: {cpu: 5m}}}}, random/cron: {replicas: 2}}")
	const values = "web:\n        resources:\n          requests:\n            cpu: 5m\n"
	const command = "helm upgrade random -n random REPO/shop --version 2.0.0 --reset-values --no-hooks -f current-values.yaml -f budget-values.yaml"
	random.run(0, "apply", "--overwrite-edits").says("would change Secret random/shop: stringData.password", values, command, "as for random/web").neverSays("guessed")
	must(t, os.Remove(filepath.Join(random.bin, "helm")))
	random.run(1, "apply", "random/web").says("there is no helm", values, command, "guessed")
	equal(t, "the release", random.latest(), "1 deployed")

	umbrella := s.installByHand(tool, "umbrella", "umbrella")
	s.budget("workloads: {umbrella/db: {requests: {cpu: 5m}}}")
	umbrella.run(1, "apply", "umbrella/db").says("does not store subcharts (db)", "delete Deployment umbrella/db", "db:\n        resources:")
	umbrella.upgrade("--set", "db.resources.requests.cpu=5m")
	umbrella.run(0, "apply")
	umbrella.run(0, "verify")
	umbrella.run(0, "revert")
	equal(t, "the release", umbrella.latest(), "2 deployed")
	equal(t, "the operator's own value", umbrella.resources("db"), "{requests:{cpu:5m}}")
}

func helmLeavesTheOperatorsValuesAlone(s *server, tool string) {
	t, r := s.t, s.installByHand(tool, "peers", "cert-manager", "--set", "resources.limits.cpu=1")
	resources := func() string { return r.resources("peers", "peers-webhook") }
	const webhook = "peers/peers-webhook: {requests: {cpu: 10m}}"
	s.budget("workloads: {peers/peers: {limits: {cpu: 100m}}, " + webhook + "}")
	r.run(0, "apply")
	r.upgrade("--reuse-values", "--set", "webhook.resources.requests.cpu=200m")

	s.budget("workloads: {peers/peers: {requests: {cpu: 500m}}, " + webhook + "}")
	r.run(0, "apply", "peers/peers")
	equal(t, "a request under the limit that came back, beside the operator's newer value", resources(), "{limits:{cpu:1},requests:{cpu:500m}} {requests:{cpu:200m}}")
	r.run(0, "revert")
	equal(t, "the resources after revert", resources(), "{limits:{cpu:1}} {requests:{cpu:200m}}")

	r.run(0, "apply", "peers/peers")
	r.kubectl("delete", "deployment", "peers")
	r.run(0, "revert").says("its workload is gone, so resources.requests.cpu is not restored in Helm release peers/peers")
}

func helmKeepsALateHandEdit(s *server, tool string) {
	t, r := s.t, s.installByHand(tool, "late", "cert-manager")
	s.install(workloadYAML("Deployment", "slow", "", oneContainer("100m")))
	s.awaitGranted("slow", "100m")
	s.forbid("", "pods", "object.metadata.name.startsWith('slow-')", "not yet")
	s.budget("workloads: {default/slow: {requests: {cpu: 10m}}, late/late: {requests: {cpu: 10m}}}")

	apply := r.start("apply")
	s.until("the first entry to be written", func() bool { return s.field("deployment/slow", firstCPU) == "10m" })
	r.addArgument("--by-hand")
	s.Kubectl("delete", "validatingadmissionpolicybinding", "forbid")
	apply.exits(1).says("late/late: this would overwrite hand edits", "--by-hand")
	equal(t, "the arguments", r.arguments(), "--v=2 --by-hand")
	equal(t, "the release", r.latest(), "1 deployed")

	r.run(0, "apply", "--overwrite-edits")
	equal(t, "the arguments", r.arguments(), "--v=2")
	r.run(0, "revert")
}
