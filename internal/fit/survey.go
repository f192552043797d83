package fit

import (
	"cmp"
	"slices"

	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
)

// Requester is a workload's pods on one node.
type Requester struct {
	Workload string
	Pods     int
	Requests Amount
}

func largest(pods []*Pod, byMemory bool, most int) []Requester {
	var all []Requester
	index := map[string]int{}
	for _, p := range pods {
		if p.Real == (Amount{}) {
			continue
		}
		name := p.Workload()
		if _, seen := index[name]; !seen {
			index[name], all = len(all), append(all, Requester{Workload: name})
		}
		r := &all[index[name]]
		r.Pods, r.Requests = r.Pods+1, r.Requests.Plus(p.Real)
	}
	slices.SortFunc(all, func(a, b Requester) int {
		cpu, memory := cmp.Compare(b.Requests.CPU, a.Requests.CPU), cmp.Compare(b.Requests.Memory, a.Requests.Memory)
		if byMemory {
			cpu, memory = memory, cpu
		}
		return cmp.Or(cpu, memory, cmp.Compare(a.Workload, b.Workload))
	})
	return all[:min(len(all), most)]
}

// Occupancy is who holds a node.
type Occupancy struct {
	Pods    int
	Largest []Requester
	// NoRequest names the pods that request no CPU.
	NoRequest []string
}

// Occupancy returns the occupancy of each node, by name.
func (c *Cluster) Occupancy(most int) map[string]Occupancy {
	all := map[string]Occupancy{}
	for node, pods := range c.board().on {
		o := Occupancy{Pods: len(pods), Largest: largest(pods, false, most)}
		for _, p := range pods {
			if p.Real.CPU == 0 {
				o.NoRequest = append(o.NoRequest, p.String())
			}
		}
		all[node] = o
	}
	return all
}

// Waiting is a pod that has no node.
type Waiting struct {
	Pod *Pod
	// Node is where it comes closest, and Missing what it lacks there. If
	// nothing is missing, Why has the scheduler's own words.
	Node    string
	Missing Amount
	Why     string
}

// Waiting lists the Pending pods.
func (c *Cluster) Waiting() []Waiting {
	b := c.board()
	var all []Waiting
	for _, p := range b.pending {
		w := Waiting{Pod: p, Why: workload.Unschedulable(p.Pod)}
		for _, node := range b.candidates(p, nil) {
			missing := p.Requests.Beyond(b.free(node))
			if w.Node == "" || cmp.Or(cmp.Compare(missing.CPU, w.Missing.CPU), cmp.Compare(missing.Memory, w.Missing.Memory)) < 0 {
				w.Node, w.Missing = node.Name, missing
			}
		}
		all = append(all, w)
	}
	return all
}

// Headroom returns the most millicores that the plan leaves on a node that
// takes ordinary pods, and whether there is such a node.
func (f *Forecast) Headroom() (most int64, open bool) {
	for _, node := range f.Nodes {
		if node.Open {
			most, open = max(most, node.Allocatable.CPU-node.Planned.CPU), true
		}
	}
	return most, open
}

// Free returns what the scheduler sees as free on each node, by name.
func (c *Cluster) Free() map[string]Amount {
	b, free := c.board(), map[string]Amount{}
	for _, node := range b.nodes {
		free[node.Name] = b.free(node)
	}
	return free
}
