package testbed

import (
	"fmt"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"
)

func podManifest(name, image, cpu string) string {
	return fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata: {name: %s, namespace: kube-system}
spec:
  containers: [{name: main, image: %s, resources: {requests: {cpu: %s}}}]
`, name, image, cpu)
}

func awaitField(c *Cluster, object, jsonPath, want string) {
	c.t.Helper()
	Eventually(c.t, fmt.Sprintf("%s %s to be %q", object, jsonPath, want), func() bool { return systemField(c, object, jsonPath) == want })
}

func TestSimulatedKubeletDefersAResizeUntilThereIsRoom(t *testing.T) {
	t.Parallel()
	c := NewCluster(t)
	c.AddNode("node1", "1", "1Gi")
	const held, pending = ".status.containerStatuses[0].resources.requests.cpu", `.status.conditions[?(@.type=="PodResizePending")].reason`
	resize := func(cpu string) {
		c.Kubectl("patch", "-n", "kube-system", "pod/app", "--subresource=resize", "-p",
			`{"spec":{"containers":[{"name":"main","resources":{"requests":{"cpu":"`+cpu+`"}}}]}}`)
	}

	c.Apply(podManifest("app", "test.invalid/app:1", "600m"))
	awaitField(c, "pod/app", ".status.phase", string(corev1.PodRunning))
	c.Apply(podManifest("stuck", "test.invalid/broken:1", "600m"))
	resize("100m")
	awaitField(c, "pod/stuck", ".status.containerStatuses[0].state.waiting.reason", "ErrImagePull")
	wantField(c, "events", `.items[?(@.reason=="Failed")].involvedObject.name`, "stuck")

	resize("700m")
	awaitField(c, "pod/app", pending, "Deferred")
	wantField(c, "pod/app", held, "100m")
	c.Kubectl("delete", "-n", "kube-system", "pod/stuck", "--timeout=90s")
	awaitField(c, "pod/app", held, "700m")
	wantField(c, "pod/app", pending, "")
}

func TestClusterOutlivesOutagesAndRotation(t *testing.T) {
	Full(t)
	t.Parallel()
	c := NewCluster(t)
	stock := SampleStock(t)
	s := c.NewServer("node1", stock)
	k3sKubeconfig := filepath.Join(s.Root, "etc/rancher/k3s/k3s.yaml")
	connect := func() *discovery.DiscoveryClient {
		return discovery.NewDiscoveryClientForConfigOrDie(loadRESTConfig(t, k3sKubeconfig))
	}
	old := connect()

	thaw := c.FreezeAPI()
	if output, err := c.TryKubectl("", "get", "--raw=/readyz", "--request-timeout=300ms"); err == nil {
		t.Errorf("a frozen API answered %q", output)
	}
	thaw()
	_, err := old.ServerVersion()
	failOn(t, "ask a thawed API", err)

	c.StopAPI()
	if _, err := c.Client.CoreV1().Nodes().Get(t.Context(), "node1", metav1.GetOptions{}); err == nil {
		t.Error("a stopped API answered")
	}
	c.RotateCertificates()
	if _, err := old.ServerVersion(); err == nil {
		t.Error("the old credentials still work")
	}
	_, err = connect().ServerVersion()
	failOn(t, "use the rewritten k3s.yaml", err)

	putManifest(s, "coredns.yaml", string(stock.Upgraded(t).Files["coredns.yaml"]))
	// A pass fails for as long as the stand-in has yet to list the Addons again.
	Eventually(t, "the new manifest", func() bool { return systemField(c, "deployment/coredns", ".metadata.generation") == "2" })
	Eventually(t, "a rollout after the rotation", c.addonsRolledOut)
}
