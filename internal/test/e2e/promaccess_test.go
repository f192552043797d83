package e2e

import (
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// readAGuardedPrometheus reads one that has cadvisorPast, through a gateway that wants a token and a tenant.
func readAGuardedPrometheus(s *server, prometheus string) {
	// The comma must not split the flag's value.
	const token, tenant = "Authorization: Bearer " + hush, "X-Scope-OrgID: a,b"
	t := s.t
	behind, err := url.Parse(prometheus)
	must(t, err)
	proxy := httputil.NewSingleHostReverseProxy(behind)
	gateway := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if given := r.Header.Get("Authorization"); given != "Bearer "+hush || r.Header.Get("X-Scope-OrgID") != "a,b" {
			http.Error(w, "refused "+given, http.StatusUnauthorized)
			return
		}
		if query := r.URL.Query().Get("query"); !strings.Contains(query, `instance="192.0.2.`) {
			t.Errorf("a query lacks the selector: %s", query)
		}
		proxy.ServeHTTP(w, r)
	}))
	defer gateway.Close()
	dir := t.TempDir()
	ca, headers := filepath.Join(dir, "ca.pem"), filepath.Join(dir, "headers")
	must(t, os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: gateway.Certificate().Raw}), 0o600))
	must(t, os.WriteFile(headers, []byte(token+"\n"+tenant+"\n"), 0o600))

	const ours, window = "--prometheus-selector=instance=192.0.2.1:10250", "--window=6h"
	trust, fromFile := "--prometheus-ca="+ca, "--prometheus-header=@"+headers
	run := func(code int, args ...string) *process {
		t.Helper()
		return s.run(code, slices.Concat(args, []string{"--prometheus", gateway.URL})...).neverSays(hush)
	}
	run(0, "usage", window, trust, ours, "--prometheus-header", token, "--prometheus-header", tenant).says("7.8m")
	for _, format := range []string{"json", "csv", "markdown", "html"} {
		run(0, "usage", window, trust, ours, fromFile, "-o", format).says("coredns")
	}
	run(0, "recommend", "--min-history=4h", trust, ours, fromFile).says("cpu: 50m # was 100m; p95 7.8m")
	run(0, "usage", window, trust, fromFile, "--prometheus-selector=instance=192.0.2.2:10250").says("has no series").neverSays("7.8m")

	run(1, "usage", window, ours, fromFile).says("is not trusted", "--prometheus-ca")
	// With no tenant, the gateway echoes the token.
	run(1, "usage", window, trust, ours, "--prometheus-header", token).says("401", "xxxxx")
	run(1, "recommend", trust, ours, "--prometheus-header", token, "-o", "json").says("401", "xxxxx")
}
