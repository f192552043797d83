package pods

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/host/disk"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/kube/kinds"
	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
)

const (
	policyGroup = "admissionregistration.k8s.io"
	// Selector picks out our policies and their bindings.
	Selector = "app.kubernetes.io/managed-by=" + kube.Manager
	// bypass, as an annotation of a pod that is a dry run, keeps our policy off it.
	bypass = "k3s-budget/without-policy"
	// sumAnnotation identifies what a policy was made from, as the API adds defaults to its spec.
	sumAnnotation = "k3s-budget/checksum"
	// formatAnnotation holds the format of a policy.
	formatAnnotation, format = "k3s-budget/format", 1
)

// policyName is unique for an entry, and a valid name whatever the entry's is.
func policyName(entry string) string {
	readable := strings.Trim(strings.NewReplacer("/", ".", ".", "-").Replace(entry), ".-")
	return fmt.Sprintf("k3s-budget.%s-%s", readable[:min(len(readable), 200)], disk.Sum([]byte(entry))[:8])
}

// policyOf returns the policy that gives a workload's new pods these requests.
func policyOf(entry, version string, w *workload.Workload, values budget.Values) *policy {
	p := &policy{
		TypeMeta: metav1.TypeMeta{APIVersion: policyGroup + "/" + version, Kind: "MutatingAdmissionPolicy"},
		Spec: policySpec{
			FailurePolicy: "Ignore", ReinvocationPolicy: "Never",
			MatchConstraints: matchResources{
				NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: w.Namespace}},
				ObjectSelector:    w.Spec.Selector,
				ResourceRules:     []resourceRule{{Operations: []string{"CREATE"}, APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}}},
			},
			MatchConditions: []matchCondition{
				{Name: "controller", Expression: "object.metadata.?ownerReferences.orValue([]).exists(o, o.?controller.orValue(false) && " + controls(w) + ")"},
				{Name: "not-bypassed", Expression: "!(request.dryRun && " + quote(bypass) + " in object.metadata.?annotations.orValue({}))"},
			},
			Mutations: mutations(values),
		},
	}
	spec, _ := json.Marshal(p.Spec) // It is plain data.
	p.ObjectMeta = metaOf(entry)
	p.Annotations[sumAnnotation] = disk.Sum(spec)[:16]
	return p
}

func bindingOf(entry, version string) *binding {
	return &binding{
		TypeMeta:   metav1.TypeMeta{APIVersion: policyGroup + "/" + version, Kind: "MutatingAdmissionPolicyBinding"},
		ObjectMeta: metaOf(entry), Spec: bindingSpec{PolicyName: policyName(entry)},
	}
}

func metaOf(entry string) metav1.ObjectMeta {
	key, value, _ := strings.Cut(Selector, "=")
	return metav1.ObjectMeta{
		Name: policyName(entry), Labels: map[string]string{key: value},
		Annotations: map[string]string{"k3s-budget/entry": entry, formatAnnotation: strconv.Itoa(format)},
	}
}

// quote makes text a CEL string, whose escapes are Go's.
func quote(text string) string { return strconv.QuoteToASCII(text) }

// controls is a CEL condition on the owner reference o. Labels alone would catch a canary too.
func controls(w *workload.Workload) string {
	switch kind, known := kinds.Named(w.Kind); {
	case !known:
		return "o.kind.lowerAscii() == " + quote(strings.ToLower(w.Kind)) + " && o.name == " + quote(w.Name)
	case kind.ReplicaSets:
		return `o.kind == "ReplicaSet" && o.name == ` + quote(w.Name+"-") + ` + object.metadata.?labels[?"pod-template-hash"].orValue("")`
	case kind.Jobs:
		return `o.kind == "Job" && o.name.matches(` + quote("^"+regexp.QuoteMeta(w.Name)+workload.JobSuffix) + ")"
	}
	return "o.kind == " + quote(w.Kind) + " && o.name == " + quote(w.Name)
}

// mutations note the owner's requests on the pod, and then set each of ours.
func mutations(values budget.Values) []mutation {
	expressions := []string{fmt.Sprintf(`(has(object.metadata.annotations) ? [] : [JSONPatch{op: "add", path: "/metadata/annotations", value: {}}]) + `+
		`[JSONPatch{op: "add", path: "/metadata/annotations/" + jsonpatch.escapeKey(%s), value: %s + (object.spec.containers + object.spec.?initContainers.orValue([])).map(c, `+
		`" " + c.name + "=" + string(c.?resources.?requests[?"cpu"].orValue("none")) + "," + string(c.?resources.?requests[?"memory"].orValue("none"))).join("")}]`,
		quote(noteAnnotation), quote(noteFormat))}
	for _, field := range values.Fields() {
		var parts []string
		for _, list := range []string{"containers", "initContainers"} {
			parts = append(parts, setRequest(list, field, values[field]))
		}
		expressions = append(expressions, strings.Join(parts, " + "))
	}
	var all []mutation
	for _, expression := range expressions {
		all = append(all, mutation{PatchType: "JSONPatch", JSONPatch: jsonPatch{Expression: expression}})
	}
	return all
}

// setRequest is the CEL for one request in one list of containers. A request
// above the container's limit, or one that outgrows the pod's own resources,
// would make the pod invalid, and failurePolicy does not cover that.
func setRequest(list string, field budget.Field, value budget.Value) string {
	_, resource := field.Key.Resource()
	name, ours := quote(string(resource)), quote(value.String())
	limit, request := "c.?resources.?limits[?"+name+"]", "c.?resources.?requests[?"+name+"]"
	picked := fmt.Sprintf("c.name == %s && (!has(object.spec.resources) || %s.hasValue() && quantity(%s).isLessThan(quantity(string(%[2]s.value()))))", quote(field.Container), request, ours)
	path := `"/spec/` + list + `/" + string(i) + "/resources/requests`
	return fmt.Sprintf(`object.spec.?%[1]s.orValue([]).transformList(i, c, %[2]s && !c.?resources.?requests.hasValue(), JSONPatch{op: "add", path: %[3]s", value: {}}) + `+
		`object.spec.?%[1]s.orValue([]).transformList(i, c, %[2]s, JSONPatch{op: "add", path: %[3]s/%[4]s", `+
		`value: %[5]s.hasValue() && quantity(string(%[5]s.value())).isLessThan(quantity(%[6]s)) ? string(%[5]s.value()) : %[6]s})`,
		list, picked, path, resource, limit, ours)
}
