package testbed

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestMain(m *testing.M) {
	defer SharePlanes()()
	m.Run()
}

const litter = `
apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: shop}
spec: {clusterIP: 10.43.0.77, ports: [{port: 80}]}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: things.test.invalid}
spec:
  group: test.invalid
  scope: Namespaced
  names: {kind: Thing, plural: things}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
---
apiVersion: test.invalid/v1
kind: Thing
metadata: {generateName: held-, namespace: shop, finalizers: [test.invalid/never]}
`

const forbidDeletes = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: forbid}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [services]}]}
  validations: [{expression: "false"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: forbid}
spec: {policyName: forbid, validationActions: [Deny]}
`

func TestAPlaneIsReusedOnlyWhenNothingOfTheLastTestIsLeft(t *testing.T) {
	Full(t)
	t.Parallel()
	Tool(t, "kine")
	own := &pool{open: true}
	t.Cleanup(own.close)
	deleteService := func(c *Cluster) error {
		return c.Client.CoreV1().Services("shop").Delete(c.t.Context(), "web", metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}})
	}

	var first *controlPlane
	t.Run("a test leaves litter", func(t *testing.T) {
		c := own.lease(t, kine, nil)
		first = c.plane
		c.NewServer("node1", SampleStock(t))
		c.Apply(litter + "---" + forbidDeletes)
		Eventually(t, "the policy to take effect", func() bool { return deleteService(c) != nil })
	})
	t.Run("the next finds none of it", func(t *testing.T) {
		c := own.lease(t, kine, nil)
		if c.plane != first {
			t.Fatal("the plane was not reused")
		}
		const want = "namespace/default\nnamespace/kube-node-lease\nnamespace/kube-public\nnamespace/kube-system\nservice/kubernetes\n"
		if got := c.Kubectl("get", "-A", "-o", "name", "namespaces,services,nodes,pods,deployments,replicasets,addons,events,validatingadmissionpolicies"); got != want {
			t.Errorf("the cluster holds:\n%s", got)
		}
		c.Apply(litter)
		failOn(t, "delete a Service", deleteService(c))
		if things := c.Kubectl("get", "-A", "things", "-o", "jsonpath={.items[*].kind}"); things != "Thing" {
			t.Errorf("want one Thing, got %q", things)
		}
		c.Kubectl("label", "namespace", "default", "changed=yes")
	})
	if len(own.idle) > 0 || first.store.running() {
		t.Error("a plane was kept though a built-in object had changed")
	}
}
