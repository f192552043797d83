package helm

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	corev1 "k8s.io/api/core/v1"

	"github.com/k3s-budget/k3s-budget/internal/kube"
)

// ErrUnreadable marks a release's Secret that is damaged, or of an unknown format.
var ErrUnreadable = errors.New("is not a release as helm 3 and 4 store it")

// maxRelease bounds what a Secret of 1 MiB may unpack to.
const maxRelease = 64 << 20

// stored is a release as helm keeps it, and as it prints a dry run.
type stored struct {
	Chart       storedChart
	Config      Tree
	Manifest    string
	Hooks       []struct{ Path string }
	ApplyMethod string `json:"apply_method"`
}

func (r *Release) decode(secret *corev1.Secret) error {
	var s stored
	err := unpack(secret, &s)
	if err == nil {
		r.Manifest, err = s.manifest(r.Namespace)
	}
	if err != nil || s.Chart.Metadata == nil {
		// The decoders' errors quote what they could not read.
		return fmt.Errorf("%s %w", secrets.Named(secret.Namespace, secret.Name), ErrUnreadable)
	}
	r.chart, r.serverSide, r.Values = s.Chart, s.ApplyMethod == "ssa", Values{Defaults: s.Chart.Values, User: s.Config}.Clone()
	r.Chart, _ = s.Chart.Metadata["name"].(string)
	r.Version, _ = s.Chart.Metadata["version"].(string)
	return nil
}

func unpack(secret *corev1.Secret, into *stored) error {
	unzipped, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, bytes.NewReader(secret.Data["release"])))
	if err != nil {
		return err
	}
	return decodeJSON(io.LimitReader(unzipped, maxRelease), into)
}

// decodeJSON keeps numbers as they are written, so that they go back unchanged.
func decodeJSON[T any](from io.Reader, into *T) error {
	decoder := json.NewDecoder(from)
	decoder.UseNumber()
	return decoder.Decode(into)
}

// Discard removes the latest revision, which is an upgrade of ours that failed
// or was killed. It had nothing to change in the live objects, so the release is then as it was.
func (r *Release) Discard(ctx context.Context, api *kube.Client) error {
	return api.Delete(ctx, r.secret(r.Latest.Number), r.latest)
}
