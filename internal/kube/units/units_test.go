package units

import "testing"

func TestASmallAmountOfMemoryIsNeverShownAsZero(t *testing.T) {
	for bytes, want := range map[int64]string{0: "0Mi", 1: "<1Mi", -1: "-<1Mi", 3 << 19: "2Mi", -70 << 20: "-70Mi"} {
		if got := Memory(bytes); got != want {
			t.Errorf("%d: got %q, want %q", bytes, got, want)
		}
	}
}
