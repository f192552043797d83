package testbed

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
)

const (
	// The API server renews its own Lease, and keeps an APIService for each group that it serves.
	notSelfManaged = "!apiserver.kubernetes.io/identity,!kube-aggregator.kubernetes.io/automanaged"
)

type objectKey struct {
	resource        schema.GroupVersionResource
	namespace, name string
}

func (k objectKey) String() string {
	return k.resource.Resource + " " + strings.TrimPrefix(k.namespace+"/"+k.name, "/")
}

// inventory is every object of a cluster.
type inventory map[objectKey]metav1.ObjectMeta

// reset deletes every object that the plane did not have when it was new. It
// works through the API, so that watch caches, controllers and the allocator of
// Service IPs all follow, whatever the datastore.
func (p *controlPlane) reset() error {
	if p.api == nil || slices.ContainsFunc(append([]*child{p.store, p.api}, p.controllers...), func(c *child) bool { return !c.running() }) {
		return errors.New("a part of it has stopped")
	}
	ctx, cancel := context.WithTimeout(context.Background(), waitLimit)
	defer cancel()
	s := newSweeper(p.t, loadRESTConfig(p.t, p.path(stableKubeconfigFile)))
	hadPolicy := false
	// Controllers replace what is deleted until they see its owner go, so it takes a few rounds.
	for ; ; time.Sleep(waitStep) {
		now, err := s.list(ctx)
		if err != nil {
			return err
		}
		added, err := p.pristine.additions(now)
		if err != nil {
			return err
		}
		if len(added) == 0 {
			break
		}
		for _, key := range added {
			hadPolicy = hadPolicy || key.resource.Group == admissionv1.GroupName
			// A refusal may come from a policy that is on its way out.
			if err := s.remove(ctx, key, now[key]); err != nil && ctx.Err() != nil {
				return fmt.Errorf("delete %s: %w", key, err)
			}
		}
	}
	if hadPolicy {
		return s.awaitAdmission(ctx)
	}
	return nil
}

// additions returns what to delete from now, in order, or why that would not bring back the pristine state.
func (pristine inventory) additions(now inventory) ([]objectKey, error) {
	for key, was := range pristine {
		if now[key].ResourceVersion != was.ResourceVersion {
			return nil, fmt.Errorf("%s was changed or deleted", key)
		}
	}
	var added []objectKey
	for key := range now {
		if _, known := pristine[key]; known {
			continue
		}
		if key.resource.Resource == "limitranges" || key.resource.Resource == "resourcequotas" {
			return nil, fmt.Errorf("admission may remember %s for 30 s", key)
		}
		added = append(added, key)
	}
	slices.SortFunc(added, func(a, b objectKey) int {
		return cmp.Or(cmp.Compare(deletionRank(a, now[a]), deletionRank(b, now[b])), cmp.Compare(a.String(), b.String()))
	})
	return added, nil
}

// deletionRank puts first what could refuse or undo a deletion, and last what holds other objects.
func deletionRank(key objectKey, object metav1.ObjectMeta) int {
	switch resource := key.resource.Resource; {
	case key.resource.Group == admissionv1.GroupName:
		return 0
	case resource == "namespaces", resource == "customresourcedefinitions", resource == "ipaddresses", resource == "nodes":
		return 4
	case resource == "pods", resource == "events":
		return 3
	case len(object.OwnerReferences) > 0:
		return 2
	}
	return 1
}

type sweeper struct {
	client  kubernetes.Interface
	objects metadata.Interface
}

func newSweeper(t testing.TB, config *rest.Config) sweeper {
	t.Helper()
	client, err := kubernetes.NewForConfig(config)
	failOn(t, "make a client", err)
	objects, err := metadata.NewForConfig(config)
	failOn(t, "make a metadata client", err)
	return sweeper{client, objects}
}

