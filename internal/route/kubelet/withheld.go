package kubelet

import (
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/k3s-budget/k3s-budget/internal/host/k3s"
)

// WithheldMemory is what a node keeps from its pods without reserving it for the
// host: the threshold of hard eviction, and huge pages. Settings that cannot be
// read count as no threshold, as Inspect refuses any reservation over them.
func WithheldMemory(host *k3s.Host, node *corev1.Node) (bytes int64) {
	for name, size := range node.Status.Capacity {
		if strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix) {
			bytes += size.Value()
		}
	}
	if ours, err := readDropIn(host, node); err == nil {
		if user, err := readUserSettings(host, ours); err == nil {
			bytes += bytesOf(user.threshold, node.Status.Capacity.Memory().Value())
		}
	}
	return bytes
}
