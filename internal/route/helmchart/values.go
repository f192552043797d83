package helmchart

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"

	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/route/helm"
)

// values are the operator's and k3s's values for a chart. They may be secret,
// so a message names their source and never quotes them.
type values struct {
	// sources are in order of precedence, lowest first.
	sources []source
	merged  helm.Tree
	// fault says why helm could not read them.
	fault error
}

type source struct {
	name string
	tree helm.Tree
}

func (v *values) add(name string, text []byte) {
	var tree helm.Tree
	if yaml.Unmarshal(text, &tree) != nil {
		v.fault = hint.With(fmt.Errorf("the values in %s are not a YAML mapping", name), "fix them: until then every Helm Job fails")
		return
	}
	v.addTree(name, tree)
}

func (v *values) addSet(name, key string, value intstr.IntOrString) {
	tree, path := helm.Tree{}, strings.Split(key, ".")
	if tree.Set(path, value.String()); strings.EqualFold(value.StrVal, "null") {
		tree.Set(path, nil)
	}
	v.addTree(name, tree)
}

func (v *values) addTree(name string, tree helm.Tree) {
	v.sources, v.merged = append(v.sources, source{name, tree}), v.merged.Under(tree)
}

// sourceOf names the source that decides a key.
func (v *values) sourceOf(path helm.Path) string {
	for _, s := range slices.Backward(v.sources) {
		if s.tree.Decides(path) > 0 {
			return s.name
		}
	}
	return ""
}
