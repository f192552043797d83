package testbed

import (
	"os/exec"
	"strings"

	"github.com/rancher/wrangler/v3/pkg/yaml"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes/scheme"
)

// Kubectl returns kubectl's standard output, and fails the test if it fails.
func (c *Cluster) Kubectl(args ...string) string {
	c.t.Helper()
	var stderr strings.Builder
	cmd := c.kubectlCommand(args)
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		c.t.Fatalf("kubectl %s: %v\n%s%s", strings.Join(args, " "), err, stdout, stderr.String())
	}
	return string(stdout)
}

// TryKubectl returns all that kubectl printed, and its error.
func (c *Cluster) TryKubectl(stdin string, args ...string) (string, error) {
	c.t.Helper()
	cmd := c.kubectlCommand(args)
	cmd.Stdin = strings.NewReader(stdin)
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func (c *Cluster) kubectlCommand(args []string) *exec.Cmd {
	c.t.Helper()
	own := []string{"--kubeconfig=" + c.Kubeconfig, "--cache-dir=" + c.kubectlCache}
	cmd := exec.Command(Tool(c.t, "kubectl"), append(own, args...)...)
	// HOME keeps the user's kuberc out. So short a run gains nothing from collecting garbage.
	cmd.Env = []string{"HOME=" + c.kubectlCache, "GOGC=off", "GOMAXPROCS=1"}
	cmd.SysProcAttr = dieWithParent()
	return cmd
}

// Apply creates each object, or merges it into the one that exists. It leaves
// no last-applied annotation, and so never removes a field that is left out.
func (c *Cluster) Apply(manifest string) {
	c.t.Helper()
	// A text that opens with a brace would be read as JSON.
	objects, err := yaml.ToObjects(strings.NewReader("# YAML\n" + manifest))
	failOn(c.t, "parse a manifest", err)
	for _, decoded := range objects {
		object, ok := decoded.(*unstructured.Unstructured)
		if !ok {
			c.t.Fatalf("cannot apply a %T", decoded)
		}
		failOn(c.t, "apply "+object.GetKind()+" "+object.GetName(), c.createOrMerge(object))
	}
}

func (c *Cluster) createOrMerge(object *unstructured.Unstructured) error {
	c.t.Helper()
	const fieldManager = "kubectl-client-side-apply"
	client := c.clientFor(object.GroupVersionKind(), object.GetNamespace())
	_, err := client.Create(c.t.Context(), object, metav1.CreateOptions{FieldManager: fieldManager, FieldValidation: metav1.FieldValidationStrict})
	if err == nil {
		return nil
	}
	// A Service that exists fails on its IP, before its name is looked at.
	if _, absent := client.Get(c.t.Context(), object.GetName(), metav1.GetOptions{}); apierrors.IsNotFound(absent) {
		return err
	}
	patch, err := object.MarshalJSON()
	if err != nil {
		return err
	}
	patchType := types.MergePatchType
	if scheme.Scheme.Recognizes(object.GroupVersionKind()) {
		patchType = types.StrategicMergePatchType
	}
	_, err = client.Patch(c.t.Context(), object.GetName(), patchType, patch, metav1.PatchOptions{FieldManager: fieldManager, FieldValidation: metav1.FieldValidationStrict})
	return err
}

// clientFor waits for the kind, since its CRD may have only just been created.
func (c *Cluster) clientFor(kind schema.GroupVersionKind, namespace string) dynamic.ResourceInterface {
	c.t.Helper()
	if namespace == "" {
		namespace = metav1.NamespaceDefault
	}
	var client dynamic.ResourceInterface
	Eventually(c.t, "the API to serve "+kind.String(), func() bool {
		list, err := c.Client.Discovery().ServerResourcesForGroupVersion(kind.GroupVersion().String())
		if err != nil {
			return false
		}
		for _, resource := range list.APIResources {
			if resource.Kind != kind.Kind || strings.Contains(resource.Name, "/") {
				continue
			}
			if !resource.Namespaced {
				namespace = metav1.NamespaceNone
			}
			client = c.Dynamic.Resource(kind.GroupVersion().WithResource(resource.Name)).Namespace(namespace)
			return true
		}
		return false
	})
	return client
}
