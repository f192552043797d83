package helm

import (
	"encoding/json"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/k3s-budget/k3s-budget/internal/budget"
)

func treeOf(t *testing.T, text string) Tree {
	t.Helper()
	var tree Tree
	if err := decodeJSON(strings.NewReader(text), &tree); err != nil {
		t.Fatal(err)
	}
	return tree
}

func same(t *testing.T, what string, got Tree, want string) {
	t.Helper()
	if text, _ := json.Marshal(got); string(text) != want {
		t.Errorf("%s: got %s, want %s", what, text, want)
	}
}

var (
	cpuPath = Path{"resources", "requests", "cpu"}
	ten     = budget.Of(resource.MustParse("10m"))
)

func noted(t *testing.T, v Values, path Path, ours budget.Value) Key {
	t.Helper()
	key, err := v.Note(path)
	if err != nil {
		t.Fatal(err)
	}
	key.Ours = []budget.Value{ours}
	return key
}

func TestRestoreUndoesSetToTheByte(t *testing.T) {
	const stock = `{"resources":{"limits":{"cpu":1},"requests":{"cpu":"100m","memory":"1Gi"}}}`
	for name, c := range map[string]struct {
		defaults, user string
		value          budget.Value
		set            string
	}{
		"nothing there":   {`{"resources":{}}`, `{}`, ten, `{"resources":{"requests":{"cpu":"10m"}}}`},
		"an empty table":  {stock, `{"resources":{}}`, ten, `{"resources":{"requests":{"cpu":"10m"}}}`},
		"a number":        {stock, `{"resources":{"requests":{"cpu":0.250}}}`, ten, `{"resources":{"requests":{"cpu":"10m"}}}`},
		"a nulled key":    {stock, `{"resources":{"requests":{"cpu":null}}}`, ten, `{"resources":{"requests":{"cpu":"10m"}}}`},
		"a nulled table":  {stock, `{"resources":null}`, ten, `{"resources":{"limits":null,"requests":{"cpu":"10m","memory":null}}}`},
		"none, a default": {stock, `{}`, budget.Value{}, `{"resources":{"requests":{"cpu":null}}}`},
		"none, the user":  {`{}`, `{"resources":{"requests":{"cpu":"1"}}}`, budget.Value{}, `{"resources":{"requests":{}}}`},
	} {
		t.Run(name, func(t *testing.T) {
			v := Values{treeOf(t, c.defaults), treeOf(t, c.user)}
			key := noted(t, v, cpuPath, c.value)
			v.Set(cpuPath, budget.RequestsCPU, c.value)
			same(t, "set", v.User, c.set)
			v.Restore(key)
			same(t, "restored", v.User, c.user)
			same(t, "defaults", v.Defaults, c.defaults)
		})
	}
}

func TestRestoreUnbakesDefaultsAndKeepsTheOperatorsLaterValue(t *testing.T) {
	v := Values{treeOf(t, `{"resources":{}}`), Tree{}}
	key := noted(t, v, cpuPath, ten)
	v.Defaults.Set(cpuPath, "10m")
	v.User.Set(cpuPath, "300m")
	v.Restore(key)
	same(t, "defaults", v.Defaults, `{"resources":{}}`)
	same(t, "user", v.User, `{"resources":{"requests":{"cpu":"300m"}}}`)
}

func TestOnlyQuantitiesAreNoted(t *testing.T) {
	for _, user := range []string{`{"resources":"hunter2"}`, `{"resources":{"requests":{"cpu":{"a":"hunter2"}}}}`} {
		if _, err := (Values{Tree{}, treeOf(t, user)}).Note(cpuPath); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v", user, err)
		}
	}
}

func TestHelmsComplaintsAreNeverQuoted(t *testing.T) {
	for said, want := range map[string]string{
		"values don't meet the specifications of the schema(s): 'hunter2' does not match":  "schema rejects",
		"execution error at (app/templates/db.yaml:3:4): bad password hunter2":             "at app/templates/db.yaml:3",
		`ValidatingAdmissionPolicy 'small' with binding 'b' denied request: it is hunter2`: "'small' denied",
		"unknown flag: --labels hunter2":                                                   "older than 3.13",
		"hunter2":                                                                          "left out",
	} {
		if got := fault(said).Error(); !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("%q became %q", said, got)
		}
	}
}

func TestAnAddedArgumentIsNamedByItsFlagAlone(t *testing.T) {
	pod := func(args string) json.RawMessage {
		return json.RawMessage(`{"spec":{"template":{"spec":{"containers":[{"name":"app","args":[` + args + `]}]}}}}`)
	}
	live := pod(`"--v=2","--token=hunter2","--key","hunter2","-phunter2","-x","-level=hunter2"`)
	got := strings.Join(addedFlags("spec.template.spec.containers[app].args", pod(`"--v=2"`), live), " ")
	if got != "--token --key -x -level" {
		t.Errorf("got %s", got)
	}
}
