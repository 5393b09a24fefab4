package transport

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// drainStep is the longest pause between asking one client to leave and the
// next, so that a handful of clients does not hold up a shutdown.
const drainStep = 50 * time.Millisecond

// shift is the time that one Service spends behind a listener, and the clients
// accepted during it.
type shift struct {
	ctx     context.Context
	end     context.CancelFunc
	present sync.WaitGroup

	mu    sync.Mutex
	seats map[*seat]struct{}
}

// seat is one client's place in a shift.
type seat struct {
	shift   *shift
	drain   context.Context
	dismiss context.CancelFunc
}

func newShift(parent context.Context) *shift {
	s := &shift{seats: map[*seat]struct{}{}}
	s.ctx, s.end = context.WithCancel(parent)
	return s
}

func (s *shift) seat() *seat {
	seat := &seat{shift: s}
	seat.drain, seat.dismiss = context.WithCancel(s.ctx)
	s.present.Add(1)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seats[seat] = struct{}{}
	return seat
}

func (s *seat) vacate() {
	s.dismiss()
	s.shift.mu.Lock()
	delete(s.shift.seats, s)
	s.shift.mu.Unlock()
	s.shift.present.Done()
}

// drain dismisses clients over at most half the timeout, so that they do not
// all reconnect at once and the last still has time to finish. No seat may be
// taken once it has begun.
func (s *shift) drain(timeout time.Duration) {
	defer s.end()
	deadline := time.AfterFunc(timeout, s.end)
	defer deadline.Stop()

	s.mu.Lock()
	seats := slices.Collect(maps.Keys(s.seats))
	s.mu.Unlock()
	for i, seat := range seats {
		step := min(drainStep, timeout/2/time.Duration(len(seats)))
		defer time.AfterFunc(time.Duration(i)*step, seat.dismiss).Stop()
	}
	s.present.Wait()
}
