// Package kinds is the one table of the workload kinds that can be budgeted.
package kinds

import (
	"slices"
	"strings"

	"github.com/k3s-budget/k3s-budget/internal/kube"
)

// Kind is a kind of workload, with what sets it apart from the others.
type Kind struct {
	kube.Kind
	// Spellings are kubectl's names for it. The first is the one in an entry's name.
	Spellings []string
	// PerNode says that it runs one pod on each node, and has no replicas.
	PerNode bool
	// Ordinal says that its pods are numbered, so that a pod must be gone before
	// its replacement is made, and that its controller waits for any unready pod.
	Ordinal bool
	// ReplicaSets says that it runs its pods through ReplicaSets, and so has
	// spec.strategy where the others have spec.updateStrategy.
	ReplicaSets bool
	// Jobs says that it runs its pods through Jobs, now and then, so that it has no replicas and no rollout.
	Jobs bool
	// PodSuffix is a regular expression for what a pod's name adds to the workload's and a dash.
	PodSuffix string
}

// Random matches one character of a name that Kubernetes has generated.
const Random = "[bcdfghjklmnpqrstvwxz2456789]"

// Hash matches one character of a pod template's hash, which is a number with each digit respelt.
const Hash = "[4-9bcdf]"

// Minute matches what a CronJob adds to the name of a Job: the minutes since 1970. A date such as 20260131 is too low.
const Minute = `(?:2[5-9]|[3-9]\d)\d{6}`

// All lists the kinds.
var All = []Kind{
	{Kind: kube.Deployments, Spellings: []string{"deployment", "deployments", "deploy"}, ReplicaSets: true, PodSuffix: Hash + "{5,10}-" + Random + "{5}"},
	{Kind: kube.Kind{APIVersion: "apps/v1", Kind: "StatefulSet"}, Spellings: []string{"statefulset", "statefulsets", "sts"}, Ordinal: true, PodSuffix: `(0|[1-9]\d{0,2})`},
	{Kind: kube.Kind{APIVersion: "apps/v1", Kind: "DaemonSet"}, Spellings: []string{"daemonset", "daemonsets", "ds"}, PerNode: true, PodSuffix: Random + "{5}"},
	{Kind: kube.Kind{APIVersion: "batch/v1", Kind: "CronJob"}, Spellings: []string{"cronjob", "cronjobs", "cj"}, Jobs: true, PodSuffix: Minute + `-(\d+-)?` + Random + "{5}"},
}

// Name is the kind as the API spells it, such as Deployment.
func (k Kind) Name() string { return k.Kind.Kind }

// Template is the path of the pod template in an object of the kind.
func (k Kind) Template() []string {
	if k.Jobs {
		return []string{"spec", "jobTemplate", "spec", "template"}
	}
	return []string{"spec", "template"}
}

// Named finds a kind by the API's name or any of kubectl's, such as deploy.apps.
func Named(name string) (Kind, bool) {
	for _, k := range All {
		group, _, _ := strings.Cut(k.APIVersion, "/")
		if name == k.Name() || slices.Contains(k.Spellings, strings.TrimSuffix(name, "."+group)) {
			return k, true
		}
	}
	return Kind{}, false
}

// Spellings lists each kind as an entry's name has it.
func Spellings() []string {
	var all []string
	for _, k := range All {
		all = append(all, k.Spellings[0])
	}
	return all
}

// InWords is "Deployment, StatefulSet, DaemonSet or CronJob".
func InWords() string {
	var all []string
	for _, k := range All {
		all = append(all, k.Name())
	}
	return strings.Join(all[:len(all)-1], ", ") + " or " + all[len(all)-1]
}
