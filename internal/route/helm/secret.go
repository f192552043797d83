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
	"k8s.io/apimachinery/pkg/types"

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

func unpack[T any](secret *corev1.Secret, into *T) error {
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

// Abandon marks the latest revision as failed, as helm does when it is
// interrupted. A helm that is killed cannot, and no upgrade can follow until then.
func (r *Release) Abandon(ctx context.Context, api *kube.Client) error {
	ref := r.secret(r.Latest.Number)
	var release Tree
	if err := unpack(r.latest, &release); err != nil || release == nil {
		return fmt.Errorf("%s %w", ref, ErrUnreadable)
	}
	release.Set(Path{"info", "status"}, Failed)
	release.Set(Path{"info", "description"}, "k3s-budget: helm was killed during this upgrade")
	var packed bytes.Buffer
	zipped := gzip.NewWriter(&packed)
	if err := errors.Join(json.NewEncoder(zipped).Encode(release), zipped.Close()); err != nil {
		return err
	}
	var patch corev1.Secret
	patch.ResourceVersion, patch.Labels = r.latest.ResourceVersion, map[string]string{"status": string(Failed)}
	patch.Data = map[string][]byte{"release": base64.StdEncoding.AppendEncode(nil, packed.Bytes())}
	_, err := kube.Write[corev1.Secret]{Ref: ref, Body: patch}.Patch(ctx, api, types.MergePatchType)
	return err
}
