package topology

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"culvert/internal/clock"
)

const (
	// shortestIdleLimit is the least that an observed close is believed to mean.
	// It lies above the usual wait of a Fetch, which any restart cuts short.
	shortestIdleLimit = 900 * time.Millisecond
	// learnedFor is how long an observed limit holds without being seen again.
	learnedFor = 10 * time.Minute
)

// idleLimit is how long brokers, or something on the way to them, leave an idle
// connection open.
type idleLimit struct {
	configured atomic.Int64 // a Duration; not positive when unknown or off
	learned    atomic.Pointer[idleClose]

	mu   sync.Mutex
	last idleClose
}

type idleClose struct {
	after time.Duration
	at    clock.Instant
}

// IdleLimit returns the shortest idle limit known, or the largest Duration.
func (t *Topology) IdleLimit(now clock.Instant) time.Duration {
	limit := time.Duration(math.MaxInt64)
	if configured := time.Duration(t.idle.configured.Load()); configured > 0 {
		limit = configured
	}
	if learned := t.idle.learned.Load(); learned != nil && now.Sub(learned.at) < learnedFor {
		limit = min(limit, learned.after)
	}
	return limit
}

// ClosedAfter notes that a broker closed a connection that had been quiet for
// so long. A restart does that too, but to all connections at once, so it takes
// two closes that agree and lie apart.
func (t *Topology) ClosedAfter(quiet time.Duration, now clock.Instant) {
	if quiet < shortestIdleLimit {
		return
	}
	t.idle.mu.Lock()
	defer t.idle.mu.Unlock()
	last := t.idle.last
	if agree := (quiet - last.after).Abs() <= quiet/4; agree && now.Sub(last.at) >= quiet/2 {
		t.idle.learned.Store(&idleClose{after: min(quiet, last.after), at: now})
	} else if agree {
		return
	}
	t.idle.last = idleClose{after: quiet, at: now}
}
