package prometheus

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/k3s-budget/k3s-budget/internal/fit"
	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/usage"
)

const empty = `{"status": "success", "data": {"result": []}%s}`

func read(t *testing.T, access Access) (Gaps, error) {
	t.Helper()
	s, err := access.Open()
	if err != nil {
		return Gaps{}, err
	}
	return s.Read(t.Context(), usage.NewSummary(time.Now(), usage.Span(time.Hour), nil), NewNames(&fit.Cluster{}, nil))
}

func saved(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestHeadersReachOnlyTheirServerAndAreNeverQuoted(t *testing.T) {
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a redirect to another server was followed") }))
	defer other.Close()
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "); {
		case token != "s3cret" || r.Header.Get("X-Scope-OrgID") != "a,b":
			http.Error(w, "no org id\r\n\x1b[2Jfor "+token+strings.Repeat(" and so on", 500), http.StatusUnauthorized)
		case strings.HasPrefix(r.URL.Path, "/away/"):
			http.Redirect(w, r, other.URL, http.StatusFound)
		case strings.HasPrefix(r.URL.Path, "/moved/"):
			http.Redirect(w, r, "/", http.StatusFound)
		default:
			fmt.Fprintf(w, empty, "")
		}
	}))
	defer server.Close()
	ca := saved(t, "\ufeff"+string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	both := []string{"Authorization: Bearer s3cret", "X-Scope-OrgID:a,b"}
	windows := "# Ours\r\n\r\n" + strings.Join(both, " \r\n")
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	if err != nil {
		t.Fatal(err)
	}
	file := func(text string) []string { return []string{"@" + saved(t, text)} }
	for i, c := range []struct {
		path, ca string
		headers  []string
		want     string
	}{
		{"", ca, both, ""},
		{"", ca, file("\ufeff" + windows), ""},
		{"", ca, file(wide), ""},
		{"/moved", ca, both, ""},
		{"/away", ca, both, "redirects to " + other.URL},
		{"", ca, both[:1], "401 Unauthorized: no org id [2Jfor xxxxx and"},
		{"", "", both, "is not trusted"},
		{"", saved(t, "s3cret"), both, "holds no certificate"},
		{"", ca, []string{"Bearer s3cret"}, "NAME: VALUE"},
		{"", ca, []string{"A: s3cret\nB: c"}, "NAME: VALUE"},
		{"", ca, file("\ns3cret\n"), "line 2 of"},
		{"", ca, file("\n"), "holds no header"},
		{"", ca, []string{"@" + ca + ".gone"}, "no such file"},
	} {
		_, err := read(t, Access{URL: server.URL + c.path, CA: c.ca, Headers: c.headers})
		if (err == nil) != (c.want == "") {
			t.Errorf("%d: got %v, not %q", i, err, c.want)
		} else if text := fmt.Sprint(err); err != nil && (!strings.Contains(text, c.want) || strings.Contains(text, "s3cret") || len(text) > 400 || hint.Of(err) == "") {
			t.Errorf("%d: %q", i, text)
		}
	}
}

func TestASelectorIsMatchersAndNothingElse(t *testing.T) {
	for text, want := range map[string]string{
		`cluster=home`:                `cluster="home"`,
		` { a = "x,y" , b!~'c"|d', }`: `a="x,y",b!~"c\"|d"`,
		"a=~`x\\.y`,b!=\"\"":          `a=~"x\\.y",b!=""`,
		`a=~x|y`:                      `a=~"x|y"`,
		`a="b"} or up{c="d"`:          "", `a`: "", `a=`: "", `a=~`: "", `a=="b"`: "", `a="b`: "", `a=~"("`: "", `a="\."`: "", `a=b c=d`: "", `__name__=up`: "",
	} {
		got, err := parseSelector(text)
		if strings.Join(got, ",") != want || (err != nil) != (want == "") {
			t.Errorf("%s became %s, %v", text, got, err)
		}
	}
}

func TestOnePartialAnswerMakesTheHistoryPartial(t *testing.T) {
	for more, partial := range map[string]bool{
		`, "warnings": ["store 2 is down"]`: true, `, "isPartial": true`: true,
		`, "isPartial": false, "warnings": []`: false, `, "warnings": ["PromQL info: metric might not be a counter"]`: false,
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if strings.Contains(r.FormValue("query"), "irate") {
				fmt.Fprintf(w, empty, more)
			} else {
				fmt.Fprintf(w, empty, "")
			}
		}))
		if gaps, err := read(t, Access{URL: server.URL}); err != nil || (gaps.Partial != nil) != partial {
			t.Errorf("%s: %v, %v", more, gaps.Partial, err)
		}
		server.Close()
	}
}
