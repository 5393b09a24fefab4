package buffer

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
)

// DefaultBudgetBytes is the budget that NewBudget gives for zero.
const DefaultBudgetBytes = 256 << 20

// Budget bounds the frames that a process holds. Each direction has half of
// it, so that requests never wait for memory that only their own responses
// could free.
type Budget struct {
	Requests, Responses Share
}

// NewBudget returns a budget of so many bytes.
func NewBudget(bytes int64) *Budget {
	if bytes <= 0 {
		bytes = DefaultBudgetBytes
	}
	b := new(Budget)
	b.Requests.limit, b.Responses.limit = bytes/2, bytes/2
	return b
}

// Share is the budget of one direction. Readers wait for it in turn. One frame
// at a time may exceed the limit, so neither a frame larger than the share nor
// a share full of half-read frames can stop all progress. A nil Share has no
// limit.
type Share struct {
	limit   int64
	used    atomic.Int64
	waiting atomic.Int32 // len(waiters), so that the usual path takes no lock

	mu        sync.Mutex // guards what follows
	waiters   []*waiter
	overdrawn bool
}

type waiter struct {
	frame   *Frame
	bytes   int
	granted chan struct{}
}

// Used returns the bytes that frames hold now.
func (s *Share) Used() int64 {
	if s == nil {
		return 0
	}
	return s.used.Load()
}

// Exhausted reports whether the share is used up or a reader waits for it.
// Holders of data that can be fetched again should then drop it.
func (s *Share) Exhausted() bool {
	return s != nil && (s.waiting.Load() > 0 || s.used.Load() >= s.limit)
}

// charge adds bytes to what f holds, whatever the limit.
func (s *Share) charge(f *Frame, bytes int) {
	f.share = s
	f.reserved += bytes
	if s != nil {
		s.used.Add(int64(bytes))
	}
}

func (s *Share) fits(bytes int) bool { return s.used.Load()+int64(bytes) <= s.limit }

// tryReserve charges bytes to f if that needs no wait.
func (s *Share) tryReserve(f *Frame, bytes int) bool {
	if s != nil && !f.overdraws && (s.waiting.Load() > 0 || !s.fits(bytes)) {
		return false
	}
	s.charge(f, bytes)
	return true
}

// reserve waits for its turn to charge bytes to f.
func (s *Share) reserve(ctx context.Context, f *Frame, bytes int) error {
	w := &waiter{frame: f, bytes: bytes, granted: make(chan struct{})}
	s.update(func() { s.waiters = append(s.waiters, w) })
	select {
	case <-w.granted:
		return nil
	case <-ctx.Done():
		s.update(func() { s.waiters = slices.DeleteFunc(s.waiters, func(o *waiter) bool { return o == w }) })
		return context.Cause(ctx)
	}
}

func (s *Share) release(f *Frame) {
	if s == nil {
		return
	}
	s.used.Add(-int64(f.reserved))
	if f.overdraws || s.waiting.Load() > 0 {
		s.update(func() { s.overdrawn = s.overdrawn && !f.overdraws })
	}
}

// update makes a change under the lock and admits the waiters that it lets in.
func (s *Share) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	// Published before used is read, so that a concurrent release cannot be missed.
	s.waiting.Store(int32(len(s.waiters)))
	for len(s.waiters) > 0 {
		w := s.waiters[0]
		if !s.fits(w.bytes) {
			if s.overdrawn {
				break
			}
			s.overdrawn, w.frame.overdraws = true, true
		}
		s.charge(w.frame, w.bytes)
		close(w.granted)
		s.waiters = slices.Delete(s.waiters, 0, 1)
	}
	s.waiting.Store(int32(len(s.waiters)))
}
