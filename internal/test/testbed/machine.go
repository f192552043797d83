package testbed

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Machine is a Node whose pid 1 is systemd, with a journal and a throwaway /etc,
// /usr and /var/lib, so that packages can be installed on it. It starts with no k3s.
type Machine struct {
	*Node
	simulatedNode *corev1.Node // nil with a real kubelet
}

// NewMachine boots a machine, which ends with the test or its process.
func NewMachine(t testing.TB) *Machine {
	t.Helper()
	m := bootMachine(t)
	m.awaitKubelet()
	return m
}

// NewLightMachine is NewMachine with a simulated kubelet, as from AddNode.
func NewLightMachine(t testing.TB) *Machine {
	t.Helper()
	m := bootMachine(t, "PODS=simulated")
	m.AddNode(sandboxNode, "4", "8Gi")
	var err error
	m.simulatedNode, err = m.Client.CoreV1().Nodes().Get(t.Context(), sandboxNode, metav1.GetOptions{})
	failOn(t, "read the node", err)
	return m
}

func bootMachine(t testing.TB, env ...string) *Machine {
	t.Helper()
	requireSandbox(t)
	if _, err := os.Stat("/lib/systemd/systemd"); err != nil {
		Missing(t, "systemd's programs")
	}
	return &Machine{Node: bootNode(t, append(env, "INIT=systemd")...)}
}

// Try runs a shell script on the machine, and returns all that it printed.
func (m *Machine) Try(script string) (string, error) {
	out, err := m.Exec("bash", "-ec", "exec 2>&1; unset KUBECONFIG; "+script)
	return strings.TrimSpace(out), err
}

// Run is Try for a script that must succeed.
func (m *Machine) Run(script string) string {
	m.tb.Helper()
	out, err := m.Try(script)
	if err != nil {
		m.tb.Fatalf("%v\n%s", err, out)
	}
	return out
}

// Share copies a file to the machine, and returns its path there.
func (m *Machine) Share(path string) string {
	m.tb.Helper()
	content, err := os.ReadFile(path)
	failOn(m.tb, "read a file to share", err)
	shared := filepath.Join(m.state, "shared", filepath.Base(path))
	failOn(m.tb, "share a file", writeWithParents(shared, content))
	return shared
}

// BuildK3s builds the stand-in as a program, at path.
func BuildK3s(path string) error {
	out, err := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", path, "github.com/k3s-budget/k3s-budget/internal/test/testbed/standin/k3s").CombinedOutput()
	if err != nil {
		return fmt.Errorf("build the stand-in: %w\n%s", err, out)
	}
	return nil
}

// The command line is laid out as k3s's installer lays it out.
const k3sUnit = `[Install]
WantedBy=multi-user.target

[Service]
Type=notify
ExecStartPre=/usr/bin/install -D -m 600 %[1]s/kubeconfig /etc/rancher/k3s/k3s.yaml
ExecStart=/usr/local/bin/k3s \
    server \
	'--kubeconfig=%[1]s/kubeconfig' \
	'--stock=%[1]s/stock' \
	'--poll=500ms' \
	'--data-dir=%[2]s' \

`

// InstallK3s makes program, from BuildK3s, the machine's k3s.service, and
// returns once the addons have rolled out.
func (m *Machine) InstallK3s(program string, stock Stock, dataDir string) {
	m.tb.Helper()
	m.writeStock(stock)
	failOn(m.tb, "write k3s's unit", writeWithParents(filepath.Join(m.state, "k3s.service"), fmt.Appendf(nil, k3sUnit, m.state, dataDir)))
	m.Run(`install -D ` + m.Share(program) + ` /usr/local/bin/k3s
		install -m 644 "$STATE/k3s.service" /etc/systemd/system/
		systemctl daemon-reload
		systemctl enable --now k3s`)
	Eventually(m.tb, "the addons to roll out", func() bool {
		list, err := m.Client.AppsV1().Deployments(metav1.NamespaceSystem).List(m.tb.Context(), metav1.ListOptions{})
		return err == nil && len(list.Items) == 3 && m.addonsRolledOut()
	})
}

// UpgradeK3s restarts k3s.service with another stock.
func (m *Machine) UpgradeK3s(stock Stock) {
	m.tb.Helper()
	m.writeStock(stock)
	m.Run("systemctl restart k3s")
}

func (m *Machine) writeStock(stock Stock) {
	m.tb.Helper()
	dir := filepath.Join(m.state, "stock")
	failOn(m.tb, "clear the old stock", os.RemoveAll(dir))
	for name, content := range stock.Files {
		failOn(m.tb, "write stock", writeWithParents(filepath.Join(dir, name), content))
	}
}

// KillK3s stops k3s and its API, which is how k3s-uninstall.sh begins.
func (m *Machine) KillK3s() {
	m.tb.Helper()
	m.Run(`systemctl stop k3s
		systemctl kill --kill-whom=main --signal=KILL controller-manager scheduler apiserver etcd
		systemctl stop controller-manager scheduler apiserver etcd`)
}

// UninstallK3s follows KillK3s, and removes what k3s-uninstall.sh does. Like that
// script, it gives up if any other k3s*.service is left in /etc/systemd/system.
func (m *Machine) UninstallK3s(dataDir string) {
	m.tb.Helper()
	m.Run(`systemctl disable k3s
		rm /etc/systemd/system/k3s.service
		systemctl daemon-reload
		if compgen -G '/etc/systemd/system/k3s*.service'; then exit 1; fi
		rm -r /run/etcd /etc/rancher/k3s /usr/local/bin/k3s ` + dataDir)
}

// StartNewCluster follows UninstallK3s with a cluster that knows nothing of
// the old one. It needs a light machine.
func (m *Machine) StartNewCluster() {
	m.tb.Helper()
	m.Run("systemctl start etcd apiserver controller-manager scheduler")
	m.await("the new cluster", func(ctx context.Context) error {
		_, err := m.Client.CoreV1().ServiceAccounts(metav1.NamespaceSystem).Get(ctx, "default", metav1.GetOptions{})
		return err
	})
	m.installAddonType()
	m.simulatedNode.ResourceVersion = ""
	_, err := m.Client.CoreV1().Nodes().Create(m.tb.Context(), m.simulatedNode, metav1.CreateOptions{})
	failOn(m.tb, "add the node again", err)
}
