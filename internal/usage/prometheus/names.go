package prometheus

import (
	"net"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/k3s-budget/k3s-budget/internal/fit"
	"github.com/k3s-budget/k3s-budget/internal/kube/kinds"
	"github.com/k3s-budget/k3s-budget/internal/usage"
)

// Names ties cAdvisor's labels to the cluster. Its series do not say who owned
// a pod, so one that has ended is known by what kube-state-metrics recorded, or
// else only by how its name was made.
type Names struct {
	nodes     map[string]string
	running   map[podName]*fit.Pod
	workloads map[string][]usage.Key
	owners    map[podName][]owner
}

type podName struct{ namespace, name string }

type owner struct{ kind, name string }

// NewNames knows the running pods, their workloads, and the other workloads given.
func NewNames(now *fit.Cluster, workloads []usage.Key) *Names {
	n := &Names{nodes: map[string]string{}, running: map[podName]*fit.Pod{}, workloads: map[string][]usage.Key{}}
	for _, node := range now.Nodes {
		n.nodes[node.Name] = node.Name
		for _, address := range node.Status.Addresses {
			n.nodes[address.Address] = node.Name
		}
	}
	workloads = slices.Clone(workloads)
	for _, pod := range now.Pods {
		n.running[podName{pod.Namespace, pod.Name}], workloads = pod, append(workloads, usage.KeyOf(pod))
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

// nodeOf returns the node that a series is from, or "" if that is none of this cluster's.
func (n *Names) nodeOf(s series) string {
	for _, label := range nodeLabels {
		if node := n.node(s.Metric[label]); node != "" {
			return node
		}
	}
	return ""
}

// runs reports whether a pod is surely one of this cluster's. With no UID to go by, a generated name will do.
func (n *Names) runs(name podName, uid string) bool {
	pod := n.running[name]
	if pod != nil && uid == "" {
		return generated().MatchString(name.name)
	}
	return pod != nil && strings.ReplaceAll(uid, "_", "-") == string(pod.UID)
}

// setOwners takes the series of kube_pod_owner for the time that is being read.
func (n *Names) setOwners(all []series) {
	n.owners = map[podName][]owner{}
	for _, s := range all {
		pod := podName{s.Metric["namespace"], s.Metric["pod"]}
		n.owners[pod] = append(n.owners[pod], owner{s.Metric["owner_kind"], s.Metric["owner_name"]})
	}
}

// A generated name is cut to this length before five random characters are added.
const longestStem = 58

// naming is how a kind's pods get their names. Each pattern is for what follows the workload's name and a dash.
type naming struct {
	whole, cut *regexp.Regexp
	// through is the kind that stands between the workload and its pods, if any.
	through string
}

var namings = sync.OnceValue(func() map[string]naming {
	all := map[string]naming{}
	for _, kind := range kinds.All {
		one := naming{whole: regexp.MustCompile("^" + kind.PodSuffix + "$")}
		switch {
		case kind.ReplicaSets:
			one.through, one.cut = "ReplicaSet", regexp.MustCompile("^"+kinds.Hash+"{0,10}"+kinds.Random+"{5}$")
		case kind.Jobs:
			one.through, one.cut = "Job", regexp.MustCompile(`^\d{0,8}(-\d+-)?`+kinds.Random+"{5}$")
		case !kind.Ordinal:
			one.cut = one.whole
		}
		all[kind.Name()] = one
	}
	return all
})

// pattern compiles on first use, as most runs never read Prometheus.
func pattern(text string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(text) })
}

var (
	generated = pattern("-" + kinds.Random + "{5}$")
	// anySuffix is what a Job or an operator is likely to add.
	anySuffix = pattern(`^(\d+|(\d+-)?` + kinds.Random + "{5})$")
)

// couldName reports whether a workload's pods have names like this one.
func couldName(key usage.Key, pod string) bool {
	stem := key.Name + "-"
	suffix, ok := strings.CutPrefix(pod, stem[:min(len(stem), longestStem)])
	naming, known := namings()[key.Kind]
	if !known {
		return ok && key.Kind != "Pod" && anySuffix().MatchString(suffix)
	}
	if naming.cut == nil {
		suffix, ok = strings.CutPrefix(pod, stem)
	}
	return ok && (naming.whole.MatchString(suffix) || len(pod) == longestStem+5 && naming.cut != nil && naming.cut.MatchString(suffix))
}

// is reports whether the owner is the workload, or the ReplicaSet or Job through which that made the pod.
func (o owner) is(key usage.Key, pod string) bool {
	if through := namings()[key.Kind].through; through != "" {
		last := strings.LastIndex(o.name, "-")
		return o.kind == through && last > 0 && o.name[:last] == key.Name && couldName(key, pod)
	}
	return o == owner{key.Kind, key.Name}
}

func (n *Names) workload(namespace, pod string) (usage.Key, bool) {
	name := podName{namespace, pod}
	if running := n.running[name]; running != nil {
		return usage.KeyOf(running), true
	}
	owners := n.owners[name]
	var found []usage.Key
	for _, key := range n.workloads[namespace] {
		other := func(o owner) bool { return !o.is(key, pod) }
		if len(owners) > 0 && !slices.ContainsFunc(owners, other) || len(owners) == 0 && couldName(key, pod) {
			found = append(found, key)
		}
	}
	// A name can fit several workloads, and a gap is better than another's use.
	if len(found) != 1 {
		return usage.Key{}, false
	}
	_, known := namings()[found[0].Kind]
	return found[0], known || len(owners) > 0
}
