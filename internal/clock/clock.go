// Package clock is the monotonic clock, for deadlines and ages. An Instant takes a third
// of the room of a time.Time and half the time to read, which counts where each
// connection, request or partition has several. Setting the system's clock moves none.
package clock

import (
	"math"
	"sync/atomic"
	"time"
)

// Instant is a point in time. Later ones are greater, and the zero value lies decades back.
type Instant int64

// Never comes after every other Instant.
const Never Instant = math.MaxInt64

// zero lies before the virtual time of package testing/synctest. It lies after 1885 even
// where the system's clock starts in 1970, or package time would drop its monotonic reading.
var zero = time.Now().Add(-80 * 365 * 24 * time.Hour)

// Now returns the present.
func Now() Instant { return Instant(time.Since(zero)) }

// At returns the Instant of a time that derives from time.Now. Only the zero Time gives the zero Instant.
func At(t time.Time) Instant {
	if t.IsZero() {
		return 0
	}
	return Instant(max(t.Sub(zero), 1))
}

// Since returns how long ago i was.
func Since(i Instant) time.Duration { return Now().Sub(i) }

// Until returns how long it is until i.
func Until(i Instant) time.Duration { return i.Sub(Now()) }

// Add returns the Instant d later, or Never if there is none. Peers choose some of these durations.
func (i Instant) Add(d time.Duration) Instant {
	if sum := i + Instant(d); d < 0 || sum >= i {
		return sum
	}
	return Never
}

// Sub returns the time from earlier to i.
func (i Instant) Sub(earlier Instant) time.Duration { return time.Duration(i - earlier) }

// Before reports whether i is earlier than other.
func (i Instant) Before(other Instant) bool { return i < other }

// After reports whether i is later than other.
func (i Instant) After(other Instant) bool { return i > other }

// IsZero reports whether i is the zero value.
func (i Instant) IsZero() bool { return i == 0 }

// Atomic is an Instant that any goroutine may use.
type Atomic struct{ value atomic.Int64 }

// Load returns the Instant.
func (a *Atomic) Load() Instant { return Instant(a.value.Load()) }

// Store replaces it.
func (a *Atomic) Store(i Instant) { a.value.Store(int64(i)) }
