package testbed

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/k3s-budget/k3s-budget/internal/test/testbed/standin"
)

const hostDataDir = "var/lib/rancher/k3s"

func (s *Server) standinConfig() standin.Config {
	t := s.cluster.t
	t.Helper()
	// Beside Root, not in it: k3s keeps its stock inside its binary.
	stock := filepath.Join(filepath.Dir(s.Root), filepath.Base(s.Root)+"-stock")
	failOn(t, "clear the old stock", os.RemoveAll(stock))
	failOn(t, "make the stock directory", os.Mkdir(stock, 0o700))
	for name, content := range s.stock.Files {
		failOn(t, "write stock", writeWithParents(filepath.Join(stock, name), content))
	}
	return standin.Config{
		DataDir:     filepath.Join(s.Root, hostDataDir),
		Kubeconfig:  s.cluster.stableKubeconfig,
		Node:        s.Node,
		Stock:       stock,
		Disable:     s.disabled,
		Poll:        s.Poll,
		CachePaused: s.cachePaused.Load,
		OnPass:      s.recordPass,
	}
}

func (s *Server) writeConfig() {
	s.cluster.t.Helper()
	config := fmt.Appendf(nil, "node-name: %q\n", s.Node)
	if len(s.disabled) > 0 {
		config = append(config, "disable:\n"...)
	}
	for _, name := range s.disabled {
		config = fmt.Appendf(config, "  - %q\n", name)
	}
	s.writeHostFile("etc/rancher/k3s/config.yaml", config)
}

func (s *Server) writeKubeconfig() {
	t := s.cluster.t
	t.Helper()
	config, err := clientcmd.LoadFromFile(s.cluster.Kubeconfig)
	failOn(t, "load the kubeconfig", err)
	failOn(t, "inline the certificates", clientcmdapi.FlattenConfig(config))
	content, err := clientcmd.Write(*config)
	failOn(t, "encode the kubeconfig", err)
	s.writeHostFile("etc/rancher/k3s/k3s.yaml", content)
	failOn(t, "write k3s's own credentials", standin.WriteCredentials(s.cluster.Kubeconfig, s.Root, hostDataDir))
}

// registerNode records on the Node what k3s does at each start.
func (s *Server) registerNode() {
	c := s.cluster
	c.t.Helper()
	args := []string{"server", "--node-name", s.Node}
	for _, name := range s.disabled {
		args = append(args, "--disable", name)
	}
	encoded, err := json.Marshal(args)
	failOn(c.t, "encode the server's arguments", err)
	nodes := c.Client.CoreV1().Nodes()
	patch := fmt.Appendf(nil, `{"metadata":{"labels":{"node-role.kubernetes.io/control-plane":"true"},"annotations":{"k3s.io/node-args":%q}}}`, encoded)
	_, err = nodes.Patch(c.t.Context(), s.Node, types.MergePatchType, patch, metav1.PatchOptions{})
	failOn(c.t, "register "+s.Node, err)

	c.mu.Lock()
	simulated := c.simulated[s.Node]
	c.mu.Unlock()
	if simulated {
		_, err = nodes.PatchStatus(c.t.Context(), s.Node, fmt.Appendf(nil, `{"status":{"nodeInfo":{"kubeletVersion":%q}}}`, s.stock.Version))
		failOn(c.t, "set the version of "+s.Node, err)
	}
}

func (s *Server) writeHostFile(name string, content []byte) {
	s.cluster.t.Helper()
	failOn(s.cluster.t, "write "+name, writeWithParents(filepath.Join(s.Root, name), content))
}

func writeWithParents(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return os.WriteFile(path, content, 0o600)
}
