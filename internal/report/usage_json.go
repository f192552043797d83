package report

import (
	"math"
	"time"

	"github.com/k3s-budget/k3s-budget/internal/usage"
	"github.com/k3s-budget/k3s-budget/internal/usage/review"
)

// useJSON is in millicores or bytes. What is not known is null.
type useJSON struct {
	Request     *int64   `json:"request"`
	P95         *float64 `json:"p95"`
	Peak        *float64 `json:"peak"`
	SeenSeconds int64    `json:"seenSeconds"`
}

type advisedUseJSON struct {
	useJSON
	Limit       *int64 `json:"limit"`
	Recommended *int64 `json:"recommended"`
}

type usesJSON struct {
	CPU    advisedUseJSON `json:"cpu"`
	Memory advisedUseJSON `json:"memory"`
}

type loadJSON struct {
	Allocatable int64    `json:"allocatable"`
	Requested   int64    `json:"requested"`
	Used        *float64 `json:"used"`
	Recommended *int64   `json:"recommended"`
}

type nodeUseJSON struct {
	Name       string   `json:"name"`
	CPU        loadJSON `json:"cpu"`
	Memory     loadJSON `json:"memory"`
	Unmeasured int      `json:"unmeasuredContainers"`
}

type riskJSON struct {
	Entry     string `json:"entry"`
	Container string `json:"container"`
	Why       string `json:"why"`
}

type hostUseJSON struct {
	Node string `json:"node"`
	Part string `json:"part"`
	usesJSON
}

type containerUseJSON struct {
	Workload  workloadJSON `json:"workload"`
	Container string       `json:"container"`
	Pods      int          `json:"pods"`
	usesJSON
}

type historyJSON struct {
	Source        string    `json:"source"`
	From          time.Time `json:"from"`
	To            time.Time `json:"to"`
	WindowSeconds int64     `json:"windowSeconds"`
	SeenSeconds   int64     `json:"seenSeconds"`
}

type usageJSON struct {
	envelope
	Nodes []nodeUseJSON `json:"nodes"`
	// Freed and Risks are null without advice.
	Freed *amounts   `json:"freed"`
	Risks []riskJSON `json:"risks"`
	historyJSON
	Hosts      []hostUseJSON      `json:"hosts"`
	Containers []containerUseJSON `json:"containers"`
}

func seconds(s usage.Span) int64 { return int64(time.Duration(s).Seconds()) }

func historyOf(r *usage.Report) historyJSON {
	return historyJSON{r.Source, r.From.UTC(), r.To.UTC(), seconds(r.Window()), seconds(r.Seen)}
}

func useOf(stat usage.Stat, request *int64) useJSON {
	use := useJSON{Request: request, SeenSeconds: seconds(stat.Seen)}
	if stat.Seen > 0 {
		use.P95, use.Peak = rounded(stat.P95), rounded(stat.Peak)
	}
	return use
}

func rounded(value float64) *float64 { return new(math.Round(value*1000) / 1000) }

func advisedUseOf(r *review.Review, row usage.Row, resource usage.Resource) advisedUseJSON {
	use := advisedUseJSON{useJSON: useOf(row.Use[resource], nil)}
	if row.Request != nil {
		use.Request = new(resource.Of(*row.Request))
	}
	if limit := resource.Of(row.Limit); limit > 0 {
		use.Limit = &limit
	}
	if advice, ok := r.Advice(row, resource); ok {
		use.Recommended = &advice
	}
	return use
}

func loadOf(r *review.Review, node usage.Node, resource usage.Resource) loadJSON {
	load := loadJSON{Allocatable: resource.Of(node.Allocatable), Requested: resource.Of(node.Requested)}
	if used, ok := node.Used(resource); ok {
		load.Used = rounded(used)
	}
	if r.Advised {
		load.Recommended = new(resource.Of(node.Advised))
	}
	return load
}

func (p *Printer) usageJSON(r *review.Review) usageJSON {
	out := usageJSON{envelope: p.envelope(nil), historyJSON: historyOf(r.Report), Nodes: []nodeUseJSON{}, Hosts: []hostUseJSON{}, Containers: []containerUseJSON{}}
	for _, node := range r.Nodes {
		out.Nodes = append(out.Nodes, nodeUseJSON{node.Name, loadOf(r, node, usage.CPU), loadOf(r, node, usage.Memory), node.Unmeasured})
	}
	if r.Advised {
		out.Freed, out.Risks = new(amounts(r.Freed())), []riskJSON{}
	}
	for _, risk := range r.Risks {
		out.Risks = append(out.Risks, riskJSON{risk.Workload, risk.Container, risk.Why})
	}
	uses := func(row usage.Row) usesJSON {
		return usesJSON{advisedUseOf(r, row, usage.CPU), advisedUseOf(r, row, usage.Memory)}
	}
	for _, row := range r.Hosts {
		out.Hosts = append(out.Hosts, hostUseJSON{row.Name, row.Container, uses(row)})
	}
	for _, row := range r.Sorted(usage.CPU) {
		out.Containers = append(out.Containers, containerUseJSON{workloadJSON{row.Kind, row.Namespace, row.Name}, row.Container, row.Pods, uses(row)})
	}
	return out
}
