// Package ending tells watchers that something has ended, as a context does, in
// a tenth of the memory. That counts for the watches that last as long as a
// connection: with contexts they are a quarter of what an idle one costs.
package ending

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// Signal ends once, with a cause. The zero value has not ended. Any goroutine may call any method.
//
// It is also a context.Context. context.Cause cannot see its cause, except through WithTimeout.
type Signal struct {
	ended atomic.Bool
	mu    sync.Mutex // It guards the fields below, and the links of its watches.
	cause error
	first *Watch
	done  chan struct{} // It is nil until somebody asks for it.
}

// Watch is one watcher's place at a Signal. It is meant to be a field of that watcher, and is started once.
type Watch struct {
	signal     *Signal
	prev, next *Watch
	f          func() // It is nil unless the watch waits.
}

// End ends the Signal, unless that has happened, and calls its watchers.
func (s *Signal) End(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended.Load() {
		return
	}
	s.cause = cause
	s.ended.Store(true)
	if s.done != nil {
		close(s.done)
	}
	for s.first != nil {
		f := s.first.unlink()
		s.mu.Unlock()
		f()
		s.mu.Lock()
	}
}

// Ended reports whether End has been called.
func (s *Signal) Ended() bool { return s.ended.Load() }

// Cause returns what the first End was given, or nil before it.
func (s *Signal) Cause() error {
	if !s.Ended() {
		return nil
	}
	return s.cause
}

// Start has f called by whoever ends s, or calls it now if s has ended. So f must not wait.
func (w *Watch) Start(s *Signal, f func()) {
	w.signal = s
	s.mu.Lock()
	if s.Ended() {
		s.mu.Unlock()
		f()
		return
	}
	w.f, w.next, s.first = f, s.first, w
	if w.next != nil {
		w.next.prev = w
	}
	s.mu.Unlock()
}

// Stop ends a watch, and reports whether that has kept its f from being called.
func (w *Watch) Stop() (prevented bool) {
	if w.signal == nil {
		return false
	}
	w.signal.mu.Lock()
	defer w.signal.mu.Unlock()
	if w.f == nil {
		return false
	}
	w.unlink()
	return true
}

func (w *Watch) unlink() (f func()) {
	if w.prev != nil {
		w.prev.next = w.next
	} else {
		w.signal.first = w.next
	}
	if w.next != nil {
		w.next.prev = w.prev
	}
	f, w.f, w.prev, w.next = w.f, nil, nil, nil
	return f
}

// WithTimeout returns a context that ends with s and its cause, or after the timeout
// with the cause late. Once it is cancelled, it leaves nothing behind in s.
func (s *Signal) WithTimeout(timeout time.Duration, late error) (context.Context, context.CancelFunc) {
	parent, end := context.WithCancelCause(context.Background())
	w := new(Watch)
	w.Start(s, func() { end(s.Cause()) })
	ctx, cancel := context.WithTimeoutCause(parent, timeout, late)
	return ctx, func() {
		w.Stop()
		cancel()
	}
}

// AfterFunc is what package context calls to watch s without a goroutine.
func (s *Signal) AfterFunc(f func()) (stop func() bool) {
	w := new(Watch)
	w.Start(s, func() { go f() })
	return w.Stop
}

// Done implements context.Context.
func (s *Signal) Done() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.done == nil {
		s.done = make(chan struct{})
		if s.Ended() {
			close(s.done)
		}
	}
	return s.done
}

// Err implements context.Context.
func (s *Signal) Err() error {
	if s.Ended() {
		return context.Canceled
	}
	return nil
}

// Deadline implements context.Context.
func (*Signal) Deadline() (time.Time, bool) { return time.Time{}, false }

// Value implements context.Context.
func (*Signal) Value(any) any { return nil }
