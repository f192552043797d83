package helmchart

import (
	"context"
	"fmt"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
	"github.com/k3s-budget/k3s-budget/internal/route/helm"
)

// hashLabel ties a revision to the Job that made it, in newer versions of helm-controller.
const hashLabel = "helmcharts.helm.cattle.io/configHash"

// job is how far helm-controller has come with a HelmChart as it is now.
type job struct {
	ref kube.Ref
	// pod is what the next Job will run.
	pod *corev1.Pod
	// delivered says that the release has the HelmChart's spec.set. Until then, awaited says what is missing.
	delivered bool
	awaited   string
	// running says that the Job has yet to end, and busy that its helm is at work.
	running, busy bool
	failure       error
}

func readJob(ctx context.Context, api *kube.Client, c *chart) (*job, error) {
	j := &job{ref: jobs.Named(c.Namespace, "helm-install-"+c.Name), pod: usualPod()}
	j.awaited, j.pod.Namespace = "helm-controller to start "+j.ref.String(), c.Namespace
	last, err := kube.Get[batchv1.Job](ctx, api, j.ref)
	if last == nil {
		return j, err
	}
	j.pod.Spec = last.Spec.Template.Spec
	container := j.pod.Spec.Containers[0]
	if !passes(container.Args, c) {
		return j, nil
	}
	j.awaited = j.ref.String() + " to upgrade the release"
	_, release, err := helm.Latest(ctx, api, c.target(), c.Name)
	if err != nil {
		return nil, err
	}
	at := slices.IndexFunc(container.Env, func(v corev1.EnvVar) bool { return v.Name == "CONFIG_HASH" })
	made := at >= 0 && release[hashLabel] == container.Env[at].Value
	switch status := helm.Status(release["status"]); {
	case made && status == helm.Failed:
		// Under the policy retry, the Job succeeds whatever helm did.
		j.failure = fmt.Errorf("%s failed to upgrade the release", j.ref)
		if c.policy != reinstall {
			// Helm's own words may quote values.
			j.failure = fmt.Errorf("%w; helm history -n %s %s says why, at revision %s", j.failure, c.target(), c.Name, release["version"])
		}
	case ended(last, batchv1.JobComplete):
		j.delivered = at < 0 || made && status == helm.Deployed
	case ended(last, batchv1.JobFailed) || last.Status.Failed > 0:
		j.failure = fmt.Errorf("%s failed", j.ref)
	default:
		j.running, err = true, j.readPods(ctx, api, last)
	}
	return j, err
}

// readPods finds the failures that a Job's status hides: its container is restarted in place, 1000 times.
func (j *job) readPods(ctx context.Context, api *kube.Client, last *batchv1.Job) error {
	return api.EachPod(ctx, last.Namespace, metav1.FormatLabelSelector(last.Spec.Selector), func(pod *corev1.Pod) {
		if workload.Unschedulable(pod) != "" {
			j.awaited = "a node with room for " + j.ref.String()
		}
		for _, status := range pod.Status.ContainerStatuses {
			if end := status.State.Terminated; status.RestartCount > 0 || end != nil && end.ExitCode != 0 {
				j.failure = fmt.Errorf("helm failed in %s", j.ref)
			}
			j.busy = status.State.Running != nil && status.RestartCount == 0
		}
	})
}

func ended(j *batchv1.Job, how batchv1.JobConditionType) bool {
	return slices.ContainsFunc(j.Status.Conditions, func(c batchv1.JobCondition) bool { return c.Type == how && c.Status == corev1.ConditionTrue })
}

// passes reports whether a Job's arguments have our keys as the HelmChart has them, and no earlier ones.
func passes(args []string, c *chart) bool {
	for key, value := range c.ours.Set {
		if !slices.Contains(args, key+"="+value.String()) {
			return false
		}
	}
	flags := slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return arg != "--set" && arg != "--set-string" })
	return len(flags) == len(c.Spec.Set)
}

// usualPod stands in where no Job is left to go by. It asks what the newest helm-controller's do.
func usualPod() *corev1.Pod {
	requests := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse("10M")}
	return &corev1.Pod{Spec: corev1.PodSpec{
		PriorityClassName: "system-cluster-critical",
		Containers:        []corev1.Container{{Name: "helm", Resources: corev1.ResourceRequirements{Requests: requests}}},
	}}
}
