package testbed

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// staleKernel is put in the node's status for the next kubelet to overwrite.
// Ready stays true across a restart, and heartbeats count only whole seconds.
const staleKernel = "awaiting-kubelet"

// KubeletDropIns returns the kubelet's --config-dir. It is read at each start.
func (n *Node) KubeletDropIns() string {
	return filepath.Join(n.state, "kubelet.conf.d")
}

// RestartKubelet returns once the new kubelet has posted its status.
// Pods that still fit keep running.
func (n *Node) RestartKubelet() {
	n.tb.Helper()
	const stop = `pid=$(cat /run/kubelet.pid); kill "$pid"; while [ -e "/proc/$pid" ]; do sleep 0.05; done`
	if _, err := n.Exec("sh", "-c", stop); err != nil {
		n.tb.Fatal(err)
	}
	n.await("the node's status to be marked stale", func(ctx context.Context) error {
		patch := fmt.Appendf(nil, `{"status":{"nodeInfo":{"kernelVersion":%q}}}`, staleKernel)
		_, err := n.Client.CoreV1().Nodes().Patch(ctx, sandboxNode, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
		return err
	})
	n.awaitKubelet()
}

// SetAllocatable reserves all but cpu of the machine, and restarts the kubelet.
// Its drop-in sorts first, so any other that sets kubeReserved.cpu wins.
func (n *Node) SetAllocatable(cpu string) {
	t := n.tb
	t.Helper()
	want, err := resource.ParseQuantity(cpu)
	if err != nil {
		t.Fatalf("allocatable CPU %q: %v", cpu, err)
	}
	node, err := n.Client.CoreV1().Nodes().Get(context.Background(), sandboxNode, metav1.GetOptions{})
	if err != nil {
		t.Fatal(err)
	}
	reserved := node.Status.Capacity.Cpu().MilliValue() - want.MilliValue()
	if reserved < 0 {
		Missing(t, "a machine with at least "+cpu+" of CPU")
	}
	dropIn := fmt.Appendf(nil, "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nkubeReserved: {cpu: %dm}\n", reserved)
	if err := os.WriteFile(filepath.Join(n.KubeletDropIns(), "00-allocatable.conf"), dropIn, 0o600); err != nil {
		t.Fatal(err)
	}
	n.RestartKubelet()
}

func (n *Node) awaitKubelet() {
	n.tb.Helper()
	n.await("the kubelet", func(ctx context.Context) error {
		node, err := n.Client.CoreV1().Nodes().Get(ctx, sandboxNode, metav1.GetOptions{})
		if err != nil {
			return err
		}
		ready := slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		})
		tainted := slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
			return taint.Key == corev1.TaintNodeNotReady
		})
		switch {
		case node.Status.NodeInfo.KernelVersion == staleKernel:
			return errors.New("it has not posted its status")
		case !ready || tainted:
			return fmt.Errorf("the node is not ready: %v", node.Status.Conditions)
		}
		return n.Client.CoreV1().RESTClient().Get().AbsPath("/api/v1/nodes", sandboxNode, "proxy/healthz").Do(ctx).Error()
	})
}
