package kube

import "context"

// KubeletSummary returns a node's CPU and memory counters, as its kubelet's
// JSON. It goes through the API server, which can reach every node.
func (c *Client) KubeletSummary(ctx context.Context, node string) ([]byte, error) {
	return c.do(ctx, c.rest.Get().AbsPath(Nodes.Named("", node).path(), "proxy/stats/summary").Param("only_cpu_and_memory", "true"))
}
