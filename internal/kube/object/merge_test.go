package object

import (
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/k3s-budget/k3s-budget/internal/kube"
)

func TestLeftoversAreOnlyWhatTheManifestOnceSet(t *testing.T) {
	parse := func(text string) []byte {
		if !strings.HasPrefix(text, "metadata") {
			text += ", metadata: {labels: {k3s: x}, annotations: {k3s: x}}"
		}
		out, err := yaml.YAMLToJSON([]byte("{" + text + "}"))
		if err != nil {
			t.Fatal(err)
		}
		return out
	}
	withEnv := func(list string) string {
		return "spec: {template: {spec: {containers: [{name: app, env: [" + list + "]}]}}}"
	}
	for name, c := range map[string]struct{ last, next, live, paths, after string }{
		"it is gone":   {"spec: {paused: true}", "spec: {}", "spec: {}", "", "spec: {}"},
		"it is back":   {"spec: {minReadySeconds: 5}", "spec: {}", "spec: {minReadySeconds: 9, paused: true}", "spec.minReadySeconds", "spec: {paused: true}"},
		"a list item":  {withEnv("{name: A}, {name: B}"), withEnv("{name: A}"), withEnv("{name: A}, {name: B}, {name: C}"), "spec.template.spec.containers[app].env[B]", withEnv("{name: A}, {name: C}")},
		"the replicas": {"spec: {replicas: 1}", "spec: {}", "spec: {replicas: 3}", "", "spec: {replicas: 3}"},
		"k3s's own marks": {
			"metadata: {name: x, labels: {a: x}, annotations: {a: x}}", "metadata: {name: x}", "metadata: {name: x, labels: {k3s: x}, annotations: {a: x, k3s: x}}",
			"metadata.annotations.a", "metadata: {name: x, labels: {k3s: x}, annotations: {k3s: x}}",
		},
	} {
		live := parse(c.live)
		paths, after, err := Leftovers(kube.Deployments, live, parse(c.last), parse(c.next))
		if len(paths) == 0 {
			after = live
		}
		if err != nil || strings.Join(paths, " ") != c.paths || !Equal(after, parse(c.after)) {
			t.Errorf("%s: got %v and %s, %v", name, paths, after, err)
		}
	}
}
