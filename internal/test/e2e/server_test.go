package e2e

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k3s-budget/k3s-budget/internal/host/disk"
	"github.com/k3s-budget/k3s-budget/internal/test/testbed"
)

const (
	coredns   = "coredns"
	metrics   = "metrics-server"
	localPath = "local-path-provisioner"

	corednsCopy   = "coredns/coredns.budget.yaml"
	corednsMarker = "coredns/coredns.yaml.skip"
	metricsStock  = "metrics-server/metrics-server-deployment.yaml"
	metricsCopy   = "metrics-server/metrics-server-deployment.budget.yaml"

	// The CPU requests of coredns, metrics-server and local-path-provisioner.
	stockCPU    = "100m 100m 0"
	budgetedCPU = "50m 10m 10m"
)

// server is a k3s server with the product installed.
type server struct {
	t testing.TB
	*testbed.Cluster
	*testbed.Server
}

// newServer boots a cluster with one server and the sample stock.
func newServer(t *testing.T) *server {
	t.Helper()
	t.Parallel()
	return join(t, testbed.NewCluster(t), "node1", testbed.SampleStock(t))
}

func join(t testing.TB, c *testbed.Cluster, node string, stock testbed.Stock) *server {
	t.Helper()
	return &server{t, c, c.NewServer(node, stock)}
}

func (s *server) start(args ...string) *process {
	s.t.Helper()
	return start(s.t, append([]string{"--root", s.Root}, args...)...)
}

func (s *server) run(code int, args ...string) *process {
	s.t.Helper()
	return s.start(args...).exits(code)
}

func (s *server) agent(flags ...string) *process {
	s.t.Helper()
	p := s.start(append([]string{"agent"}, flags...)...)
	p.awaits("started")
	return p
}

// changed runs apply or revert, and returns what it tells Ansible.
func (s *server) changed(args ...string) bool {
	s.t.Helper()
	return decode[struct{ Changed bool }](s.run(0, append(args, "-o", "json")...)).Changed
}

// budget saves the budget file by rename, as editors do.
func (s *server) budget(text string) {
	s.t.Helper()
	path := filepath.Join(s.Root, "etc/k3s-budget/budget.yaml")
	must(s.t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(s.t, os.WriteFile(path+".new", []byte(text), 0o644))
	must(s.t, os.Rename(path+".new", path))
}

func cpuBudget(addon, cpu string) string {
	return fmt.Sprintf("addons: {%s: {requests: {cpu: %s}}}\n", addon, cpu)
}

func (s *server) path(file string) string { return filepath.Join(s.Manifests, file) }

func (s *server) statePath(file string) string {
	return filepath.Join(s.Root, "var/lib/k3s-budget", file)
}

// read returns a file of the manifests folder, or "" if there is none.
func (s *server) read(file string) string {
	s.t.Helper()
	f, err := disk.Read(s.path(file))
	must(s.t, err)
	return string(f.Data)
}

func (s *server) write(file, text string) {
	s.t.Helper()
	must(s.t, os.WriteFile(s.path(file), []byte(text), 0o600))
}

// listing describes a folder tree, with the files' times if asked.
func listing(t testing.TB, dir string, times bool) string {
	t.Helper()
	var out strings.Builder
	must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			fmt.Fprintln(&out, strings.TrimPrefix(path, dir))
			return err
		}
		file, err := disk.Read(path)
		fmt.Fprint(&out, strings.TrimPrefix(path, dir), " ", disk.Sum(file.Data)[:12])
		if times {
			fmt.Fprint(&out, " ", file.Modified.UnixNano())
		}
		fmt.Fprintln(&out)
		return err
	}))
	return out.String()
}

func (s *server) tree() string { return listing(s.t, s.Manifests, false) }

// writes changes with any write to the host or to the objects that we touch.
func (s *server) writes() string {
	return listing(s.t, s.Root, true) + s.Kubectl("-n", "kube-system", "get", "addons,configmaps", "-o",
		`jsonpath={range .items[*]}{.metadata.name} {.metadata.resourceVersion}{"\n"}{end}`)
}

// objects lists what the addons' manifests made, with UIDs.
func (s *server) objects() string {
	return s.Kubectl("get", "-A", "serviceaccounts,clusterroles,clusterrolebindings,rolebindings,configmaps,deployments,services,storageclasses",
		"-l", "objectset.rio.cattle.io/hash", "-o", `jsonpath={range .items[*]}{.kind} {.metadata.name} {.metadata.uid} {.spec.clusterIP}{.data.NodeHosts}{"\n"}{end}`)
}

