package recommend

import (
	"strings"
	"testing"

	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/usage"
)

func TestAPartialHistoryCutsNothing(t *testing.T) {
	for _, partial := range []bool{false, true} {
		w := newWorld(t, "4", "8Gi")
		w.deploy("web/db", app("requests: {memory: 1200Mi}"))
		w.used("web/db", "app", usage.Memory, 300, 400)
		w.Usage.Partial = partial
		if got := changes(w.advise()); strings.Contains(got, "web/db") == partial {
			t.Errorf("with partial %t, the advice is %q", partial, got)
		}
	}
}

func TestAGapThatWaitingWillNotFillGetsItsOwnHint(t *testing.T) {
	w := newWorld(t, "4", "8Gi")
	w.deploy("web/db", app("requests: {memory: 1200Mi}"))
	w.Usage.Fault = usage.NoMemory("n")
	if warnings := w.advise().Warnings; len(warnings) != 1 || hint.Of(warnings[0]) != hint.Of(w.Usage.Fault) {
		t.Errorf("the warnings are %v", warnings)
	}
}
