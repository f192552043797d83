package state

import (
	"context"
	"errors"
	"testing"
	"time"
)

func TestAnAgentIsSeenOnlyWhileItHoldsItsClaim(t *testing.T) {
	dir := Under(t.TempDir())
	release, err := dir.ClaimAgent(t.Context(), "hold")
	if err != nil {
		t.Fatal(err)
	}
	if mode, running := dir.Agent(); !running || mode != "hold" {
		t.Errorf("got %q, %t; want a running agent in mode hold", mode, running)
	}
	release()
	if _, running := dir.Agent(); running {
		t.Error("the lock file alone passed for an agent")
	}
}

func TestOneWriterHoldsTheLockAtATime(t *testing.T) {
	dir := Under(t.TempDir())
	unlock, err := dir.LockRecord(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer unlock()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := dir.LockRecord(ctx); !errors.Is(err, ErrHeld) {
		t.Errorf("got %v, want the lock to be held", err)
	}
}

func TestAnEntrysLockExcludesOnlyItsOwnKey(t *testing.T) {
	dir := Under(t.TempDir())
	unlock, err := dir.LockEntry(t.Context(), "shop/web")
	if err != nil {
		t.Fatal(err)
	}
	if _, err := dir.LockEntry(t.Context(), "shop/web"); !errors.Is(err, ErrHeld) {
		t.Errorf("got %v, want the lock to be held", err)
	}
	free := func(key string) {
		t.Helper()
		unlock, err := dir.LockEntry(t.Context(), key)
		if err != nil {
			t.Fatalf("%s: %v", key, err)
		}
		unlock()
	}
	for _, key := range []string{"shop/db", "blog/web", "shop-web", "shop"} {
		free(key)
	}
	unlock()
	free("shop/web")
}
