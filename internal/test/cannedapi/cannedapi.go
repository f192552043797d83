// Package cannedapi connects to a handler in the place of an API server, for
// tests of what is made of an answer.
package cannedapi

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/k3s-budget/k3s-budget/internal/kube"
)

// Answers serves each body at its path, and what a client needs to connect.
func Answers(bodies map[string]string) *http.ServeMux {
	mux := http.NewServeMux()
	mux.HandleFunc("/api/v1/namespaces/kube-system", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "{}") })
	for path, body := range bodies {
		mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) })
	}
	return mux
}

// Connect serves the handler until the test ends.
func Connect(t *testing.T, handler http.Handler) *kube.Client {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	text := fmt.Appendf(nil, "current-context: c\ncontexts: [{name: c, context: {cluster: c}}]\nclusters: [{name: c, cluster: {server: %q}}]", server.URL)
	if err := os.WriteFile(kubeconfig, text, 0o600); err != nil {
		t.Fatal(err)
	}
	api, err := kube.ConnectTo(t.Context(), kube.File(kubeconfig))
	if err != nil {
		t.Fatal(err)
	}
	return api
}
