package engine

import (
	"sync"
	"time"

	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/record"
)

// memory is what one process keeps from look to look, and from one connection
// to the next. None of it is needed to finish a change.
type memory struct {
	clock plan.Clock

	mutex  sync.Mutex
	stalls map[string]*stall
	down   map[string]bool
	downAt time.Time
}

// stall times a change's lack of progress, on the observer's own clock.
type stall struct {
	item  record.Item
	best  int
	since time.Time
}

// note takes in a look at the given time, and returns how long there has been no progress.
func (s *stall) note(item record.Item, seen Observation, now time.Time) time.Duration {
	if progress := seen.progress(); s.since.IsZero() || !s.item.Same(item) || progress > s.best {
		*s = stall{item, progress, now}
	}
	return now.Sub(s.since)
}

func (m *memory) stalled(name string, item record.Item, seen Observation) time.Duration {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if item.Change == nil || seen.Offline || item.Change.Stage == record.Storing && seen.Store != nil && !seen.Storing {
		delete(m.stalls, name)
		return 0
	}
	if m.stalls[name] == nil {
		m.stalls[name] = &stall{}
	}
	return m.stalls[name].note(item, seen, time.Now())
}

// forgetStalls starts every timeout afresh, as time with the cluster away does not count.
func (m *memory) forgetStalls() {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	clear(m.stalls)
}
