package report

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/kube/owner"
	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/route/helm"
)

// kustomizePatch is one item of kustomize's patches. The patch names no
// namespace, as that would fail where the source has none.
type kustomizePatch struct {
	Target struct {
		Kind string `json:"kind"`
		Name string `json:"name"`
	} `json:"target"`
	Patch string `json:"patch"`
}

type patchList struct {
	Patches []kustomizePatch `json:"patches"`
}

type exportJSON struct {
	Owner   string   `json:"owner"`
	Entries []string `json:"entries"`
	// Where says where the YAML goes.
	Where string `json:"where"`
	YAML  string `json:"yaml"`

	patches []kustomizePatch
	values  helm.Tree
	of      owner.Owner
}

// Export prints, for each owner, the YAML that makes it hold the budget itself.
func (p *Printer) Export(pl *plan.Plan) error {
	var all []*exportJSON
	for _, c := range pl.Changes {
		if why := unexportable(c); why != nil {
			p.Warn(c.About(why))
			continue
		}
		i := slices.IndexFunc(all, func(e *exportJSON) bool { return e.of == c.Owner && (e.values != nil) == proved(c) })
		if i < 0 {
			i, all = len(all), append(all, &exportJSON{Owner: c.Owner.String(), of: c.Owner})
		}
		if err := all[i].add(c); err != nil {
			return err
		}
	}
	for _, e := range all {
		if err := e.render(); err != nil {
			return err
		}
	}
	if p.Format == JSON {
		emit(p, struct {
			envelope
			Documents []*exportJSON `json:"documents"`
		}{p.envelope(nil), list(all)})
		return nil
	}
	for i, e := range all {
		if i > 0 {
			p.printf("---\n")
		}
		p.printf("# %s, of %s\n# %s\n%s", line(strings.Join(e.Entries, ", ")), line(e.Owner), e.Where, e.YAML)
	}
	if len(all) == 0 {
		fprintf(p.Err, "Nothing to export (%s).\n", line(pl.Source))
	}
	return nil
}

func unexportable(c *plan.Change) error {
	switch {
	case c.State == plan.Skipped || c.State == plan.Unknown || c.Live != nil && c.Wanted == nil || c.Live == nil && c.Reason != nil:
		return fmt.Errorf("not exported: %w", c.Reason)
	case c.Owner.Kind == owner.Operator:
		return hint.With(fmt.Errorf("not exported, as only %s knows where these values go", c.Owner), "set them in that resource, or keep via: pods in the budget")
	case c.HeldBy == plan.ByValues && len(c.Store.Values) == 0:
		return errors.New("not exported, as its chart's own values give this budget already")
	}
	return nil
}

// proved reports whether a chart's values are known to give the whole of an entry.
func proved(c *plan.Change) bool {
	return c.Store != nil && len(c.Store.Values) > 0 && len(c.Store.Values) == len(c.Goal.Entry.Values)
}

func (e *exportJSON) add(c *plan.Change) error {
	e.Entries = append(e.Entries, c.Goal.Name)
	if proved(c) {
		if e.values == nil {
			e.values = helm.Tree{}
		}
		for _, setting := range c.Store.Values {
			e.values.Set(setting.Path, helm.Scalar(setting.Key, setting.Value))
		}
		return nil
	}
	for _, patch := range c.Live.PatchesOf(c.Live.Named(c.Goal.Entry)) {
		patch.Metadata.Namespace = ""
		text, err := yaml.Marshal(patch)
		if err != nil {
			return err
		}
		item := kustomizePatch{Patch: string(text)}
		item.Target.Kind, item.Target.Name = patch.Kind, patch.Metadata.Name
		e.patches = append(e.patches, item)
	}
	return nil
}

func (e *exportJSON) render() (err error) {
	type kustomize struct {
		Kustomize patchList `json:"kustomize"`
	}
	var text []byte
	switch patches, o := (patchList{e.patches}), e.of; {
	case e.values != nil:
		e.Where = "Merge this into the chart's values."
		text, err = yaml.Marshal(e.values)
	case o.Kind == owner.Flux && o.Type == "HelmRelease":
		e.Where = "Merge this into the HelmRelease."
		text, err = yaml.Marshal(map[string]map[string][]kustomize{"spec": {"postRenderers": {{patches}}}})
	case o.Kind == owner.Flux && o.Type == "FluxInstance":
		e.Where = "Merge this into the FluxInstance."
		text, err = yaml.Marshal(map[string]kustomize{"spec": {patches}})
	case o.Kind == owner.HelmRelease || o.Kind == owner.HelmChart:
		e.Where = "No key of the chart's values is proved to give this. These patches are for a kustomize post-renderer."
		text, err = yaml.Marshal(patches)
	default:
		e.Where = "Add this to the kustomization.yaml of its source, or merge each patch into its object."
		text, err = yaml.Marshal(patches)
	}
	e.YAML = string(text)
	return err
}