func (s sweeper) list(ctx context.Context) (inventory, error) {
	served, err := s.client.Discovery().ServerPreferredResources()
	// A group that nothing serves has no objects, but its APIService is listed.
	if err != nil && !discovery.IsGroupDiscoveryFailedError(err) {
		return nil, err
	}
	resources, err := discovery.GroupVersionResources(discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "delete"}}, served))
	if err != nil {
		return nil, err
	}
	all := inventory{}
	for resource := range resources {
		if resource.Group == "events.k8s.io" {
			continue // another view of the core group's events
		}
		list, err := s.objects.Resource(resource).List(ctx, metav1.ListOptions{LabelSelector: notSelfManaged})
		if apierrors.IsNotFound(err) {
			continue // its CRD has just gone
		} else if err != nil {
			return nil, fmt.Errorf("list %s: %w", resource.Resource, err)
		}
		for _, item := range list.Items {
			all[objectKey{resource, item.Namespace, item.Name}] = item.ObjectMeta
		}
	}
	return all, nil
}

// remove waits for no kubelet and no finalizer, since whoever played them has gone.
func (s sweeper) remove(ctx context.Context, key objectKey, object metav1.ObjectMeta) error {
	client := s.objects.Resource(key.resource).Namespace(key.namespace)
	// A CRD's finalizer is the API server's own, and clears the datastore of its kind.
	if len(object.Finalizers) > 0 && key.resource.Resource != "customresourcedefinitions" {
		if _, err := client.Patch(ctx, key.name, types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{}); err != nil {
			return err
		}
	}
	if key.resource.Resource == "namespaces" && object.DeletionTimestamp != nil {
		// The namespace controller would first wait 5 s.
		_, err := s.client.CoreV1().Namespaces().Finalize(ctx, &corev1.Namespace{
			ObjectMeta: object, Status: corev1.NamespaceStatus{Phase: corev1.NamespaceTerminating},
		}, metav1.UpdateOptions{})
		return err
	}
	return client.Delete(ctx, key.name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), PropagationPolicy: new(metav1.DeletePropagationBackground)})
}

// awaitAdmission returns once deleted policies have lost their force. The API
// server reloads all of them together, once a second, so a new one shows when.
func (s sweeper) awaitAdmission(ctx context.Context) error {
	probe := metav1.ObjectMeta{Name: "reset-" + strings.ToLower(rand.Text())}
	policies, bindings := s.client.AdmissionregistrationV1().ValidatingAdmissionPolicies(), s.client.AdmissionregistrationV1().ValidatingAdmissionPolicyBindings()
	_, policyErr := policies.Create(ctx, &admissionv1.ValidatingAdmissionPolicy{ObjectMeta: probe, Spec: admissionv1.ValidatingAdmissionPolicySpec{
		MatchConstraints: &admissionv1.MatchResources{ResourceRules: []admissionv1.NamedRuleWithOperations{{
			ResourceNames: []string{probe.Name},
			RuleWithOperations: admissionv1.RuleWithOperations{
				Operations: []admissionv1.OperationType{admissionv1.Create},
				Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"configmaps"}},
			},
		}}},
		Validations: []admissionv1.Validation{{Expression: "false"}},
	}}, metav1.CreateOptions{})
	_, bindingErr := bindings.Create(ctx, &admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: probe, Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
		PolicyName: probe.Name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
	}}, metav1.CreateOptions{})
	if err := errors.Join(policyErr, bindingErr); err != nil {
		return err
	}
	err := wait.PollUntilContextCancel(ctx, waitStep, true, func(ctx context.Context) (bool, error) {
		_, err := s.client.CoreV1().ConfigMaps(metav1.NamespaceDefault).Create(ctx, &corev1.ConfigMap{ObjectMeta: probe}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err != nil && strings.Contains(err.Error(), "ValidatingAdmissionPolicy '"+probe.Name), nil
	})
	return errors.Join(err, bindings.Delete(ctx, probe.Name, metav1.DeleteOptions{}), policies.Delete(ctx, probe.Name, metav1.DeleteOptions{}))
}
