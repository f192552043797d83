package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k3s-budget/k3s-budget/internal/fit"
	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/test/testbed"
	"github.com/k3s-budget/k3s-budget/internal/usage"
	"github.com/k3s-budget/k3s-budget/internal/usage/history"
	"github.com/k3s-budget/k3s-budget/internal/usage/prometheus"
)

func TestOnlyThisClustersOwnPodsAreReadFromASharedPrometheus(t *testing.T) {
	testbed.Full(t)
	t.Parallel()
	type line struct {
		labels string
		mib    int
		// from and to are in minutes ago.
		from, to int
	}
	pod := func(name string, uid int, more string) string {
		return fmt.Sprintf(`namespace="web",pod=%q,container="app",id="/kubepods/pod%08d-0000-0000-0000-000000000000/c",%s`, name, uid, more)
	}
	const bare = `namespace="web",pod="db-0",container="app",`
	const odd = `a"} or up{b="%s\`
	cases := []struct {
		name, selector string
		lines          []line
		// says is part of the error or of the fault. With none, db peaks at 100Mi.
		says string
	}{
		{"two clusters", "", []line{{pod("db-0", 1, `cluster="a"`), 100, 60, 0}, {pod("db-1", 2, `cluster="b"`), 900, 60, 0}}, `both cluster="a" and cluster="b"`},
		{"one with no name", "", []line{{pod("db-0", 1, `job="k"`), 100, 60, 0}, {pod("db-1", 2, `cluster="b"`), 900, 60, 0}}, `both cluster="" and cluster="b"`},
		{"one picked", "cluster=a", []line{{pod("db-0", 1, `cluster="a"`), 100, 60, 0}, {pod("db-0", 2, `cluster="b"`), 900, 60, 0}}, ""},
		{"an odd name picked", "cluster=`" + odd + "`", []line{{pod("db-0", 1, fmt.Sprintf("cluster=%q", odd)), 100, 60, 0}, {pod("db-0", 2, `cluster="a"`), 900, 60, 0}}, ""},
		{"none picked", "cluster=c", []line{{pod("db-0", 1, `cluster="a"`), 100, 60, 0}}, "has no series"},
		{"any label", "", []line{{pod("db-0", 1, `site="a"`), 100, 60, 0}, {pod("db-0", 2, `site="b"`), 900, 60, 0}}, "two pods were web/db-0 at once, with site="},
		{"any label and no id", "", []line{{bare + `site="a"`, 100, 60, 0}, {bare + `site="b"`, 900, 60, 0}}, "two pods were"},
		{"a foreign node", "", []line{{pod("db-0", 1, `node="node1"`), 100, 60, 0}, {pod("db-1", 2, `node="far"`), 900, 60, 0}}, `node="far" is not a node`},
		{"a replaced node", "", []line{{pod("db-0", 1, `node="old"`), 100, 60, 30}, {pod("db-0", 2, `node="node1"`), 90, 30, 0}}, ""},
		{"replicas", "", []line{{pod("db-0", 1, `cluster="a",copy="0"`), 100, 60, 0}, {pod("db-0", 1, `cluster="a",copy="1"`), 99, 60, 0}}, ""},
		{"replicas and no id", "", []line{{bare + `prometheus_replica="0"`, 100, 60, 0}, {bare + `prometheus_replica="1"`, 99, 60, 0}}, ""},
		{"renamed", "", []line{{bare + `cluster="a"`, 100, 60, 30}, {bare + `cluster="b"`, 90, 31, 0}}, ""},
		{"renamed slowly", "", []line{{pod("db-0", 1, `cluster="a"`), 100, 60, 10}, {pod("db-0", 1, `cluster="b"`), 90, 50, 0}}, ""},
		{"another owner", "", []line{{pod("db-0", 1, `job="k"`), 100, 60, 0}, {pod("db-7", 2, `job="k"`), 900, 60, 30}}, ""},
		{"no memory series", "", nil, "none of memory"},
		{"docker", "", []line{{`namespace="web",pod="db-0"`, 100, 60, 0}}, "no container label"},
		{"no memory cgroup", "", []line{{pod("db-0", 1, `job="k"`), 0, 60, 0}}, "no memory cgroup"},
	}
	var past strings.Builder
	now := time.Now()
	write := func(metric, labels string, from, to int, value func(minute int) int) {
		for ago := from; ago >= to; ago-- {
			fmt.Fprintf(&past, "%s{%s} %d %d\n", metric, labels, value(from-ago), now.Unix()-60*int64(ago))
		}
	}
	for _, c := range cases {
		for _, l := range c.lines {
			labels := fmt.Sprintf("case=%q,%s", c.name, l.labels)
			write("container_cpu_usage_seconds_total", labels, l.from, l.to, func(minute int) int { return minute })
			write("container_memory_working_set_bytes", labels, l.from, l.to, func(int) int { return l.mib << 20 })
		}
	}
	for _, owned := range []string{`pod="db-0",owner_kind="StatefulSet"`, `pod="db-7",owner_kind="Cluster"`} {
		write("kube_pod_owner", `case="another owner",namespace="web",owner_name="db",`+owned, 60, 0, func(int) int { return 1 })
	}
	write("container_cpu_usage_seconds_total", bare+`case="no memory series"`, 60, 0, func(minute int) int { return minute })
	cluster := &fit.Cluster{Nodes: []corev1.Node{{ObjectMeta: metav1.ObjectMeta{Name: "node1"}}}}
	db := &workload.Workload{}
	db.Namespace, db.Kind, db.Name = "web", "StatefulSet", "db"

	eachStore(t, past.String(), func(t *testing.T, url string) {
		for _, c := range cases {
			server, err := prometheus.Access{URL: url, Selector: fmt.Sprintf("case=%q,%s", c.name, c.selector)}.Open()
			must(t, err)
			report, err := history.Source{Window: usage.Span(2 * time.Hour), Prometheus: server}.Read(t.Context(), plan.Env{}, cluster, []*workload.Workload{db})
			if err == nil {
				err = report.Fault
			}
			switch {
			case c.says != "" || err != nil:
				if c.says == "" || !strings.Contains(fmt.Sprint(err), c.says) {
					t.Errorf("%s: got %v, not %q", c.name, err, c.says)
				}
			case len(report.Containers) != 1:
				t.Errorf("%s: %d containers", c.name, len(report.Containers))
			case report.Containers[0].Use[usage.Memory].Peak != 100<<20:
				t.Errorf("%s: the peak is %v", c.name, report.Containers[0].Use[usage.Memory].Peak)
			}
		}
	})
}
