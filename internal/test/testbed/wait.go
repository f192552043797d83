package testbed

import (
	"testing"
	"time"
)

const (
	waitStep  = 50 * time.Millisecond
	waitLimit = 3 * time.Minute
)

// Eventually waits for cond, and fails the test if it stays false for three minutes.
func Eventually(t testing.TB, what string, cond func() bool) {
	t.Helper()
	if !holdsInTime(cond) {
		t.Fatalf("gave up after %s waiting for: %s", waitLimit, what)
	}
}

func holdsInTime(cond func() bool) bool {
	deadline := time.Now().Add(waitLimit)
	for {
		began := time.Now()
		if cond() {
			return true
		}
		if time.Now().After(deadline) {
			return false
		}
		// A condition that starts a process must not take the CPU from what it waits for.
		time.Sleep(min(max(waitStep, 4*time.Since(began)), time.Second))
	}
}

func failOn(t testing.TB, doing string, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%s: %v", doing, err)
	}
}