func (s *server) system(args ...string) string {
	s.t.Helper()
	return s.Kubectl(append([]string{"-n", "kube-system"}, args...)...)
}

// deployment returns an addon's Deployment, or nil.
func (s *server) deployment(name string) *appsv1.Deployment {
	d, err := s.Client.AppsV1().Deployments("kube-system").Get(s.t.Context(), name, metav1.GetOptions{})
	if err != nil {
		return nil
	}
	return d
}

func (s *server) cpu(name string) string {
	d := s.deployment(name)
	if d == nil {
		return "gone"
	}
	return d.Spec.Template.Spec.Containers[0].Resources.Requests.Cpu().String()
}

func (s *server) image(name string) string {
	return s.deployment(name).Spec.Template.Spec.Containers[0].Image
}

func (s *server) cpus() string { return s.cpu(coredns) + " " + s.cpu(metrics) + " " + s.cpu(localPath) }

// revisions counts the rollouts of the three addons, the first included.
func (s *server) revisions() string {
	var all []string
	for _, name := range []string{coredns, metrics, localPath} {
		all = append(all, s.deployment(name).Annotations["deployment.kubernetes.io/revision"])
	}
	return strings.Join(all, " ")
}

func (s *server) until(what string, cond func() bool) {
	s.t.Helper()
	testbed.Eventually(s.t, what, cond)
}

func (s *server) awaitCPU(name, cpu string) {
	s.t.Helper()
	s.until(name+" to request "+cpu, func() bool { return s.cpu(name) == cpu })
}

// awaitVerified waits until verify finds no difference.
func (s *server) awaitVerified(args ...string) {
	s.t.Helper()
	var last *exec.Cmd
	defer func() {
		if s.t.Failed() && last != nil {
			s.t.Logf("the last verify said:\n%s", last.Stdout)
		}
	}()
	s.until("verify to pass", func() bool {
		last = exec.Command(binary(), append([]string{"--root", s.Root, "verify"}, args...)...)
		last.Stdout = &output{}
		last.Stderr = last.Stdout
		return last.Run() == nil
	})
}

func (s *server) setCPU(name, cpu string) {
	s.t.Helper()
	s.system("set", "resources", "deployment", name, "--requests=cpu="+cpu)
}

// guardDNS fails the test if coredns ever has no ready pod.
func (s *server) guardDNS() (stop func()) {
	s.t.Helper()
	ctx, cancel := context.WithCancel(s.t.Context())
	events, err := s.Client.AppsV1().Deployments("kube-system").Watch(ctx, fromCache("metadata.name=coredns"))
	must(s.t, err)
	var watching sync.WaitGroup
	watching.Go(func() {
		for event := range events.ResultChan() {
			failOnBrokenWatch(ctx, s.t, event)
			if d, ok := event.Object.(*appsv1.Deployment); ok && d.Status.ReadyReplicas == 0 {
				s.t.Errorf("coredns had no ready pod at generation %d", d.Generation)
			}
		}
	})
	stop = func() {
		cancel()
		watching.Wait()
	}
	s.t.Cleanup(stop)
	return stop
}

// forbid makes the API refuse writes of a resource for which a CEL expression is true.
func (s *server) forbid(group, resource, expression, message string) {
	s.t.Helper()
	s.Apply(fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: forbid}
spec:
  matchConstraints:
    resourceRules:
    - {apiGroups: [%q], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [%q]}
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps], resourceNames: [canary]}
  validations:
  - {expression: %q, message: %q}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: forbid}
spec: {policyName: forbid, validationActions: [Deny]}
`, group, resource, "object.metadata.name != 'canary' && !("+expression+")", message))
	s.until("the policy to take effect", func() bool {
		out, _ := s.TryKubectl("", "create", "configmap", "canary", "--dry-run=server")
		return strings.Contains(out, message)
	})
}

func (s *server) pods(namespace, labels string) []corev1.Pod {
	s.t.Helper()
	list, err := s.Client.CoreV1().Pods(namespace).List(s.t.Context(), metav1.ListOptions{LabelSelector: labels})
	must(s.t, err)
	return list.Items
}
