package prometheus

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/k3s-budget/k3s-budget/internal/hint"
)

const (
	// queryTimeout is Prometheus's own default.
	queryTimeout = 2 * time.Minute
	maxAnswer    = 256 << 20
)

type series struct {
	Metric map[string]string
	// Values holds Unix times with their values.
	Values [][2]json.Number
}

// each visits the points.
func (s series) each(visit func(at time.Time, value float64)) {
	for _, pair := range s.Values {
		at, badTime := pair[0].Float64()
		value, badValue := pair[1].Float64()
		if badTime == nil && badValue == nil {
			visit(time.Unix(int64(at), 0), value)
		}
	}
}

type answer struct {
	Status, Error string
	Warnings      []string
	// IsPartial is VictoriaMetrics' way to warn.
	IsPartial bool
	Data      struct{ Result []series }
}

// lack says why the answer may be partial, or is "".
func (a *answer) lack() string {
	for _, warning := range a.Warnings {
		// Some versions put remarks on a query's style here.
		if !strings.HasPrefix(warning, "PromQL info:") {
			return cmp.Or(warning, "a warning with no text")
		}
	}
	if a.IsPartial {
		return "some of its storage did not answer"
	}
	return ""
}

// query evaluates an expression at each step from first to last.
func (s *Server) query(ctx context.Context, expression string, first, last time.Time, step time.Duration) (*answer, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	u, params := s.url.JoinPath("api/v1/query_range"), s.url.Query()
	params.Set("query", expression)
	params.Set("start", strconv.FormatInt(first.Unix(), 10))
	params.Set("end", strconv.FormatInt(last.Unix(), 10))
	params.Set("step", strconv.Itoa(int(step.Seconds())))
	// VictoriaMetrics would move the steps to suit its cache. Others ignore this.
	params.Set("nocache", "1")
	u.RawQuery = params.Encode()
	response, err := s.get(ctx, u)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var a answer
	body, err := io.ReadAll(io.LimitReader(response.Body, maxAnswer))
	if err == nil {
		err = json.Unmarshal(body, &a)
	}
	code := response.StatusCode
	answered := strings.TrimSpace(fmt.Sprintf("%s answered %d %s", s, code, http.StatusText(code)))
	switch {
	case code == http.StatusUnauthorized || code == http.StatusForbidden:
		return nil, hint.With(errors.New(strings.TrimSuffix(answered+": "+s.quote(string(body)), ": ")),
			"pass a token or tenant with --prometheus-header; for basic authentication, write the URL as http://USER:PASSWORD@HOST")
	case a.Status == "error":
		return nil, hint.With(fmt.Errorf("%s refused the query: %s", s, s.quote(a.Error)), "check its log and its query limits")
	case code != http.StatusOK || err != nil || a.Status != "success":
		return nil, hint.With(fmt.Errorf("%s, but not with the result of a query", answered), "give the URL that comes before /api/v1")
	}
	return &a, nil
}

func (s *Server) get(ctx context.Context, u *url.URL) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil)
	var response *http.Response
	if err == nil {
		request.Header, request.Host = s.header.Clone(), s.header.Get("Host")
		response, err = s.client.Do(request)
	}
	if quoting := (*url.Error)(nil); errors.As(err, &quoting) {
		err = quoting.Err
	}
	switch untrusted := (*tls.CertificateVerificationError)(nil); {
	case err == nil:
		return response, nil
	case hint.Of(err) != "":
		return nil, fmt.Errorf("%s %w", s, err)
	case errors.As(err, &untrusted):
		return nil, hint.With(fmt.Errorf("%s is not trusted: %w", s, untrusted.Err), "pass its CA's certificate with --prometheus-ca, and use a name that its own certificate has")
	}
	return nil, hint.With(fmt.Errorf("%s is not answering: %w", s, err), "check --prometheus; one inside the cluster is at its Service's ClusterIP")
}

// quote makes a server's text fit for a message: one short line, with no secret and no control character.
func (s *Server) quote(text string) string {
	const longest = 300
	for _, secret := range s.secrets() {
		text = strings.ReplaceAll(text, secret, "xxxxx")
	}
	var line []rune
	for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }) {
		if line = append(line, []rune(" "+word)...); len(line) > longest {
			return string(line[1:longest]) + "…"
		}
	}
	return strings.TrimSpace(string(line))
}
