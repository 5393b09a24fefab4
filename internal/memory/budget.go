// Package memory bounds the bytes that a process holds in transit.
//
// The process has a Budget for each direction. Each client connection has an
// Account, with a Ledger for each Budget, which the connection's own reader and
// those of its broker connections charge. A Hold is one such charge:
//
//	account := budgets.NewAccount()
//	var hold memory.Hold
//	err := account.Requests.Reserve(ctx, &hold, size)
//	...
//	hold.Release()
//
// The package counts bytes and allocates none of them.
package memory

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
)

// DefaultBytes is what NewBudgets divides when it is given zero.
const DefaultBytes = 256 << 20

// Budgets are the two budgets of a process. They are separate so that requests
// never wait for memory that only their own responses could free.
type Budgets struct {
	Requests, Responses Budget
}

// NewBudgets gives each direction half of so many bytes.
func NewBudgets(bytes int64) *Budgets {
	if bytes <= 0 {
		bytes = DefaultBytes
	}
	b := new(Budgets)
	b.Requests.limit, b.Responses.limit = bytes/2, bytes/2
	return b
}

// Used returns the bytes that all accounts hold, in both directions. No account
// ever holds less than nothing, so zero means that each of them is at zero.
func (b *Budgets) Used() int64 { return b.Requests.Used() + b.Responses.Used() }

// Budget is the memory of one direction. Readers wait for it in turn. One Hold
// at a time may exceed the limit, so neither a frame larger than the budget nor
// a budget full of half-read frames can stop all progress.
type Budget struct {
	limit   int64
	used    atomic.Int64
	waiting atomic.Int32 // This is len(waiters), so that the usual path takes no lock.

	mu        sync.Mutex // It guards the fields below.
	waiters   []*waiter
	overdrawn bool // Some Hold has the permission to exceed the limit.
}

// waiter is a charge that waits for its turn.
type waiter struct {
	ledger  *Ledger
	hold    *Hold
	bytes   int
	granted chan struct{}
}

// Used returns the bytes that are held now.
func (b *Budget) Used() int64 { return b.used.Load() }

func (b *Budget) exhausted() bool { return b.waiting.Load() > 0 || b.used.Load() >= b.limit }

func (b *Budget) fits(bytes int) bool { return b.used.Load()+int64(bytes) <= b.limit }

// hasRoom reports whether so many bytes can be charged without passing a waiter.
func (b *Budget) hasRoom(bytes int) bool { return b.waiting.Load() == 0 && b.fits(bytes) }

// await returns once the waiter's bytes are charged, or ctx has ended.
func (b *Budget) await(ctx context.Context, w *waiter) error {
	b.update(func() { b.waiters = append(b.waiters, w) })
	select {
	case <-w.granted:
		return nil
	case <-ctx.Done():
		b.update(func() { b.waiters = slices.DeleteFunc(b.waiters, func(o *waiter) bool { return o == w }) })
		return context.Cause(ctx)
	}
}

func (b *Budget) release(bytes int, endsOverdraft bool) {
	b.used.Add(-int64(bytes))
	if endsOverdraft || b.waiting.Load() > 0 {
		b.update(func() { b.overdrawn = b.overdrawn && !endsOverdraft })
	}
}

// update makes a change under the lock and admits the waiters that it lets in.
func (b *Budget) update(change func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change()
	// The count is published before used is read, so that a concurrent release cannot be missed.
	b.waiting.Store(int32(len(b.waiters)))
	for len(b.waiters) > 0 {
		w := b.waiters[0]
		if !b.fits(w.bytes) {
			if b.overdrawn {
				break
			}
			b.overdrawn, w.hold.overdraws = true, true
		}
		w.ledger.Charge(w.hold, w.bytes)
		close(w.granted)
		b.waiters = slices.Delete(b.waiters, 0, 1)
	}
	b.waiting.Store(int32(len(b.waiters)))
}
