package sampler

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/k3s-budget/k3s-budget/internal/kube"
)

func TestAKubeletThatHangsHoldsUpNoOther(t *testing.T) {
	heard := make(chan struct{})
	mux := http.NewServeMux()
	for path, body := range map[string]string{
		"/api/v1/namespaces/kube-system": `{}`,
		"/api/v1/nodes":                  `{"items": [{"metadata": {"name": "down"}}, {"metadata": {"name": "up"}}]}`,
		"/api/v1/nodes/up/proxy/stats/summary": `{"pods": [{"podRef": {"namespace": "web", "name": "p", "uid": "1"}, "containers": [
			{"name": "app", "cpu": {"time": "2026-01-05T10:00:00Z", "usageCoreNanoSeconds": 5}, "memory": {"workingSetBytes": 4096}}]}]}`,
		"/api/v1/namespaces/web/pods/p": `{"metadata": {"namespace": "web", "ownerReferences": [{"kind": "Job", "name": "backup-29461320", "controller": true}]},
			"spec": {"containers": [{"name": "app", "resources": {"limits": {"memory": "8Ki"}}}]},
			"status": {"containerStatuses": [{"name": "app", "restartCount": 3, "lastState": {"terminated": {"reason": "OOMKilled", "finishedAt": "2026-01-05T09:59:00Z"}}}]}}`,
	} {
		mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) })
	}
	mux.HandleFunc("/api/v1/nodes/down/", func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-heard:
		case <-r.Context().Done():
		}
		w.WriteHeader(http.StatusBadGateway)
	})
	api := connect(t, mux)
	var got []string
	err := new(Sampler).Sample(t.Context(), api, func(r Reading) {
		if got = append(got, fmt.Sprint(r.Node, r.Points, r.Kills, r.Err != nil)); r.Node == "up" {
			close(heard)
		}
	})
	if want := "[up[{{web CronJob backup app} memory 4096}] map[{web CronJob backup app}:{2026-01-05 09:59:00 +0000 UTC 8192 3}] false down[] map[] true]"; fmt.Sprint(got) != want || err != nil {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestANodeWhoseMemoryReadsZeroSaysWhy(t *testing.T) {
	api := connect(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"node": {"cpu": {"usageCoreNanoSeconds": 5}, "memory": {"workingSetBytes": 0}}}`)
	}))
	if _, err := (&node{name: "pi"}).read(t.Context(), api, nil); !strings.Contains(fmt.Sprint(err), "no memory cgroup") {
		t.Errorf("got %v", err)
	}
}

func connect(t *testing.T, handler http.Handler) *kube.Client {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	text := fmt.Appendf(nil, "{current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: %q}}]}", server.URL)
	if err := os.WriteFile(kubeconfig, append([]byte("# test\n"), text...), 0o600); err != nil {
		t.Fatal(err)
	}
	api, err := kube.Connect(t.Context(), kubeconfig)
	if err != nil {
		t.Fatal(err)
	}
	return api
}
