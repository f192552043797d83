package agent

import (
	"log/slog"
	"testing"
	"time"

	"github.com/k3s-budget/k3s-budget/internal/test/cannedapi"
	"github.com/k3s-budget/k3s-budget/internal/usage"
	"github.com/k3s-budget/k3s-budget/internal/usage/metrics"
)

func TestAnOOMKillIsStoredThoughItsContainerHasNoSample(t *testing.T) {
	api := cannedapi.Connect(t, cannedapi.Answers(map[string]string{
		"/api/v1/nodes":                       `{"items": [{"metadata": {"name": "n"}}]}`,
		"/api/v1/nodes/n/proxy/stats/summary": `{"pods": [{"podRef": {"namespace": "web", "name": "db-0", "uid": "1"}}]}`,
		"/api/v1/namespaces/web/pods/db-0": `{"metadata": {"namespace": "web", "ownerReferences": [{"kind": "StatefulSet", "name": "db", "controller": true}]},
			"spec": {"containers": [{"name": "app", "resources": {"limits": {"memory": "400Mi"}}}]},
			"status": {"containerStatuses": [{"name": "app", "restartCount": 14, "lastState": {"terminated": {"reason": "OOMKilled", "finishedAt": "2026-01-05T09:59:00Z"}}}]}}`,
	}))
	store, log := usage.Store(t.TempDir()), slog.New(slog.NewTextHandler(t.Output(), nil))
	m := &meter{api: api, exporter: &metrics.Exporter{}, writer: usage.Writer{Store: store}, kubelets: journal{log: log}, store: journal{log: log}}
	m.sample(t.Context())
	m.flush()

	stored := usage.NewSummary(time.Now(), usage.Span(usage.Day), func(usage.Key) bool { return true })
	if warning, err := store.Read(stored); warning != nil || err != nil {
		t.Fatal(warning, err)
	}
	want := usage.Kill{At: time.Date(2026, 1, 5, 9, 59, 0, 0, time.UTC), Limit: 400 << 20, Restarts: 14}
	if stored.Kills[usage.Key{Namespace: "web", Kind: "StatefulSet", Name: "db", Container: "app"}] != want {
		t.Errorf("the stored kills are %v", stored.Kills)
	}
}
