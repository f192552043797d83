package prometheus

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/k3s-budget/k3s-budget/internal/hint"
)

const (
	// queryTimeout is Prometheus's own default.
	queryTimeout = 2 * time.Minute
	maxAnswer    = 256 << 20
)

// Server is a Prometheus, or anything else that answers its range queries.
type Server struct{ url *url.URL }

// At takes the URL as typed. It may hold a password, so no error quotes it.
func At(address string) (*Server, error) {
	u, err := url.Parse(strings.TrimSpace(address))
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, hint.With(errors.New("--prometheus is not an http or https URL"), "write it like http://127.0.0.1:9090")
	}
	return &Server{u}, nil
}

func (s *Server) String() string { return "Prometheus at " + s.url.Host }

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

// query evaluates an expression at each minute from first to last.
func (s *Server) query(ctx context.Context, expression string, first, last time.Time) ([]series, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	u, params := s.url.JoinPath("api/v1/query_range"), s.url.Query()
	params.Set("query", expression)
	params.Set("start", strconv.FormatInt(first.Unix(), 10))
	params.Set("end", strconv.FormatInt(last.Unix(), 10))
	params.Set("step", "60")
	u.RawQuery = params.Encode()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil)
	var response *http.Response
	if err == nil {
		response, err = http.DefaultClient.Do(request)
	}
	if quoting := (*url.Error)(nil); errors.As(err, &quoting) {
		err = quoting.Err
	}
	if err != nil {
		return nil, hint.With(fmt.Errorf("%s is not answering: %w", s, err), "check --prometheus; one inside the cluster is at its Service's ClusterIP")
	}
	defer response.Body.Close()
	var answer struct {
		Status, Error string
		Data          struct{ Result []series }
	}
	err = json.NewDecoder(io.LimitReader(response.Body, maxAnswer)).Decode(&answer)
	switch code := response.StatusCode; {
	case code == http.StatusUnauthorized || code == http.StatusForbidden:
		return nil, hint.With(fmt.Errorf("%s answered %s", s, response.Status), "for basic authentication, write the URL as http://USER:PASSWORD@HOST")
	case answer.Status == "error":
		return nil, hint.With(fmt.Errorf("%s refused the query: %.300s", s, answer.Error), "check its log and its query limits")
	case code != http.StatusOK || err != nil || answer.Status != "success":
		return nil, hint.With(fmt.Errorf("%s answered %s, but not with the result of a query", s, response.Status), "give the URL that comes before /api/v1")
	}
	return answer.Data.Result, nil
}
