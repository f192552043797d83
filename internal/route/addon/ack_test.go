package addon

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestOnlyThisServersNewWarningAboutTheFileIsARejection(t *testing.T) {
	const refused = `Applying manifest at "/data/manifests/coredns.yaml" failed: denied`
	since := time.Unix(1000, 0)
	for name, c := range map[string]struct {
		host, message string
		after         time.Duration
		rejected      bool
	}{
		"refused by the API":     {"node1", refused, time.Second, true},
		"with no host":           {"", refused, time.Second, true},
		"unreadable":             {"node1", `Read manifest at "/data/manifests/coredns.yaml" failed: permission denied`, time.Second, true},
		"older":                  {"node1", refused, -time.Second, false},
		"another server's":       {"node2", refused, time.Hour, false},
		"the Addon's other file": {"node1", `Applying manifest at "/data/manifests/coredns.budget.yaml" failed: denied`, time.Second, false},
		"gone during a poll":     {"node1", `Read manifest at "/data/manifests/coredns.yaml" failed: open /data/manifests/coredns.yaml: no such file or directory`, time.Second, false},
	} {
		warning := corev1.Event{Message: c.message, Source: corev1.EventSource{Host: c.host}, LastTimestamp: metav1.NewTime(since.Add(c.after))}
		if got := rejection([]corev1.Event{warning}, "node1", "/root/data/manifests/coredns.yaml", since); (got != "") != c.rejected {
			t.Errorf("%s: got %q", name, got)
		}
	}
}
