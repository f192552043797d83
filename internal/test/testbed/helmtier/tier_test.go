package helmtier

import (
	"testing"

	"github.com/k3s-budget/k3s-budget/internal/test/testbed"
)

func TestAHelmChartIsInstalledAndUpgradedOnARealKubelet(t *testing.T) {
	testbed.Full(t)
	c := testbed.NewNode(t).Cluster
	h := Enable(t, c, "helm4")
	stock := WithTraefik(testbed.Stock{})
	s := c.NewServer("node1", stock)
	h.Await("traefik", 1)
	h.Restart()
	s.Upgrade(UpgradeTraefik(t, stock))
	h.Await("traefik", 2)
	c.Kubectl("-n", "kube-system", "rollout", "status", "deployment/traefik", "--timeout=90s")
	tag := c.Kubectl("-n", "kube-system", "get", "deployment/traefik", "-o", `jsonpath={.spec.template.metadata.annotations.test\.invalid/tag}`)
	if tag != "2.0" || h.Jobs("traefik") != 2 {
		t.Fatalf("traefik is at %q after %d Jobs, not at 2.0 after 2", tag, h.Jobs("traefik"))
	}
}
