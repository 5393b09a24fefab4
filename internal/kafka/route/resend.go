package route

import (
	"time"

	"culvert/internal/clock"
)

// Facts is what is known about an attempt that failed.
type Facts struct {
	// Sent tells that the frame left whole, and Refused that a broker answered
	// that it is the wrong one or not ready.
	Sent, Refused bool
	// Repeatable and RefusalProvesNothing are those of api.Item.
	Repeatable, RefusalProvesNothing bool
}

// ResendRule decides whether an item may be sent again.
type ResendRule func(Facts) bool

// Resend says whether it is safe to send an item again. It is if that is
// harmless, or if the attempt is known to have had no effect.
func Resend(f Facts) bool {
	return f.Repeatable || !f.Sent || f.Refused && !f.RefusalProvesNothing
}

const (
	// RetryFor is how long a route that does not settle is followed.
	RetryFor   = 5 * time.Second
	firstPause = 5 * time.Millisecond
	maxPause   = 250 * time.Millisecond
)

// Backoff paces the attempts that follow a failure. The first comes at once.
type Backoff struct {
	// NotBefore is when the next attempt may start.
	NotBefore clock.Instant

	since clock.Instant
	pause time.Duration
}

// Failed notes a failed attempt.
func (b *Backoff) Failed(now clock.Instant) {
	if b.since.IsZero() {
		b.since = now
	}
	b.NotBefore, b.pause = now.Add(b.pause), min(max(2*b.pause, firstPause), maxPause)
}

// Forgive starts the time until Exhausted anew, and keeps the pace.
func (b *Backoff) Forgive() { b.since = 0 }

// Exhausted reports whether attempts have been failing for RetryFor.
func (b *Backoff) Exhausted(now clock.Instant) bool {
	return !b.since.IsZero() && now.Sub(b.since) >= RetryFor
}
