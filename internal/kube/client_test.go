package kube

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"

	"k8s.io/client-go/rest"
)

func TestOnlyAnAPIServerThatIsNotReadyCountsAsAway(t *testing.T) {
	for _, c := range []struct {
		answer, readyz int
		want           error
	}{
		{http.StatusInternalServerError, http.StatusOK, ErrFailed},
		{http.StatusServiceUnavailable, http.StatusOK, ErrFailed},
		{http.StatusGone, http.StatusOK, ErrFailed},
		{http.StatusTooManyRequests, http.StatusOK, ErrFailed},
		{http.StatusInternalServerError, http.StatusForbidden, ErrFailed},
		{http.StatusServiceUnavailable, http.StatusInternalServerError, ErrAway},
		{http.StatusUnauthorized, http.StatusUnauthorized, ErrAway},
		{http.StatusForbidden, http.StatusInternalServerError, nil},
		{http.StatusConflict, http.StatusOK, nil},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/readyz" {
				w.WriteHeader(c.readyz)
			} else {
				w.WriteHeader(c.answer)
			}
		}))
		client, err := newClient(&rest.Config{Host: server.URL})
		if err != nil {
			t.Fatal(err)
		}
		_, err = client.MetadataOf(t.Context(), Pods.Named("shop", "web"))
		server.Close()
		if err == nil || Unanswered(err) != (c.want != nil) || c.want != nil && !errors.Is(err, c.want) {
			t.Errorf("%d with /readyz at %d: got %v, want %v", c.answer, c.readyz, err, c.want)
		}
		if _, err = client.MetadataOf(t.Context(), Pods.Named("shop", "web")); !errors.Is(err, ErrAway) {
			t.Errorf("with nothing listening: got %v", err)
		}
	}
}
