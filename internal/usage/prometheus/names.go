package prometheus

import (
	"net"
	"regexp"
	"slices"
	"strings"

	"github.com/k3s-budget/k3s-budget/internal/fit"
	"github.com/k3s-budget/k3s-budget/internal/kube/kinds"
	"github.com/k3s-budget/k3s-budget/internal/usage"
)

// Names ties cAdvisor's labels to the cluster. Its series do not say who owned
// a pod, so one that has ended is known only by how its name was made.
type Names struct {
	nodes     map[string]string
	pods      map[[2]string]usage.Key
	workloads map[string][]usage.Key
}

// NewNames knows the running pods, their workloads, and the other workloads given.
func NewNames(now *fit.Cluster, workloads []usage.Key) *Names {
	n := &Names{map[string]string{}, map[[2]string]usage.Key{}, map[string][]usage.Key{}}
	for _, node := range now.Nodes {
		n.nodes[node.Name] = node.Name
		for _, address := range node.Status.Addresses {
			n.nodes[address.Address] = node.Name
		}
	}
	workloads = slices.Clone(workloads)
	for _, pod := range now.Pods {
		key := usage.KeyOf(pod)
		n.pods[[2]string{pod.Namespace, pod.Name}], workloads = key, append(workloads, key)
	}
	slices.SortFunc(workloads, usage.Key.Compare)
	for _, key := range slices.Compact(workloads) {
		n.workloads[key.Namespace] = append(n.workloads[key.Namespace], key)
	}
	return n
}

// node takes a node's name or address, with or without a port.
func (n *Names) node(label string) string {
	if host, _, err := net.SplitHostPort(label); err == nil {
		label = host
	}
	return n.nodes[label]
}

const (
	// A generated name is cut to this length before five random characters are added.
	longestStem = 58
)

// suffixes has what each kind adds to its own name and a dash.
var suffixes = func() map[string]*regexp.Regexp {
	all := map[string]*regexp.Regexp{}
	for _, kind := range kinds.All {
		all[kind.Name()] = regexp.MustCompile("^" + kind.PodSuffix + "$")
	}
	return all
}()

var cutSuffix = regexp.MustCompile("^" + kinds.Random + "{5,15}$")

func (n *Names) workload(namespace, pod string) (usage.Key, bool) {
	if key, ok := n.pods[[2]string{namespace, pod}]; ok {
		return key, true
	}
	var found []usage.Key
	for _, key := range n.workloads[namespace] {
		pattern, stem := suffixes[key.Kind], key.Name+"-"
		suffix, ok := strings.CutPrefix(pod, stem[:min(len(stem), longestStem)])
		switch {
		case !ok || pattern == nil:
		case pattern.MatchString(suffix):
			found = append(found, key)
		case len(pod) == longestStem+5 && key.Kind != "StatefulSet" && cutSuffix.MatchString(suffix):
			found = append(found, key)
		}
	}
	// Names that were cut can fit several workloads, and a gap is better than another's use.
	if len(found) != 1 {
		return usage.Key{}, false
	}
	n.pods[[2]string{namespace, pod}] = found[0]
	return found[0], true
}
