package object

import (
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

func TestMismatchesAreWhatApplyingWouldOverwrite(t *testing.T) {
	for name, c := range map[string]struct{ declared, live, want string }{
		"a default":            {"spec: {a: 1}", "spec: {a: 1, b: 2}", ""},
		"omitted zero values":  {"spec: {a: 0, b: false, c: '', d: null}", "spec: {}", ""},
		"status":               {"status: {a: 1}", "status: {a: 2}", ""},
		"changed and removed":  {"data: {b: two, a: one}", "data: {a: secret}", "data.a data.b"},
		"a changed type":       {"a: 1", "a: {b: 1}", "a"},
		"a respelt quantity":   {"resources: {limits: {cpu: 1}}", "resources: {limits: {cpu: 1000m}}", ""},
		"a changed quantity":   {"resources: {limits: {cpu: 1}}", "resources: {limits: {cpu: 1m}}", "resources.limits.cpu"},
		"an added container":   {"containers: [{name: a, image: i}]", "containers: [{name: b}, {name: a, image: i}]", ""},
		"an edited container":  {"containers: [{name: a, image: i}]", "containers: [{name: a, image: j}]", "containers[a].image"},
		"a removed port":       {"ports: [{port: 53}]", "ports: [{port: 54}]", "ports[53]"},
		"an unmerged addition": {"args: [a]", "args: [a, b]", "args"},
	} {
		declared, errDeclared := yaml.YAMLToJSON([]byte(c.declared))
		live, errLive := yaml.YAMLToJSON([]byte(c.live))
		if errDeclared != nil || errLive != nil {
			t.Fatal(name, errDeclared, errLive)
		}
		if got, err := Mismatches(declared, live); err != nil || strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, c.want)
		}
	}
}

func TestDecodeOpensListsAndPassesOverEmptyDocuments(t *testing.T) {
	objects, err := Decode([]byte("---\n# none\n---\nkind: List\nitems: [{kind: Service, metadata: {name: a}}]\n---\nkind: Secret\nmetadata: {name: a}\n"))
	if err != nil || len(objects) != 2 || objects[0].Ref.Type.Kind != "Service" {
		t.Fatalf("got %v, %v", objects, err)
	}
	if lost := objects.Without(objects[:1]); len(lost) != 1 || lost[0].Type.Kind != "Secret" {
		t.Errorf("Without gave %v, want the Secret", lost)
	}
	if _, err := Decode([]byte("apiVersion: v1\n")); err == nil {
		t.Error("a document with no kind was accepted")
	}
}
