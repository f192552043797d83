package report

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/k3s-budget/k3s-budget/internal/hint"
)

func TestNoErrorWarningOrLogShowsCredentials(t *testing.T) {
	for _, arg := range []string{
		"-prometheus=http://me:hunter2@host", "https://hunter2@host/path", "me:hunter2@host:9090", "--x=me:hunter2@host",
		"http://me:a@b/hunter2@host", `http://me:a "hunter2" b@host`, "http://me:\x1bhunter2 @host", "http://host/?a=1&api_key=hunter2",
	} {
		var out, said bytes.Buffer
		p := NewPrinter(&out, &said, []string{"usage", arg})
		p.Format = JSON
		err := hint.With(fmt.Errorf("bad %q in %s", arg, arg), "check "+arg)
		p.Warn(err)
		p.Progress(arg, "waiting")
		p.Fail(err)
		slog.New(slog.NewJSONHandler(p.Err, nil)).Error(err.Error())
		if all := out.String() + said.String(); strings.Contains(all, "hunter2") || !strings.Contains(all, "host") || !json.Valid(out.Bytes()) {
			t.Errorf("%q:\n%s", arg, all)
		}
	}
}

func TestMaskHidesOnlyCredentials(t *testing.T) {
	for text, want := range map[string]string{
		`Get "https://me:pw@proxy/x": EOF`:           `Get "https://xxxxx@proxy/x": EOF`,
		`{"url":"http://host","by":"deploy@node1"}`:  `{"url":"http://host","by":"deploy@node1"}`,
		"http://host:9090 runs app:1@sha256:0a, too": "http://host:9090 runs app:1@sha256:0a, too",
	} {
		if got := newMask([]string{"shop/web"}).text(text); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
