package units

import (
	"testing"
	"time"
)

func TestADurationMayBeginWithDays(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"90s": 90 * time.Second, "1.5h": 90 * time.Minute, "0": 0, "-1m": -time.Minute, "1d": 24 * time.Hour, " 1D12H ": 36 * time.Hour,
	} {
		var got Duration
		if err := got.Set(text); err != nil || time.Duration(got) != want {
			t.Errorf("%q: got %s, %v", text, &got, err)
		}
	}
	for _, text := range []string{"", "30", "d", "1.5d", "-1d", "1d-1h", "1w", "65535d2000000h"} {
		if got := new(Duration); got.Set(text) == nil {
			t.Errorf("%q: got %s", text, got)
		}
	}
}
