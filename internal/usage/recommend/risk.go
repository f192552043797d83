package recommend

import (
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"

	"github.com/k3s-budget/k3s-budget/internal/kube/units"
	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
	"github.com/k3s-budget/k3s-budget/internal/usage"
)

const (
	// nearLimit is the share of its memory limit from which a container is at risk.
	nearLimit = 0.9
	// limitRoom is generous, as a limit hides what would have been used, and a higher one holds no room on the node.
	limitRoom = 1.5
)

// killsIn joins the history's kills with those that pods still show.
func killsIn(facts Facts) usage.Kills {
	kills := usage.Kills{}
	maps.Copy(kills, facts.Usage.Kills)
	for _, p := range facts.Cluster.Pods {
		kills.AddPod(p.Pod)
	}
	for i := range facts.Failed {
		kills.AddPod(&facts.Failed[i])
	}
	return kills
}

// assess lists a workload's risks, however short its history. Those that no request can fix are notes too.
func (a *adviser) assess(s *candidate) {
	for _, c := range workload.Containers(s.spec) {
		use := a.use[s.key.With(c.Name)]
		risk := func(why string) { a.advice.Risks = append(a.advice.Risks, Risk{s.name, c.Name, why}) }
		if why := a.shortOfMemory(s, c); why != "" {
			risk(why)
			a.note(s.name, "the container "+c.Name+" "+why)
		}
		for _, r := range usage.Resources {
			need := use[r].Need(r)
			if request := amountIn(r, c.Resources.Requests); request > 0 && need > float64(request) {
				what := [...]string{usage.CPU: "CPU at p95", usage.Memory: "memory at its peak"}[r]
				risk(fmt.Sprintf("uses %s of %s, and requests %s", r.Used(need), what, r.Requested(request)))
			}
		}
	}
}

// shortOfMemory says how a container stands to its memory limit, or returns "" if all is well.
func (a *adviser) shortOfMemory(s *candidate, c *corev1.Container) string {
	peak, limit := a.use[s.key.With(c.Name)][usage.Memory].Peak, amountIn(usage.Memory, c.Resources.Limits)
	roomFor := func(bytes float64) string { return units.Memory(roundUp(bytes*limitRoom, step[usage.Memory])) }
	kill, killed := a.kills[s.key.With(c.Name)]
	near := limit > 0 && peak >= nearLimit*float64(limit)
	if near && (!killed || kill.Limit < limit) {
		return fmt.Sprintf("peaks at %s under a memory limit of %s, and is close to being OOM-killed; a limit of %s would do",
			usage.Memory.Used(peak), units.Memory(limit), roomFor(max(peak, float64(limit))))
	}
	if !killed {
		return ""
	}
	text := "was OOM-killed"
	if !kill.At.IsZero() {
		text += kill.At.Format(" on 2006-01-02 15:04 UTC")
	}
	if kill.Restarts > 0 {
		text += " (" + units.Count(int(kill.Restarts), "restart") + ")"
	}
	if kill.Limit == 0 {
		return text + " with no memory limit, so its node ran out of memory"
	}
	text += " under a memory limit of " + units.Memory(kill.Limit)
	if limit == 0 || limit > kill.Limit {
		return text + "; the limit is now " + usage.Memory.Requested(limit)
	}
	return text + "; try a limit of " + roomFor(max(peak, float64(kill.Limit)))
}
