package nearest

import (
	"slices"
	"testing"
)

func TestOnlyPlausibleNamesAreOfferedClosestFirst(t *testing.T) {
	words := []string{"cpu", "memory", "coredns", "metrics-server"}
	for _, c := range []struct {
		name        string
		valid, want []string
	}{
		{"cup", words, []string{"cpu"}},
		{"mem", words, []string{"memory"}},
		{"Core-DNS", words, []string{"coredns"}},
		{"metrics", words, []string{"metrics-server"}},
		{"ram", words, nil},
		{"m", words, nil},
		{"", words, nil},
		{"cpu", nil, nil},
		{"kube-system/traefik", []string{"kube-system/coredns"}, nil},
		{"web", []string{"web-123", "web-1", "web-1", "web-2", "webs"}, []string{"webs", "web-1", "web-2"}},
	} {
		if got := Names(c.name, c.valid); !slices.Equal(got, c.want) {
			t.Errorf("Names(%q, %q) = %q, want %q", c.name, c.valid, got, c.want)
		}
	}
}
