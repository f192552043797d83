package helmchart

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/kube/object"
	"github.com/k3s-budget/k3s-budget/internal/kube/owner"
)

var (
	configs = kube.Kind{APIVersion: kube.HelmCharts.APIVersion, Kind: "HelmChartConfig"}
	secrets = kube.Kind{APIVersion: "v1", Kind: "Secret"}
	jobs    = kube.Kind{APIVersion: "batch/v1", Kind: "Job"}
)

// chart is a HelmChart with all that helm-controller passes to helm for it.
type chart struct {
	helmResource
	// ours is the part of the spec that we own.
	ours helmSpec
	// values are everyone else's.
	values values
	policy failurePolicy
	// policyFrom is the object that decides the policy.
	policyFrom kube.Ref
}

func (c *chart) ref() kube.Ref { return kube.HelmCharts.Named(c.Namespace, c.Name) }

// target is the namespace of the release.
func (c *chart) target() string { return cmp.Or(c.Spec.TargetNamespace, c.Namespace) }

// readChart returns nil if the HelmChart is gone.
func readChart(ctx context.Context, api *kube.Client, o owner.Owner) (*chart, error) {
	live, err := kube.Get[helmResource](ctx, api, refOf(o))
	if live == nil {
		return nil, err
	}
	configRef := configs.Named(o.Namespace, o.Name)
	config, err := kube.Get[helmResource](ctx, api, configRef)
	if err != nil {
		return nil, err
	}
	c := &chart{helmResource: *live}
	c.policy, c.policyFrom = cmp.Or(c.Spec.FailurePolicy, reinstall), c.ref()
	own := helmSpec{ValuesContent: c.Spec.ValuesContent, Values: c.Spec.Values, ValuesSecrets: c.Spec.ValuesSecrets}
	if c.managed([]string{kube.Manager}, "valuesContent") {
		c.ours.ValuesContent, own.ValuesContent = own.ValuesContent, ""
	}
	if err := c.addValues(ctx, api, c.ref(), own); err != nil {
		return nil, err
	}
	if config != nil {
		if err := c.addValues(ctx, api, configRef, config.Spec); err != nil {
			return nil, err
		}
		if config.Spec.FailurePolicy != "" {
			c.policy, c.policyFrom = config.Spec.FailurePolicy, configRef
		}
	}
	c.ours.Set = map[string]intstr.IntOrString{}
	for key, value := range c.Spec.Set {
		if c.managed([]string{kube.Manager}, "set", key) {
			c.ours.Set[key] = value
		} else {
			c.values.addSet(c.ref().String(), key, value)
		}
	}
	return c, nil
}

// addValues adds one object's sources, in helm-controller's order.
func (c *chart) addValues(ctx context.Context, api *kube.Client, from kube.Ref, spec helmSpec) error {
	c.values.add(from.String(), []byte(spec.ValuesContent))
	if len(spec.Values) > 0 {
		c.values.add(from.String(), spec.Values)
	}
	for _, source := range spec.ValuesSecrets {
		if len(source.Keys) == 0 || source.Name == "chart-values-"+c.Name {
			continue
		}
		ref := secrets.Named(c.Namespace, source.Name)
		secret, err := kube.Get[corev1.Secret](ctx, api, ref)
		if err != nil {
			return err
		}
		for _, key := range source.Keys {
			if secret != nil && secret.Data[key] != nil {
				c.values.add(ref.String(), secret.Data[key])
			} else if !source.IgnoreUpdates {
				c.values.fault = hint.With(fmt.Errorf("%s takes values from the key %s of %s, which is missing", from, key, ref), "create it: until then no Helm Job can start")
			}
		}
	}
	return nil
}

// managed reports whether one of managers owns a field of the spec.
func (c *chart) managed(managers []string, names ...string) bool {
	path := fieldpath.MakePathOrDie("spec")
	for _, name := range names {
		path = append(path, fieldpath.PathElement{FieldName: &name})
	}
	return slices.ContainsFunc(object.Managers(&c.ObjectMeta, path), func(entry metav1.ManagedFieldsEntry) bool { return slices.Contains(managers, entry.Manager) })
}

// unsupported says why no budget can be written to this HelmChart.
func (c *chart) unsupported() error {
	if _, off := c.Annotations["helmcharts.helm.cattle.io/unmanaged"]; off {
		return fmt.Errorf("%s is marked as unmanaged, so helm-controller would not act on it", c.ref())
	}
	if c.Spec.Driver == "configmap" {
		return errors.New("its release is stored in ConfigMaps, which k3s-budget does not read")
	}
	return nil
}
