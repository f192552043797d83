package prometheus

import (
	"cmp"
	"fmt"
	"maps"
	"math/big"
	"math/bits"
	"slices"
	"strings"
	"time"
)

const (
	// A survey keeps every label, so it takes wider steps than the figures do.
	surveyStep = 5 * time.Minute
	// A series that ends and the one that replaces it share fewer steps than this.
	together = 3

	surveyQuery = `max without (name,image) (max_over_time(container_memory_working_set_bytes{%s}[5m]))`
	ownersQuery = `max by (namespace,pod,owner_kind,owner_name) (max_over_time(kube_pod_owner{%s}[5m]))`
)

var (
	clusterLabel = pattern(`(?i)^(k8s_|kube_|kubernetes_)?cluster(_?name|_?id)?$`)
	// scrapeLabel matches those that differ when one kubelet is scraped twice.
	scrapeLabel = pattern(`replica|^(job|instance|service|endpoint|metrics_path|prometheus)$`)
	podUID      = pattern(`pod([0-9a-f][0-9a-f_-]{31,35})`)
	// Each way of scraping kubelets has its own label for the node.
	nodeLabels = []string{"node", "kubernetes_io_hostname", "instance"}
)

// sighting is one container, as one scrape target reported it.
type sighting struct {
	pod podName
	// uid is the pod's, or "" where the series have lost their id.
	uid string
	// target has the labels that were added to cAdvisor's own.
	target map[string]string
	// node is "" unless it is one of this cluster's.
	node string
	// steps has a bit for each step in which it ran, the latest lowest.
	steps *big.Int
}

func uidOf(s series) string {
	if found := podUID().FindStringSubmatch(s.Metric["id"]); found != nil {
		return found[1]
	}
	return ""
}

func isContainer(s series) bool {
	return s.Metric["pod"] != "" && s.Metric["container"] != "" && s.Metric["container"] != "POD"
}

func sightings(survey []series, last time.Time, names *Names) []sighting {
	var all []sighting
	for _, s := range survey {
		if !isContainer(s) {
			continue
		}
		one := sighting{podName{s.Metric["namespace"], s.Metric["pod"]}, uidOf(s), maps.Clone(s.Metric), names.nodeOf(s), new(big.Int)}
		for _, own := range []string{"__name__", "namespace", "pod", "container", "id"} {
			delete(one.target, own)
		}
		s.each(func(at time.Time, _ float64) { one.steps.SetBit(one.steps, max(0, int(last.Sub(at)/surveyStep)), 1) })
		all = append(all, one)
	}
	return all
}

func concurrent(a, b *big.Int) bool {
	shared := 0
	for _, word := range new(big.Int).And(a, b).Bits() {
		shared += bits.OnesCount(uint(word))
	}
	return shared >= together
}

// mixed returns the sign that the series are of more than one cluster, or "".
func mixed(all []sighting) string { return cmp.Or(twoClusterNames(all), twoPodsOfOneName(all)) }

// twoClusterNames looks for two names in use at once. Two that report the same pod name one cluster.
func twoClusterNames(all []sighting) string {
	labels := map[string]bool{}
	for _, s := range all {
		for label := range s.target {
			labels[label] = true
		}
	}
	for _, label := range slices.Sorted(maps.Keys(labels)) {
		if !clusterLabel().MatchString(label) {
			continue
		}
		steps, uids := map[string]*big.Int{}, map[[2]string]bool{}
		for _, s := range all {
			name := s.target[label]
			steps[name] = new(big.Int).Or(cmp.Or(steps[name], s.steps), s.steps)
			uids[[2]string{name, s.uid}] = s.uid != ""
		}
		names := slices.Sorted(maps.Keys(steps))
		for i, a := range names {
			for _, b := range names[i+1:] {
				samePod := func(s sighting) bool { return uids[[2]string{a, s.uid}] && uids[[2]string{b, s.uid}] }
				if concurrent(steps[a], steps[b]) && !slices.ContainsFunc(all, samePod) {
					return fmt.Sprintf("it has both %s=%q and %[1]s=%[3]q", label, a, b)
				}
			}
		}
	}
	return ""
}

// twoPodsOfOneName finds clusters whatever label tells them apart.
func twoPodsOfOneName(all []sighting) string {
	earlier := map[podName][]sighting{}
	for _, b := range all {
		for _, a := range earlier[b.pod] {
			labels := differing(a.target, b.target)
			switch {
			case len(labels) == 0, a.uid != "" && a.uid == b.uid:
			// A pod that was deleted by force may run on beside its successor.
			case a.node != "" && b.node != "" && a.node != b.node:
			case (a.uid == "" || b.uid == "") && scrapeLabel().MatchString(labels[0]):
			case concurrent(a.steps, b.steps):
				return fmt.Sprintf("two pods were %s/%s at once, with %s=%q and %[3]s=%[5]q", a.pod.namespace, a.pod.name, labels[0], a.target[labels[0]], b.target[labels[0]])
			}
		}
		earlier[b.pod] = append(earlier[b.pod], b)
	}
	return ""
}

// differing lists the labels that tell two targets apart, the likeliest to name a cluster first.
func differing(a, b map[string]string) []string {
	labels := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	rank := func(label string) int {
		switch {
		case scrapeLabel().MatchString(label):
			return 2
		case slices.Contains(nodeLabels, label), strings.Contains(label, "kubernetes_io_"):
			return 1
		}
		return 0
	}
	slices.SortFunc(labels, func(x, y string) int { return cmp.Or(rank(x)-rank(y), cmp.Compare(x, y)) })
	return slices.DeleteFunc(labels, func(label string) bool { return a[label] == b[label] })
}

// foreignNode returns the sign that a node which reports now is not this
// cluster's, or "". One that has stopped may have been replaced, and one that
// has a pod of ours only goes by another name.
func foreignNode(all []sighting, names *Names) string {
	for _, label := range nodeLabels {
		// An instance can be a proxy, so it counts only where it names our nodes too.
		if label == "instance" && !slices.ContainsFunc(all, func(s sighting) bool { return names.node(s.target[label]) != "" }) {
			continue
		}
		for _, s := range all {
			if s.steps.Bit(0) == 1 && s.node == "" && s.target[label] != "" && !slices.ContainsFunc(all, func(o sighting) bool {
				return maps.Equal(o.target, s.target) && names.runs(o.pod, o.uid)
			}) {
				return fmt.Sprintf("%s=%q is not a node of this cluster", label, s.target[label])
			}
		}
	}
	return ""
}

// unnamed reports whether some node's pods have series, of which none names a container.
func unnamed(survey []series, names *Names) bool {
	named := map[string]bool{}
	for _, s := range survey {
		if s.Metric["pod"] != "" || uidOf(s) != "" {
			node := names.nodeOf(s)
			named[node] = named[node] || isContainer(s)
		}
	}
	return slices.Contains(slices.Collect(maps.Values(named)), false)
}
