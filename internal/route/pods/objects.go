package pods

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/record"
)

// errNoAPI marks a cluster that cannot take a policy.
var errNoAPI = hint.With(errors.New("via: pods needs MutatingAdmissionPolicies, which this cluster does not serve"),
	`upgrade to k3s 1.36; or, on 1.34 and 1.35, add this to /etc/rancher/k3s/config.yaml on every server and restart k3s:
kube-apiserver-arg+:
  - feature-gates=MutatingAdmissionPolicy=true
  - runtime-config=admissionregistration.k8s.io/v1beta1=true`)

// Version returns the newest version of the policy API that the cluster serves, or "".
func Version(ctx context.Context, api *kube.Client) (string, error) {
	catalog := kube.Catalog{API: api}
	for _, version := range []string{"v1", "v1beta1"} {
		if served, err := catalog.Serves(ctx, kube.Kind{APIVersion: policyGroup + "/" + version, Kind: "MutatingAdmissionPolicy"}); served || err != nil {
			return version, err
		}
	}
	return "", nil
}

// installed is an entry's policy and binding, as the cluster has them. Either may be nil.
type installed struct {
	api     *kube.Client
	refs    []kube.Ref
	policy  *policy
	binding *binding
}

func readInstalled(ctx context.Context, api *kube.Client, entry, version string) (in *installed, err error) {
	in = &installed{api: api}
	if version == "" {
		return in, nil
	}
	for _, kind := range []string{"MutatingAdmissionPolicy", "MutatingAdmissionPolicyBinding"} {
		in.refs = append(in.refs, kube.Kind{APIVersion: policyGroup + "/" + version, Kind: kind}.Named("", policyName(entry)))
	}
	if in.policy, err = kube.Get[policy](ctx, api, in.refs[0]); err != nil {
		return nil, err
	}
	if in.policy != nil {
		if theirs, _ := strconv.Atoi(in.policy.Annotations[formatAnnotation]); theirs > format {
			return nil, hint.With(fmt.Errorf("%s is %w", in.refs[0], record.ErrNewer), "upgrade k3s-budget on this machine")
		}
	}
	in.binding, err = kube.Get[binding](ctx, api, in.refs[1])
	return in, err
}

func (in *installed) exists() bool { return in.policy != nil || in.binding != nil }

// has reports whether the cluster has just this policy, with no edit to what matters in it.
func (in *installed) has(want *policy) bool {
	if in.policy == nil || in.binding == nil || in.binding.Spec.PolicyName != want.Name || in.binding.Spec.MatchResources != nil {
		return false
	}
	have := in.policy
	return have.Annotations[sumAnnotation] == want.Annotations[sumAnnotation] && equality.Semantic.DeepDerivative(want.Spec, have.Spec) && len(have.Spec.Mutations) == len(want.Spec.Mutations)
}

func put[T metav1.Object](ctx context.Context, api *kube.Client, ref kube.Ref, object T, version string, dryRun bool) (err error) {
	write := kube.Write[T]{Ref: ref, Body: object, DryRun: dryRun}
	if object.SetResourceVersion(version); version == "" {
		_, err = write.Create(ctx, api)
	} else {
		_, err = write.Replace(ctx, api)
	}
	return err
}

func (in *installed) write(ctx context.Context, p policy, b binding, dryRun bool) error {
	if err := put(ctx, in.api, in.refs[0], &p, ptr.Deref(in.policy, policy{}).ResourceVersion, dryRun); err != nil {
		return err
	}
	return put(ctx, in.api, in.refs[1], &b, ptr.Deref(in.binding, binding{}).ResourceVersion, dryRun)
}

func (in *installed) remove(purpose plan.Purpose, why string) *plan.Action {
	return &plan.Action{Purpose: purpose, Done: "removed " + in.refs[0].String() + why, Do: func(ctx context.Context) error {
		if in.binding != nil {
			if err := in.api.Delete(ctx, in.refs[1], in.binding.UID); err != nil {
				return err
			}
		}
		if in.policy == nil {
			return nil
		}
		return in.api.Delete(ctx, in.refs[0], in.policy.UID)
	}}
}
