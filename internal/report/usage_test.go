package report

import (
	"strings"
	"testing"
	"time"

	"golang.org/x/net/html"

	"github.com/k3s-budget/k3s-budget/internal/fit"
	"github.com/k3s-budget/k3s-budget/internal/usage"
)

// showUsage prints 14 minutes of a container, with a gap in the middle.
func showUsage(t *testing.T, format Format, name string) string {
	t.Helper()
	start, key := time.Date(2026, 1, 5, 10, 0, 0, 0, time.UTC), usage.Key{Namespace: "web", Kind: "Deployment", Name: name, Container: "app"}
	hour := usage.NewHour(start)
	for minute, cpu := range []float64{0, 1, 2, 3, 4, -1, -1, -1, -1, 5, 6, 7, 0, 0} {
		hour.Put(start.Add(time.Duration(minute)*time.Minute), usage.Point{Key: key, Value: cpu})
	}
	s := usage.NewSummary(start.Add(13*time.Minute), usage.Span(14*time.Minute), func(usage.Key) bool { return true })
	s.Add(hour)
	return printed(t, format, s.Report(map[usage.Key]fit.Amount{key: {CPU: 100}}), nil)
}

func TestUsageShowsGapsAsGaps(t *testing.T) {
	for format, phrases := range map[Format][]string{
		Text:     {"Seen 10m (71%) of the 14m", "web/shop  100m     7.0m  7.0m  71%   ▁▂▃▄▅····▆▇█▁▁\n", "web/shop  none     -    -     0%\n"},
		Markdown: {"| web/shop | 100m | 7.0m | 7.0m | 71% | ▁▂▃▄▅····▆▇█▁▁ |"},
		JSON:     {`"p95": 7,`, `"p95": null,`, `"seenSeconds": 600`, `"hosts": []`},
		HTML:     {`V96.7h1V100ZM9 100V95.8`, `<path class="request" d="M0 16.7H14"/>`},
	} {
		got := showUsage(t, format, "shop")
		for _, phrase := range phrases {
			if !strings.Contains(got, phrase) {
				t.Errorf("no %q in:\n%s", phrase, got)
			}
		}
	}
}

func TestThePageFetchesNothingAndANameStaysText(t *testing.T) {
	const name = `"><script src=x></script>&amp;`
	page, err := html.Parse(strings.NewReader(showUsage(t, HTML, name)))
	if err != nil {
		t.Fatal(err)
	}
	shown := false
	for n := range page.Descendants() {
		shown = shown || n.Type == html.TextNode && strings.Contains(n.Data, name)
		for _, attr := range n.Attr {
			if attr.Key == "src" || attr.Key == "href" {
				t.Errorf("<%s> fetches %s", n.Data, attr.Val)
			}
		}
	}
	if !shown {
		t.Error("the name is not shown as it is")
	}
}
