package e2e

import (
	"fmt"
	"net"
	"strconv"
	"strings"
	"syscall"
)

// intercept sends helm's updates of the webhook's Deployment to an admission
// webhook at a listener of the test's, which hangs up or never answers. The
// release's other Deployments come first, so the upgrade stops halfway.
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
  - name: real
    expression: "object.metadata.name == '%s-webhook' && !request.dryRun && has(object.spec.template.spec.containers[0].resources.requests)"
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
	t, r := s.t, s.installByHand(tool, "frail", "cert-manager")
	resources := func() string { return r.resources("frail", "frail-webhook") }
	s.budget("workloads: {frail/frail: {requests: {cpu: 10m}}, frail/frail-webhook: {requests: {cpu: 10m}}}")

	_, stop := r.intercept(false)
	r.run(1, "apply").says("helm failed", "the previous state is back in force")
	equal(t, "the release after the rollback", r.latest(), "3 deployed")
	equal(t, "the resources after the rollback", resources(), "{} {}")

	if _, err := r.tryHelm("upgrade", r.name, r.chart, "--no-hooks", "--set", "webhook.resources.requests.cpu=1m"); err == nil {
		t.Fatal("the operator's own upgrade did not fail")
	}
	r.run(1, "apply").says("revision 4 of Helm release frail/frail is failed", "helm rollback frail -n frail")
	stop()
	r.upgrade("--reset-values")

	r.killMidUpgrade()
	equal(t, "the release after the kill", r.latest(), "6 pending-upgrade")
	apply := r.start("apply")
	apply.awaits("waiting for helm to finish")
	r.kubectl("label", "secret", "sh.helm.release.v1.frail.v6", "createdAt=1", "--overwrite")
	apply.exits(0).says("marked revision 6")
	equal(t, "the release", r.latest(), "7 deployed")
	equal(t, "the resources", resources(), "{requests:{cpu:10m}} {requests:{cpu:10m}}")
	r.run(0, "revert")
	user, _ := r.values()
	equal(t, "the operator's values", user, "")
	equal(t, "the resources after revert", resources(), "{} {}")
}

func helmFailsUnattended(s *server, tool string) {
	t, r := s.t, s.installByHand(tool, "left", "cert-manager")
	s.budget("workloads: {left/left: {requests: {cpu: 10m}}, left/left-webhook: {requests: {cpu: 10m}}}")
	r.killMidUpgrade()
	r.kubectl("label", "secret", "sh.helm.release.v1.left.v2", "createdAt=1", "--overwrite")

	_, stop := r.intercept(false)
	defer stop()
	agent := r.start("agent")
	agent.awaits("rolling back: the last 3 upgrades of Helm release left/left have failed")
	s.until("the rollback to end", func() bool { return !strings.Contains(s.storedRecord(), `"change"`) })
	agent.stop()
	equal(t, "the release", r.latest(), "5 deployed")
	equal(t, "the resources", r.resources("left", "left-webhook"), "{} {}")
}
