// Package helm reads a Helm release from its Secret, and drives the operator's
// own helm with the chart that is stored there. So no repository is needed, and
// the chart's version cannot change.
//
// A release's values may be secret. No error or result of this package quotes one.
package helm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k3s-budget/k3s-budget/internal/kube"
)

// ErrNoRelease marks a release that has no Secret in the cluster.
var ErrNoRelease = errors.New("the cluster has no Secret of the release")

var secrets = kube.Kind{APIVersion: "v1", Kind: "Secret"}

// ourLabel holds the number of a revision that we made. Helm copies labels to
// later revisions, where the number then no longer matches.
const ourLabel = "k3s-budget/revision"

// Status is Helm's word for the state of a revision.
type Status string

// The states that are not passing ones.
const (
	Deployed Status = "deployed"
	Failed   Status = "failed"
)

// Revision is one line of a release's history.
type Revision struct {
	Number int
	Status Status
	// Ours says that Upgrade made it.
	Ours bool
	// Began is by the clock of the machine that made it.
	Began time.Time
}

// Busy reports whether a helm is at work on the revision, or died at it.
func (r Revision) Busy() bool { return r.Status != Deployed && r.Status != Failed }

// Release is the deployed revision of a release or, if there is none, the
// latest. It is shared between its readers, who must not change it.
type Release struct {
	Namespace, Name string
	// Chart and Version name the chart.
	Chart, Version string
	Values         Values
	Manifest       *Manifest
	// Latest is the newest revision, which may be a later one than the rest describes.
	Latest Revision

	chart        storedChart
	serverSide   bool
	kubeconfigIn func(dir string) (string, error)
	// state differs once any of the release's Secrets has changed.
	state  string
	latest types.UID

	mutex   sync.Mutex
	renders map[string]rendering
	drift   *[]Drift
}

func (r *Release) String() string { return "Helm release " + r.Namespace + "/" + r.Name }

func (r *Release) secret(revision int) kube.Ref {
	return secrets.Named(r.Namespace, fmt.Sprintf("sh.helm.release.v1.%s.v%d", r.Name, revision))
}

// Cache keeps each release, and with it the dry runs made of it, until it
// changes. The zero Cache is empty, and it is safe for concurrent use.
type Cache struct {
	mutex    sync.Mutex
	releases map[[2]string]*Release
}

// Read returns a release as it is now. It runs no helm.
func (c *Cache) Read(ctx context.Context, api *kube.Client, namespace, name string) (*Release, error) {
	history, state, err := list(ctx, api, namespace, name)
	if err != nil {
		return nil, err
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	key := [2]string{namespace, name}
	if r := c.releases[key]; r != nil && r.state == state {
		return r, nil
	}
	at := max(0, slices.IndexFunc(history, func(s corev1.Secret) bool { return revisionOf(&s.ObjectMeta).Status == Deployed }))
	r := &Release{Namespace: namespace, Name: name, Latest: revisionOf(&history[0].ObjectMeta),
		kubeconfigIn: api.KubeconfigIn, state: state, latest: history[0].UID, renders: map[string]rendering{}}
	if err := r.decode(&history[at]); err != nil {
		return nil, err
	}
	if c.releases == nil {
		c.releases = map[[2]string]*Release{}
	}
	c.releases[key] = r
	return r, nil
}

// revisionsOf selects the Secrets of a release's revisions that still matter.
func revisionsOf(name string) kube.Selector {
	return kube.Selector{Labels: "owner=helm,status notin (superseded,uninstalled),name=" + name}
}

// list returns those revisions, newest first.
func list(ctx context.Context, api *kube.Client, namespace, name string) (history []corev1.Secret, state string, err error) {
	if history, err = kube.List[corev1.Secret](ctx, api, secrets.In(namespace), revisionsOf(name)); err != nil {
		return nil, "", err
	}
	if len(history) == 0 {
		return nil, "", fmt.Errorf("%w %s/%s", ErrNoRelease, namespace, name)
	}
	slices.SortFunc(history, func(a, b corev1.Secret) int {
		return revisionOf(&b.ObjectMeta).Number - revisionOf(&a.ObjectMeta).Number
	})
	var versions []string
	for _, secret := range history {
		versions = append(versions, secret.Name, secret.ResourceVersion)
	}
	return history, strings.Join(versions, " "), nil
}

func revisionOf(secret *metav1.ObjectMeta) Revision {
	labels := secret.Labels
	r := Revision{Status: Status(labels["status"]), Ours: labels[ourLabel] == labels["version"], Began: secret.CreationTimestamp.Time}
	// A label that is no number sorts as the oldest revision.
	r.Number, _ = strconv.Atoi(labels["version"])
	if seconds, err := strconv.ParseInt(labels["createdAt"], 10, 64); err == nil {
		r.Began = time.Unix(seconds, 0)
	}
	return r
}
