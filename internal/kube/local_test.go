package kube

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
)

// fakeAPI answers with its name as the cluster's ID, and counts connections.
type fakeAPI struct {
	url         string
	cert, key   []byte
	connections atomic.Int32
}

func newFakeAPI(t *testing.T, name string) *fakeAPI {
	t.Helper()
	api := &fakeAPI{}
	var err error
	api.cert, api.key, err = cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	must(t, err)
	pair, err := tls.X509KeyPair(api.cert, api.key)
	must(t, err)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprintf(w, `{"metadata": {"uid": %q}}`, name)
	}))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequireAnyClientCert}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.Config.ConnState = func(net.Conn, http.ConnState) { api.connections.Add(1) }
	server.StartTLS()
	t.Cleanup(server.Close)
	api.url = server.URL
	return api
}

func (api *fakeAPI) addTo(config *clientcmdapi.Config, name string) {
	config.Clusters[name] = &clientcmdapi.Cluster{Server: api.url, CertificateAuthorityData: api.cert}
	config.AuthInfos[name] = &clientcmdapi.AuthInfo{ClientCertificateData: api.cert, ClientKeyData: api.key}
	config.Contexts[name], config.CurrentContext = &clientcmdapi.Context{Cluster: name, AuthInfo: name}, name
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestOnlyThisHostsClusterIsContacted(t *testing.T) {
	own, other := newFakeAPI(t, "own"), newFakeAPI(t, "other")
	ran := filepath.Join(t.TempDir(), "ran")
	plugin := &clientcmdapi.ExecConfig{APIVersion: "client.authentication.k8s.io/v1", Command: "touch", Args: []string{ran}, InteractiveMode: "Never"}
	for _, tt := range []struct {
		name     string
		edit     func(shared *clientcmdapi.Config, host Local)
		connects bool
	}{
		{"k3s.yaml as k3s wrote it", func(*clientcmdapi.Config, Local) {}, true},
		{"switched to another cluster", func(c *clientcmdapi.Config, _ Local) { other.addTo(c, "prod") }, true},
		{"renamed, and another took its name", func(c *clientcmdapi.Config, _ Local) { own.addTo(c, "pi"); other.addTo(c, "default") }, true},
		{"replaced by another cluster", func(c *clientcmdapi.Config, _ Local) { other.addTo(c, "default") }, false},
		{"with a plugin and a proxy", func(c *clientcmdapi.Config, _ Local) {
			c.Clusters["default"].ProxyURL = other.url
			c.AuthInfos["default"].Exec, c.AuthInfos["default"].AuthProvider = plugin, &clientcmdapi.AuthProviderConfig{Name: "oidc"}
		}, true},
		{"with a plugin alone", func(c *clientcmdapi.Config, _ Local) { c.AuthInfos["default"] = &clientcmdapi.AuthInfo{Exec: plugin} }, false},
		{"with no CA to check", func(c *clientcmdapi.Config, _ Local) {
			c.Clusters["default"] = &clientcmdapi.Cluster{Server: other.url, InsecureSkipTLSVerify: true}
		}, false},
		{"k3s's own entry, on a server with no CA file", func(_ *clientcmdapi.Config, host Local) { must(t, os.Remove(host.CA)) }, true},
		{"admin.kubeconfig wins, with its files under the root", func(c *clientcmdapi.Config, host Local) {
			other.addTo(c, "default")
			admin := clientcmdapi.NewConfig()
			own.addTo(admin, "local")
			admin.Clusters["local"] = &clientcmdapi.Cluster{Server: own.url, CertificateAuthority: "/ca.crt"}
			admin.AuthInfos["local"] = &clientcmdapi.AuthInfo{ClientCertificate: "/ca.crt", ClientKey: "/admin.key"}
			must(t, errors.Join(os.WriteFile(host.Root+"/admin.key", own.key, 0o600), clientcmd.WriteToFile(*admin, host.Admin)))
		}, true},
		{"admin.kubeconfig is being rewritten", func(_ *clientcmdapi.Config, host Local) { must(t, os.WriteFile(host.Admin, nil, 0o600)) }, false},
	} {
		t.Run(tt.name, func(t *testing.T) {
			root := t.TempDir()
			host := Local{Admin: root + "/admin.kubeconfig", Shared: root + "/k3s.yaml", CA: root + "/ca.crt", Root: root}
			must(t, os.WriteFile(host.CA, own.cert, 0o600))
			shared := clientcmdapi.NewConfig()
			own.addTo(shared, "default")
			tt.edit(shared, host)
			must(t, clientcmd.WriteToFile(*shared, host.Shared))

			client, err := ConnectTo(t.Context(), host)
			if tt.connects {
				must(t, err)
				// What helm is given must lead to the same cluster, read as any kubeconfig is.
				path, err := client.KubeconfigIn(t.TempDir())
				must(t, err)
				again, err := ConnectTo(t.Context(), File(path))
				must(t, err)
				text, err := os.ReadFile(path)
				must(t, err)
				if client.ID != "own" || again.ID != "own" || bytes.Contains(text, []byte(other.url)) || bytes.Contains(text, []byte("exec:")) {
					t.Errorf("reached %s and %s, or passed on more than this host's cluster", client.ID, again.ID)
				}
			} else if !errors.Is(err, ErrAway) {
				t.Errorf("got %v, want the cluster to count as away", err)
			}
			if _, err := os.Stat(ran); err == nil || other.connections.Load() > 0 {
				t.Errorf("the plugin ran (%t), or the other cluster was contacted", err == nil)
			}
		})
	}
}

func TestSharedKubeconfigCountsOnlyOnLoopback(t *testing.T) {
	for server, want := range map[string]bool{
		"https://127.0.0.1:6443": true, "https://[::1]:6443": true, "https://localhost:6443": true,
		"https://192.0.2.1:6443": false, "https://127.0.0.1.clone.invalid": false, "http://127.0.0.1:8001": false,
	} {
		root := t.TempDir()
		host := Local{Admin: root + "/absent", Shared: root + "/k3s.yaml", CA: root + "/ca.crt"}
		config := clientcmdapi.NewConfig()
		(&fakeAPI{url: server, cert: []byte("ca"), key: []byte("key")}).addTo(config, "default")
		must(t, errors.Join(os.WriteFile(host.CA, []byte("ca\n"), 0o600), clientcmd.WriteToFile(*config, host.Shared)))
		if _, err := host.read(); (err == nil) != want || err != nil && !strings.Contains(err.Error(), host.Shared) {
			t.Errorf("%s: got %v", server, err)
		}
	}
}
