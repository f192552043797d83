package e2e

import (
	"fmt"
	"net"
	"strconv"
	"strings"
	"syscall"
)

// intercept sends helm's updates of the release's Deployments to an admission
// webhook at a listener of the test's, which hangs up or never answers.
func (r *handRelease) intercept(hang bool) (reached <-chan struct{}, stop func()) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(r.t, err)
	r.t.Cleanup(func() { listener.Close() })
	calls := make(chan struct{}, 1)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			defer conn.Close()
			if !hang {
				conn.Close()
			}
			select {
			case calls <- struct{}{}:
			default:
			}
		}
	}()
	r.Apply(fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: intercept}
webhooks:
- name: intercept.test.invalid
  admissionReviewVersions: [v1]
  sideEffects: None
  timeoutSeconds: 30
  clientConfig: {url: "https://%s"}
  rules: [{apiGroups: [apps], apiVersions: [v1], operations: [UPDATE], resources: [deployments]}]
  matchConditions:
  - name: helm
    expression: "object.metadata.namespace == '%s' && !request.dryRun && request.options.?fieldManager.orValue('').startsWith('helm')"
- name: canary.test.invalid
  admissionReviewVersions: [v1]
  sideEffects: None
  timeoutSeconds: 1
  clientConfig: {url: "https://%[1]s"}
  rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]
  matchConditions: [{name: canary, expression: "object.metadata.name == 'canary'"}]
`, listener.Addr(), r.name))
	inForce := func() bool {
		out, _ := r.TryKubectl("", "create", "configmap", "canary", "--dry-run=server")
		return strings.Contains(out, "canary.test.invalid")
	}
	r.until("the webhook to take effect", inForce)
	<-calls
	return calls, func() {
		r.Kubectl("delete", "validatingwebhookconfiguration", "intercept")
		r.until("the webhook to go", func() bool { return !inForce() })
		listener.Close()
	}
}

// killMidUpgrade kills an apply and its helm halfway through the upgrade.
func (r *handRelease) killMidUpgrade() {
	reached, stop := r.intercept(true)
	defer stop()
	apply := r.start("apply")
	<-reached
	apply.kill()
	runs := r.runs()
	pid, err := strconv.Atoi(runs[len(runs)-1])
	must(r.t, err)
	must(r.t, syscall.Kill(pid, syscall.SIGKILL))
}

func helmFailsOrIsKilled(s *server, tool string) {
	// helm 3 sends no update unless it sees a difference, as it does in an amount that the API spells otherwise.
	t, r := s.t, s.installByHand(tool, "frail", "cert-manager", "--set", "resources.limits.cpu=1000m")
	const budgeted = "{limits:{cpu:1},requests:{cpu:10m}}"
	s.budget("workloads: {frail/frail: {requests: {cpu: 10m}}}")
	before, _ := r.values()

	_, stop := r.intercept(false)
	equal(t, "what holds it", r.run(0, "apply", "-o", "json").says("could not be stored", "helm failed").heldBy(), "frail:agent")
	equal(t, "the release after its upgrade failed", r.latest(), "1 deployed")
	equal(t, "the resources", r.resources("frail"), budgeted)
	stop()

	r.killMidUpgrade()
	equal(t, "the release after the kill", r.latest(), "2 pending-upgrade")
	apply := r.start("apply")
	apply.awaits("waiting for helm to finish")
	r.kubectl("label", "secret", "sh.helm.release.v1.frail.v2", "createdAt=1", "--overwrite")
	apply.exits(0).says("removed revision 2")
	equal(t, "the release", r.latest(), "2 deployed")
	equal(t, "the rollouts", s.rolloutsIn(r.name, "frail"), "2")
	r.run(0, "revert")
	user, _ := r.values()
	equal(t, "the operator's values", user, before)
	equal(t, "the resources after revert", r.resources("frail"), "{limits:{cpu:1}}")
}
