package helm

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/kube/object"
	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
)

// Drift is a live difference from the manifest that any upgrade would undo.
type Drift struct {
	// The place's Path is empty for an object that was deleted.
	Place
	// Flags are those that only the live object's arguments have, without their values.
	Flags []string
}

func (d Drift) String() string {
	switch {
	case d.Path == "":
		return d.Ref.String() + " was deleted, and would be created again"
	case len(d.Flags) > 0:
		return fmt.Sprintf("%s has %s, which the release's values lack", d.Place, strings.Join(d.Flags, ", "))
	}
	return d.Place.String()
}

// ForgetDrift makes the next Drift of each release look again. A hand edit
// changes no Secret, so the cache cannot notice one.
func (c *Cache) ForgetDrift() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for _, r := range c.releases {
		r.mutex.Lock()
		r.drift = nil
		r.mutex.Unlock()
	}
}

// Drift compares the live objects with the manifest, once for all the release's entries.
// A dry run tells nothing of this, though helm 3 then drops such edits without a word.
func (r *Release) Drift(ctx context.Context, api *kube.Client) ([]Drift, error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.drift != nil {
		return *r.drift, nil
	}
	var found []Drift
	catalog := kube.Catalog{API: api}
	for _, o := range r.Manifest.objects {
		ref, live, err := catalog.Get(ctx, o.Ref)
		if err != nil {
			return nil, err
		}
		if live == nil {
			found = append(found, Drift{Place: placeIn(ref, "")})
			continue
		}
		paths, err := r.overwritten(o.Ref, live)
		if err != nil {
			return nil, fmt.Errorf("compare %s: %w", ref, err)
		}
		for _, path := range paths {
			found = append(found, Drift{placeIn(ref, path), addedFlags(path, o.JSON, live)})
		}
	}
	r.drift = &found
	return found, nil
}

// wholeTables are replaced whole by a server-side apply, so an added key is lost too.
var wholeTables = []Path{{"spec", "selector"}, {"spec", "template", "spec", "nodeSelector"}}

func (r *Release) overwritten(ref kube.Ref, live json.RawMessage) ([]string, error) {
	group, _, _ := strings.Cut(ref.Type.APIVersion, "/")
	if custom := strings.Contains(group, ".") && !strings.HasSuffix(group, ".k8s.io"); custom && !r.serverSide {
		// For a custom resource, helm's own patch holds only what changed between two manifests.
		return nil, nil
	}
	declared := r.Manifest.tree(ref)
	// Helm and the API set these, whatever the chart says.
	declared.remove(Path{"metadata", "namespace"}, 1)
	declared.remove(Path{"metadata", "labels", "app.kubernetes.io/managed-by"}, 1)
	if declared["aggregationRule"] != nil {
		delete(declared, "rules")
	}
	for key, value := range table(declared["stringData"]) {
		declared.Set(Path{"data", key}, base64.StdEncoding.EncodeToString(fmt.Append(nil, value)))
	}
	text, err := json.Marshal(declared)
	if err != nil {
		return nil, err
	}
	paths, err := object.Mismatches(text, live)
	if err != nil || !r.serverSide {
		return paths, err
	}
	var have Tree
	err = json.Unmarshal(live, &have)
	for _, path := range wholeTables {
		if want := table(declared.get(path)); want != nil && len(table(have.get(path))) > len(want) {
			paths = append(paths, path.String())
		}
	}
	return paths, err
}

// flag matches no more of an argument than is surely a name: -pSECRET is a flag with its value.
var flag = regexp.MustCompile(`^(--[A-Za-z][\w.-]*)(?:[= ]|$)|^(-[A-Za-z])$|^(-[A-Za-z][a-z.-]*)=[^=]`)

func addedFlags(path string, declared, live json.RawMessage) []string {
	if !strings.HasSuffix(path, "].args") && !strings.HasSuffix(path, "].command") {
		return nil
	}
	words := func(text json.RawMessage) []string {
		w, err := workload.Decode(text)
		if err != nil {
			return nil
		}
		containers := workload.Containers(&w.Spec.Template.Spec)
		i := slices.IndexFunc(containers, func(c *corev1.Container) bool { return strings.Contains(path, "["+c.Name+"]") })
		switch {
		case i < 0:
			return nil
		case strings.HasSuffix(path, ".args"):
			return containers[i].Args
		}
		return containers[i].Command
	}
	var flags []string
	known := words(declared)
	for _, word := range words(live) {
		if match := flag.FindStringSubmatch(word); match != nil && !slices.Contains(known, word) {
			flags = append(flags, strings.Join(match[1:], ""))
		}
	}
	return flags
}
