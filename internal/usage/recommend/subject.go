package recommend

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/fit"
	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
	"github.com/k3s-budget/k3s-budget/internal/usage"
)

// subject is a workload as it will be under the current budget. Jobs and bare
// pods are never one, as no budget can name them.
type subject struct {
	*workload.Workload
	key usage.Key
	// name is that of its entry, which need not exist yet.
	name string
	// budgeted has the entry's values, with every container named.
	budgeted budget.Values
	// bare says that its values are written with no container's name.
	bare bool
	// spec is the template, with what admission adds to its pods.
	spec *corev1.PodSpec
	pods []*fit.Pod
	// spared, if set, is why it gets no advice.
	spared string
}

func (a *adviser) subjects() ([]*subject, error) {
	pods, newest := map[usage.Key][]*fit.Pod{}, usage.Newest(a.Cluster.Pods)
	for _, p := range a.Cluster.Pods {
		pods[usage.KeyOf(p)] = append(pods[usage.KeyOf(p)], p)
	}
	var all []*subject
	for _, w := range a.Workloads {
		s := &subject{key: usage.Key{Namespace: w.Namespace, Kind: w.Kind, Name: w.Name}, name: a.nameOf(w)}
		entry := a.Budget.Entry(s.name)
		var err error
		// Counts are diff's to check, and do not bear on a pod's requests.
		resources := entry.Only(func(f budget.Field) bool { return strings.Contains(string(f.Key), ".") })
		if s.budgeted, err = w.Resolve(resources); err != nil {
			return nil, err
		}
		s.Workload, s.pods = w.With(s.budgeted), pods[s.key]
		s.spec = &s.Pod().Spec
		if running := newest[s.key]; running != nil {
			s.admit(&running.Spec)
		}
		if own := &w.Spec.Template.Spec; resources != nil && len(resources.Values) > 0 {
			s.bare = resources.Values.Fields()[0].Container == ""
		} else {
			s.bare = len(own.Containers) == 1 && !slices.ContainsFunc(own.InitContainers, func(c corev1.Container) bool { return c.RestartPolicy != nil })
		}
		switch {
		case slices.Contains(a.Dropped, s.name):
			s.spared = "it is applied but no longer in the budget, and a new entry would undo the rest of the old one"
		case a.Refused[s.name] != nil:
			s.spared = "apply would refuse: " + a.Refused[s.name].Error()
		case s.spec.Resources != nil:
			s.spared = "it has pod-level resources"
		case guaranteed(s.spec):
			s.spared = "its requests equal its limits, and it would lose its Guaranteed class"
		}
		all = append(all, s)
	}
	slices.SortFunc(all, func(x, y *subject) int { return x.key.Compare(y.key) })
	return all, nil
}

// nameOf returns the name that the budget has for a workload, or else the plainest.
func (a *adviser) nameOf(w *workload.Workload) string {
	if w.Custom() {
		return budget.Address{Namespace: w.Namespace, Kind: strings.ToLower(w.Kind), Name: w.Name}.String()
	}
	known := slices.Clone(a.Dropped)
	for _, entry := range a.Budget.Entries {
		known = append(known, entry.Name)
	}
	address := budget.Address{Namespace: w.Namespace, Name: w.Name}
	shared := slices.ContainsFunc(a.Workloads, func(o *workload.Workload) bool {
		return o != w && !o.Custom() && !o.RunsJobs() && o.Namespace == w.Namespace && o.Name == w.Name
	})
	exact := budget.Address{Namespace: w.Namespace, Kind: w.Kind, Name: w.Name}
	for _, name := range slices.Backward(known) {
		if named, _ := budget.AddressOf(name); named == exact || named == address && (!shared || w.Kind == "Deployment") {
			return name
		}
	}
	packaged := strings.HasSuffix(w.Annotations["objectset.rio.cattle.io/owner-gvk"], "Kind=Addon") || w.Name == budget.Traefik
	switch addon, _ := budget.AddressOf(w.Name); {
	case shared:
		return exact.String()
	case packaged && addon == address:
		return w.Name
	}
	return address.String()
}

// admit adds what a running pod has and the template lacks: injected
// containers, and a LimitRange's defaults.
func (s *subject) admit(running *corev1.PodSpec) {
	for i, c := range workload.Containers(running) {
		own := find(s.spec, c.Name)
		switch {
		case own != nil:
			own.Resources.Requests = s.defaulted(c.Name, "requests", own.Resources.Requests, c.Resources.Requests)
			own.Resources.Limits = s.defaulted(c.Name, "limits", own.Resources.Limits, c.Resources.Limits)
		case i < len(running.InitContainers):
			s.spec.InitContainers = append(s.spec.InitContainers, *c)
		default:
			s.spec.Containers = append(s.spec.Containers, *c)
		}
	}
}

func (s *subject) defaulted(container, section string, own, running corev1.ResourceList) corev1.ResourceList {
	list := corev1.ResourceList{}
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
		if s.budgeted.Has(budget.Field{Container: container, Key: budget.Key(section + "." + string(name))}) {
			list[name] = own[name]
		} else {
			list[name] = cmp.Or(own[name], running[name])
		}
	}
	return list
}

func find(spec *corev1.PodSpec, name string) *corev1.Container {
	for _, c := range workload.Containers(spec) {
		if c.Name == name {
			return c
		}
	}
	return nil
}

func guaranteed(spec *corev1.PodSpec) bool {
	return !slices.ContainsFunc(workload.Containers(spec), func(c *corev1.Container) bool {
		limits := fit.AmountOf(c.Resources.Limits)
		return limits.CPU == 0 || limits.Memory == 0 || limits != fit.AmountOf(c.Resources.Requests)
	})
}
