package helmchart

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// helmResource is the part of a HelmChart or a HelmChartConfig that bears on a budget.
// helm-controller's own types would bring the whole API of CRDs into the binary.
type helmResource struct {
	metav1.TypeMeta
	metav1.ObjectMeta `json:"metadata"`
	Spec              helmSpec `json:"spec,omitzero"`
}

type helmSpec struct {
	TargetNamespace string                        `json:"targetNamespace,omitempty"`
	Driver          string                        `json:"driver,omitempty"`
	FailurePolicy   failurePolicy                 `json:"failurePolicy,omitempty"`
	Set             map[string]intstr.IntOrString `json:"set,omitempty"`
	Values          json.RawMessage               `json:"values,omitempty"`
	ValuesContent   string                        `json:"valuesContent,omitempty"`
	ValuesSecrets   []valuesSecret                `json:"valuesSecrets,omitempty"`
}

type valuesSecret struct {
	Name          string   `json:"name"`
	Keys          []string `json:"keys"`
	IgnoreUpdates bool     `json:"ignoreUpdates"`
}

// failurePolicy is what helm-controller does about a failed release.
type failurePolicy string

// reinstall, the default, uninstalls it.
const reinstall failurePolicy = "reinstall"
