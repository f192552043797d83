package history

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/k3s-budget/k3s-budget/internal/usage"
)

func TestCPUWithNoMemoryIsBlamedOnTheCgroup(t *testing.T) {
	row := func(key usage.Key, cpu, memory time.Duration) usage.Row {
		return usage.Row{Key: key, Use: usage.Use{{Seen: usage.Span(cpu)}, {Seen: usage.Span(memory)}}}
	}
	pi, db := usage.HostKey("pi", usage.Host), usage.Key{Namespace: "web", Kind: "StatefulSet", Name: "db"}
	sound := row(usage.HostKey("n", usage.Host), time.Hour, time.Hour)
	for _, c := range []struct {
		rows []usage.Row
		want string
	}{
		{[]usage.Row{sound, row(pi, time.Hour, 0)}, "on pi,"},
		{[]usage.Row{row(pi, time.Minute, 0)}, "on pi,"},
		{[]usage.Row{sound, row(db, time.Hour, 0)}, "the node of web/db"},
		{[]usage.Row{sound, row(db, time.Minute, 0)}, "<nil>"},
		{[]usage.Row{row(db, 0, 0)}, "<nil>"},
	} {
		if got := fmt.Sprint(noMemory(&usage.Report{Containers: c.rows})); !strings.Contains(got, c.want) {
			t.Errorf("got %q, not %q", got, c.want)
		}
	}
}
