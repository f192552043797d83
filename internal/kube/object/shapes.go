package object

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k3s-budget/k3s-budget/internal/kube"
)

// goType returns the Go type of a kind that k3s's addons have, which says how
// its lists merge and which fields it has. It is nil for any other kind.
func goType(kind kube.Kind) metav1.Object {
	switch kind.Kind {
	case "Deployment":
		return new(appsv1.Deployment)
	case "ConfigMap":
		return new(corev1.ConfigMap)
	case "Service":
		return new(corev1.Service)
	case "ServiceAccount":
		return new(corev1.ServiceAccount)
	case "ClusterRole":
		return new(clusterRole)
	case "Role":
		return new(role)
	case "ClusterRoleBinding", "RoleBinding":
		return new(roleBinding)
	case "StorageClass":
		return new(storageClass)
	}
	return nil
}

// The types below have the fields of Kubernetes' own, which would bring two whole API groups into the agent.

type role struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Rules             []policyRule `json:"rules"`
}

type clusterRole struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Rules             []policyRule `json:"rules"`
	AggregationRule   *struct {
		ClusterRoleSelectors []metav1.LabelSelector `json:"clusterRoleSelectors"`
	} `json:"aggregationRule"`
}

type policyRule struct {
	Verbs           []string `json:"verbs"`
	APIGroups       []string `json:"apiGroups"`
	Resources       []string `json:"resources"`
	ResourceNames   []string `json:"resourceNames"`
	NonResourceURLs []string `json:"nonResourceURLs"`
}

type roleBinding struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Subjects          []struct {
		Kind      string `json:"kind"`
		APIGroup  string `json:"apiGroup"`
		Name      string `json:"name"`
		Namespace string `json:"namespace"`
	} `json:"subjects"`
	RoleRef struct {
		APIGroup string `json:"apiGroup"`
		Kind     string `json:"kind"`
		Name     string `json:"name"`
	} `json:"roleRef"`
}

type storageClass struct {
	metav1.TypeMeta      `json:",inline"`
	metav1.ObjectMeta    `json:"metadata"`
	Provisioner          string                        `json:"provisioner"`
	Parameters           map[string]string             `json:"parameters"`
	ReclaimPolicy        string                        `json:"reclaimPolicy"`
	MountOptions         []string                      `json:"mountOptions"`
	AllowVolumeExpansion bool                          `json:"allowVolumeExpansion"`
	VolumeBindingMode    string                        `json:"volumeBindingMode"`
	AllowedTopologies    []corev1.TopologySelectorTerm `json:"allowedTopologies"`
}
