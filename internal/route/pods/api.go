package pods

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// policy is the part of a MutatingAdmissionPolicy that we set, which is the same in
// v1 and v1beta1. Kubernetes' own types would bring two whole API versions into the agent.
type policy struct {
	metav1.TypeMeta
	metav1.ObjectMeta `json:"metadata"`
	Spec              policySpec `json:"spec"`
}

type policySpec struct {
	MatchConstraints   matchResources   `json:"matchConstraints"`
	Mutations          []mutation       `json:"mutations"`
	FailurePolicy      string           `json:"failurePolicy"`
	MatchConditions    []matchCondition `json:"matchConditions"`
	ReinvocationPolicy string           `json:"reinvocationPolicy"`
}

type matchResources struct {
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector,omitempty"`
	ObjectSelector    *metav1.LabelSelector `json:"objectSelector,omitempty"`
	ResourceRules     []resourceRule        `json:"resourceRules"`
}

type resourceRule struct {
	Operations  []string `json:"operations"`
	APIGroups   []string `json:"apiGroups"`
	APIVersions []string `json:"apiVersions"`
	Resources   []string `json:"resources"`
}

type matchCondition struct {
	Name       string `json:"name"`
	Expression string `json:"expression"`
}

type mutation struct {
	PatchType string    `json:"patchType"`
	JSONPatch jsonPatch `json:"jsonPatch"`
}

type jsonPatch struct {
	Expression string `json:"expression"`
}

// binding is the same for a MutatingAdmissionPolicyBinding.
type binding struct {
	metav1.TypeMeta
	metav1.ObjectMeta `json:"metadata"`
	Spec              bindingSpec `json:"spec"`
}

type bindingSpec struct {
	PolicyName string `json:"policyName"`
	// MatchResources is there only if someone else has narrowed the binding.
	MatchResources *matchResources `json:"matchResources,omitempty"`
}
