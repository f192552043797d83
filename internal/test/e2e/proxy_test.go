package e2e

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/k3s-budget/k3s-budget/internal/test/testbed"
)

// inFrontOf returns a kubeconfig for the real API, as seen through a handler of the test's own.
func inFrontOf(t testing.TB, c *testbed.Cluster, wrap func(api http.Handler) http.Handler) string {
	t.Helper()
	api, err := url.Parse(c.Config.Host)
	must(t, err)
	proxy := httputil.NewSingleHostReverseProxy(api)
	proxy.Transport, err = rest.TransportFor(c.Config)
	must(t, err)
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	front := httptest.NewUnstartedServer(wrap(proxy))
	front.EnableHTTP2 = true
	front.StartTLS()
	t.Cleanup(front.Close)
	path := filepath.Join(t.TempDir(), "kubeconfig")
	must(t, clientcmd.WriteToFile(clientcmdapi.Config{
		CurrentContext: "c", Contexts: map[string]*clientcmdapi.Context{"c": {Cluster: "c"}},
		Clusters: map[string]*clientcmdapi.Cluster{"c": {Server: front.URL, InsecureSkipTLSVerify: true}},
	}, path))
	return path
}
