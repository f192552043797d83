package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/k3s-budget/k3s-budget/internal/test/testbed"
)

func promtool(t testing.TB, stdin string, args ...string) {
	t.Helper()
	cmd := exec.Command(testbed.Tool(t, "promtool"), args...)
	cmd.Stdin = strings.NewReader(stdin)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("promtool %v: %v\n%s\n%s", args, err, out, stdin)
	}
}

// startPrometheus runs a real one, with a past in OpenMetrics text if that is given, and returns its URL.
func startPrometheus(t testing.TB, config, past string) string {
	t.Helper()
	dir := t.TempDir()
	data, configFile, pastFile := filepath.Join(dir, "data"), filepath.Join(dir, "config.yaml"), filepath.Join(dir, "past")
	must(t, os.WriteFile(configFile, []byte(config), 0o600))
	if past != "" {
		must(t, os.WriteFile(pastFile, []byte(past+"# EOF\n"), 0o600))
		promtool(t, "", "tsdb", "create-blocks-from", "openmetrics", pastFile, data)
	}
	return serve(t, "prometheus", "ready to receive", "--web.listen-address", "--config.file", configFile, "--storage.tsdb.path", data)
}

// serve runs a tool on a free port until the test ends, and returns its URL.
func serve(t testing.TB, tool, ready, listenFlag string, args ...string) string {
	t.Helper()
	free, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	must(t, free.Close())
	var log output
	cmd := exec.Command(testbed.Tool(t, tool), append(args, listenFlag, free.Addr().String())...)
	cmd.Stderr, cmd.SysProcAttr = &log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(t, cmd.Start())
	t.Cleanup(func() {
		_, _ = cmd.Process.Kill(), cmd.Wait() // It ends by the signal.
		if t.Failed() {
			t.Logf("%s said:\n%s", tool, ending(log.String()))
		}
	})
	testbed.Eventually(t, tool, func() bool { return strings.Contains(log.String(), ready) })
	return "http://" + free.Addr().String()
}

// startVictoriaMetrics is startPrometheus for VictoriaMetrics.
func startVictoriaMetrics(t testing.TB, past string) string {
	t.Helper()
	url := serve(t, "victoria-metrics", "starting http server", "-httpListenAddr", "-storageDataPath", t.TempDir())
	post := func(path, body string) string {
		response, err := http.Post(url+path, "text/plain", strings.NewReader(body))
		if err != nil {
			return ""
		}
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		must(t, err)
		return string(text)
	}
	testbed.Eventually(t, "VictoriaMetrics to listen", func() bool { return post("/health", "") == "OK" })
	post("/api/v1/import/prometheus", past)
	// It takes samples in after it has answered.
	testbed.Eventually(t, "every sample to be stored", func() bool {
		post("/internal/force_flush", "")
		return strings.Count(post(`/api/v1/export/csv?format=__value__&match[]={__name__!=""}`, ""), "\n") == strings.Count(past, "\n")
	})
	return url
}

// eachStore runs a test on Prometheus and on VictoriaMetrics, with the same past.
func eachStore(t *testing.T, past string, test func(t *testing.T, url string)) {
	t.Helper()
	t.Run("Prometheus", func(t *testing.T) { test(t, startPrometheus(t, "", past)) })
	t.Run("VictoriaMetrics", func(t *testing.T) { test(t, startVictoriaMetrics(t, past)) })
}

// scrape returns the metrics of an agent that was started with --listen.
func scrape(agent *process) string {
	agent.t.Helper()
	response, err := http.Get(regexp.MustCompile(`http://127\S+/metrics`).FindString(agent.text()))
	must(agent.t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	must(agent.t, err)
	return string(page)
}

// scrapeKubelet is a Prometheus config that reads a real kubelet's cAdvisor through the API server.
func scrapeKubelet(t testing.TB, node *testbed.Node) string {
	t.Helper()
	dir := t.TempDir()
	for name, data := range map[string][]byte{"ca": node.Config.CAData, "cert": node.Config.CertData, "key": node.Config.KeyData} {
		must(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	return fmt.Sprintf(`
scrape_configs:
- job_name: cadvisor
  scrape_interval: 15s
  scheme: https
  metrics_path: /api/v1/nodes/node1/proxy/metrics/cadvisor
  tls_config: {ca_file: %[1]s/ca, cert_file: %[1]s/cert, key_file: %[1]s/key}
  static_configs: [{targets: [%[2]q], labels: {node: node1}}]
`, dir, strings.TrimPrefix(node.Config.Host, "https://"))
}
