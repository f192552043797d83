package budget

import (
	"fmt"
	"strings"
	"testing"
)

// linesPerEntry is the length of each entry of manyWorkloads.
const linesPerEntry = 13

// manyWorkloads returns a budget whose entries have a comment, long names and two containers.
func manyWorkloads(entries int) string {
	var text strings.Builder
	text.WriteString("workloads:\n")
	for i := range entries {
		fmt.Fprintf(&text, `  production-team/deployment/checkout-service-%d:
    # Lowered after a week of measuring; the chart asks for ten times as much.
    replicas: 2
    containers:
      application:
        requests:
          cpu: 50m # was 500m
          memory: 128Mi
        limits:
          memory: 256Mi
      metrics-sidecar:
        requests: {cpu: 5m, memory: 16Mi}
        limits: {cpu: none, memory: 64Mi}
`, i)
	}
	return text.String()
}

func TestBudgetHoldsAThousandEntriesAndNoMore(t *testing.T) {
	full := manyWorkloads(1000)
	b := mustRead(t, full+"addons: {coredns: {}}\n")
	if len(b.Entries) != 1000 {
		t.Fatalf("got %d entries", len(b.Entries))
	}
	for _, e := range b.Entries {
		if b.Entry(e.Name) != e {
			t.Fatalf("%s is not found by its name", e.Name)
		}
	}
	for path, text := range map[string]string{
		"workloads.production-team/deployment/checkout-service-1000": manyWorkloads(1001),
		"addons.coredns": full + "addons: {coredns: {replicas: 2}}\n",
		"reserved":       full + "reserved: {kube: {cpu: 100m}}\n",
	} {
		want := fmt.Sprintf("b.yaml:%d: %s: the budget is over the limit of 1000 entries", 2+1000*linesPerEntry, path)
		if _, err := read(text); err == nil || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestSchemaAndParserAgreeOnTheMostWorkloads(t *testing.T) {
	agree := agreement(t)
	if !agree(manyWorkloads(1000)) || agree(manyWorkloads(1001)) {
		t.Error("the limit is not 1000 workloads")
	}
}

func TestEntryIsFoundInABudgetThatWasNotRead(t *testing.T) {
	web := &Entry{Name: "default/web"}
	b := &Budget{Entries: []*Entry{{Name: CoreDNS}, web}}
	if b.Entry(web.Name) != web || b.Entry(Traefik) != nil || (&Budget{}).Entry(CoreDNS) != nil {
		t.Error("a look-up gave the wrong entry")
	}
}

func BenchmarkReadAndLookUpEveryEntry(b *testing.B) {
	for _, entries := range []int{30, 300, 1000} {
		b.Run(fmt.Sprint(entries, "-entries"), func(b *testing.B) {
			text := manyWorkloads(entries)
			for b.Loop() {
				whole, err := read(text)
				if err != nil {
					b.Fatal(err)
				}
				for _, e := range whole.Entries {
					whole.Entry(e.Name)
				}
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*entries), "µs/entry")
		})
	}
}

func BenchmarkRewriteEveryEntry(b *testing.B) {
	for _, entries := range []int{100, 1000} {
		b.Run(fmt.Sprint(entries, "-entries"), func(b *testing.B) {
			full, err := read(manyWorkloads(entries))
			var edits []Edit
			for _, e := range full.Entries {
				edits = append(edits, Edit{Entry: e.Name, Field: Field{Key: Replicas}, Value: Count(3)})
			}
			for err == nil && b.Loop() {
				_, err = full.Rewrite(edits)
			}
			if err != nil {
				b.Fatal(err)
			}
		})
	}
}
