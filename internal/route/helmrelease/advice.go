package helmrelease

import (
	"fmt"
	"strings"

	"al.essio.dev/pkg/shellescape"
	"sigs.k8s.io/yaml"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/route/helm"
)

// advice gives the values and the commands for making the upgrade by hand, after any better way out.
func (p upgradePlan) advice(better string) string {
	r := p.release
	var lines []string
	say := func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) }
	if better != "" {
		better += "; or "
	}
	target := shellescape.QuoteCommand([]string{r.Name, "-n", r.Namespace})
	say("%supgrade it yourself, then run this again:", better)
	say("helm get values %s -o yaml > current-values.yaml", target)
	for _, m := range p.entries {
		for _, field := range m.lingering() {
			if key := m.keys[field]; key.User.Depth == len(key.Path) {
				say("# in current-values.yaml, set %s back to %s", key.Path, key.User.JSON)
			} else {
				say("# in current-values.yaml, remove %s", key.Path)
			}
		}
	}
	files := "-f current-values.yaml"
	values, guessed := p.budgetValues()
	if text, err := yaml.Marshal(values); err == nil && len(values) > 0 {
		if guessed {
			say("# some of these keys are guessed from their names: check them against the chart")
		}
		say("# save this as budget-values.yaml:\n%s# then, with the chart's repository for REPO:", text)
		files += " -f budget-values.yaml"
	}
	say("helm upgrade %s %s --version %s --reset-values --no-hooks %s", target, shellescape.Quote("REPO/"+r.Chart), shellescape.Quote(r.Version), files)
	return strings.Join(lines, "\n")
}

// budgetValues holds the fields that the release lacks, and none of the operator's values.
func (p upgradePlan) budgetValues() (values helm.Tree, guessed bool) {
	values = helm.Tree{}
	for _, m := range p.entries {
		for _, field := range m.unmet(p.release.Manifest) {
			path, sure := m.pathOf(field)
			values.Set(path, helm.Scalar(field.Key, m.budgeted[field]))
			guessed = guessed || !sure
		}
	}
	return values, guessed
}

func (m *releaseEntry) pathOf(field budget.Field) (path helm.Path, sure bool) {
	if key, ok := m.keys[field]; ok {
		return key.Path, true
	}
	return m.release.Guess(m.Live, m.Entry, field)
}
