package prometheus

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/k3s-budget/k3s-budget/internal/fit"
	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/usage"
)

func TestEndedPodsAreKnownByHowTheirNamesWereMade(t *testing.T) {
	long := strings.Repeat("a", 52)
	var keys []usage.Key
	for name, kind := range map[string]string{
		"shop": "Deployment", "shop-api": "Deployment", "shop-db": "DaemonSet", "pg": "StatefulSet", "pg-1": "StatefulSet", "backup": "CronJob",
		strings.Repeat("c", 52): "CronJob", "shop-bcdfd": "Job",
		long: "Deployment", long + "-twin-a1": "Deployment", long + "-twin-a2": "Deployment",
	} {
		keys = append(keys, usage.Key{Namespace: "web", Kind: kind, Name: name})
	}
	names := NewNames(&fit.Cluster{}, keys)
	for pod, want := range map[string]string{
		"shop-6d8f9c7b54-x7k2p": "shop", "shop-api-6d8f9c7b5-x7k2p": "shop-api", "shop-db-x7k2p": "shop-db",
		"pg-1": "pg", "pg-1-0": "pg-1", "backup-29461320-x7k2p": "backup", long + "-6d8f9x7k2p": long,
		long + "-twin-x7k2p": "", "shop-migrate-x7k2p": "", "shop": "", "shop-x7k2p": "",
		"shop-https-x7k2p": "", "shop-bcdfd-x7k2p": "", "pg-2026": "", "pg-01": "", "backup-20260131-x7k2p": "",
		"backup-29461320-3-x7k2p": "backup", strings.Repeat("c", 52) + "-29301x7k2p": strings.Repeat("c", 52),
	} {
		if key, ok := names.workload("web", pod); ok != (want != "") || ok && key.Name != want {
			t.Errorf("%s went to %q, not %q", pod, key.Name, want)
		}
	}
	if _, ok := names.workload("other", "pg-1"); ok {
		t.Error("a pod went to another namespace's workload")
	}
}

func TestFailuresSayWhatToDoAndNeverQuoteThePassword(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch _, password, _ := r.BasicAuth(); {
		case password != "s3cret":
			w.WriteHeader(http.StatusUnauthorized)
		case strings.HasPrefix(r.URL.Path, "/busy/"):
			http.Error(w, `{"status": "error", "error": "too many samples"}`, http.StatusUnprocessableEntity)
		case strings.HasPrefix(r.URL.Path, "/hang-up/"):
			panic(http.ErrAbortHandler)
		default:
			fmt.Fprint(w, "<html>")
		}
	}))
	defer server.Close()
	host := server.Listener.Addr().String()
	for address, want := range map[string]string{
		"me:s3cret@" + host:                     "not an http or https URL",
		"http://me:s3cret%zz@" + host:           "not an http or https URL",
		"http://me:s3cret2@" + host:             "401",
		"http://me:s3cret@" + host + "/busy/":   "too many samples",
		"http://me:s3cret@" + host + "/hang-up": "is not answering",
		"http://me:s3cret@" + host + "/graph":   "not with the result of a query",
	} {
		s, err := Access{URL: address}.Open()
		if err == nil {
			_, err = s.Read(t.Context(), usage.NewSummary(time.Now(), usage.Span(time.Hour), nil), NewNames(&fit.Cluster{}, nil))
		}
		if text := fmt.Sprint(err); !strings.Contains(text, want) || strings.Contains(text, "s3cret") || hint.Of(err) == "" {
			t.Errorf("%s: %v", address, err)
		}
	}
}
