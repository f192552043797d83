package helmtier

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/k3s-io/helm-controller/pkg/controllers/chart"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// work does what the image klipper-helm does with a pod's arguments,
// environment and mounted values. An error is an exit code other than 0.
func (r *runner) work(ctx context.Context, pod *corev1.Pod) error {
	env := map[string]string{}
	for _, variable := range pod.Spec.Containers[0].Env {
		env[variable.Name] = variable.Value
	}
	name, args := env["NAME"], pod.Spec.Containers[0].Args
	helm := func(args ...string) error { return r.run(ctx, env["TARGET_NAMESPACE"], args) }
	revision, status, err := r.latest(ctx, env["TARGET_NAMESPACE"], name)
	switch {
	case err != nil:
		return err
	case strconv.Itoa(revision) != env["EXPECTED_RELEASE_REVISION"]:
		// The controller sees that nothing was done, and makes a new Job.
		return nil
	case args[0] == "delete":
		return helm("uninstall", name, "--ignore-not-found")
	}
	source, err := r.source(env["CHART"])
	if err != nil {
		return err
	}
	values, err := r.mount(ctx, pod)
	if err != nil {
		return err
	}
	args = slices.Concat(args[1:], []string{name, source, "--labels", chart.KeyConfigHash + "=" + env["CONFIG_HASH"]}, values)
	if filepath.Base(r.helm) != "helm3" {
		args = append(args, "--force-conflicts="+env["FORCE_CONFLICTS"])
		if env["SERVER_SIDE"] != "auto" {
			args = append(args, "--server-side="+env["SERVER_SIDE"])
		}
	}
	install, upgrade := append([]string{"install"}, args...), append([]string{"upgrade"}, args...)
	switch policy := env["FAILURE_POLICY"]; {
	case revision == 0:
		return helm(install...)
	case status == "deployed":
		return helm(upgrade...)
	case policy == "retry":
		// The controller judges a retry by the release that it leaves.
		_ = helm(upgrade...)
		return nil
	case policy == "reinstall":
		if err := helm("uninstall", name); err != nil {
			return err
		}
		return helm(install...)
	}
	return fmt.Errorf("the release is %s, and the failure policy leaves it to the operator", status)
}

func (r *runner) run(ctx context.Context, namespace string, args []string) error {
	cmd := exec.CommandContext(ctx, r.helm, args...)
	cmd.Args[0] = "helm" // It names its field manager after this.
	cmd.Env = []string{"HOME=" + r.dir, "KUBECONFIG=" + r.cluster.Kubeconfig, "HELM_NAMESPACE=" + namespace, "GOGC=300", "GOMAXPROCS=1"}
	out, err := cmd.CombinedOutput()
	r.note("$ helm %s\n%s", strings.Join(args, " "), out)
	return err
}

func (r *runner) latest(ctx context.Context, namespace, name string) (revision int, status string, err error) {
	list, err := r.cluster.Client.CoreV1().Secrets(namespace).List(ctx, metav1.ListOptions{LabelSelector: "owner=helm,name=" + name})
	if err != nil {
		return 0, "", err
	}
	for _, secret := range list.Items {
		if n, _ := strconv.Atoi(secret.Labels["version"]); n > revision {
			revision, status = n, secret.Labels["status"]
		}
	}
	return revision, status, nil
}

var archiveSuffix = regexp.MustCompile(`-\d.*\.tgz$`)

// source stands in for the download of a chart.
func (r *runner) source(reference string) (string, error) {
	if filepath.IsAbs(reference) {
		return reference, nil
	}
	name := archiveSuffix.ReplaceAllString(path.Base(reference), "")
	if !strings.HasSuffix(name, "-crd") {
		return filepath.Join(r.charts, name), nil
	}
	// k3s's traefik.yaml also installs a chart of CRDs, which no test needs.
	dir, err := os.MkdirTemp(r.dir, name)
	if err != nil {
		return "", err
	}
	return dir, os.WriteFile(filepath.Join(dir, "Chart.yaml"), []byte("{apiVersion: v2, version: 0.1.0, name: "+name+"}"), 0o600)
}

// mount writes out the pod's volume of values, and returns the flags that pass its files in name order.
func (r *runner) mount(ctx context.Context, pod *corev1.Pod) ([]string, error) {
	dir, err := os.MkdirTemp(r.dir, "config")
	if err != nil {
		return nil, err
	}
	var flags []string
	volume := pod.Spec.Volumes[slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == "values" })]
	for _, source := range volume.Projected.Sources {
		secret, err := r.cluster.Client.CoreV1().Secrets(pod.Namespace).Get(ctx, source.Secret.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) && ptr.Deref(source.Secret.Optional, false) {
			continue
		} else if err != nil {
			return nil, err
		}
		for _, item := range source.Secret.Items {
			file := filepath.Join(dir, item.Path)
			if err := os.WriteFile(file, secret.Data[item.Key], 0o600); err != nil {
				return nil, err
			}
			if strings.HasSuffix(file, ".yaml") {
				flags = append(flags, "--values="+file)
			}
		}
	}
	slices.Sort(flags)
	return flags, nil
}
