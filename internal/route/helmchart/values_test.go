package helmchart

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/k3s-budget/k3s-budget/internal/route/helm"
)

func TestTheHighestSourceDecidesAValue(t *testing.T) {
	const one = "resources: {limits: {cpu: 1}}"
	for name, c := range map[string]struct{ low, high, set, want string }{
		"nobody sets it":         {"resources: {}", "# " + one, "", "unset"},
		"tables merge":           {one, "resources: {limits: {memory: 1Gi}}", "", "1 low"},
		"an empty table is none": {one, "resources: {}", "", "1 low"},
		"the higher one wins":    {one, "resources: {limits: {cpu: 0.25}}", "", "250m high"},
		"a null above removes":   {one, "resources:", "", "none high"},
		"spec.set outranks all":  {one, one, "2", "2 set"},
		"spec.set's null":        {one, one, "Null", "none set"},
		"a template is unknown":  {one, "resources: {limits: {cpu: '{{ .Values.x }}'}}", "", "unset"},
	} {
		var v values
		v.add("low", []byte(c.low))
		v.add("high", []byte(c.high))
		path := helm.Path{"resources", "limits", "cpu"}
		if c.set != "" {
			v.addSet("set", path.String(), intstr.Parse(c.set))
		}
		got := "unset"
		if value, ok := v.merged.Quantity(path); ok {
			got = value.String() + " " + v.sourceOf(path)
		}
		if got != c.want || v.fault != nil {
			t.Errorf("%s: got %q (%v), not %q", name, got, v.fault, c.want)
		}
	}
}

func TestBrokenValuesAreNamedAndNeverQuoted(t *testing.T) {
	for _, text := range []string{"hunter2", "a: *hunter2", "[hunter2"} {
		var v values
		v.add("Secret a/b", []byte(text))
		if v.fault == nil || strings.Contains(v.fault.Error(), "hunter2") || !strings.Contains(v.fault.Error(), "Secret a/b") {
			t.Errorf("%q gave %v", text, v.fault)
		}
	}
}
