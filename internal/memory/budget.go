// Package memory bounds the bytes that a process holds in transit, and divides
// them so that a client which holds much cannot stop one which holds little.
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
// Four rules decide who gets memory:
//   - A ledger has a share of its own, which comes on top of the budget.
//   - It borrows more from the budget only if as much stays free as it has then
//     borrowed. So the heaviest stop first, and leave room for any lighter one.
//   - As much again must stay free as all have borrowed who wait for its broker. So
//     a slow broker leaves room for the others.
//   - One ledger at a time may overdraw, outside the budget. So a frame of any size
//     gets through in the end, and takes nothing from the others.
//
// The package counts bytes and allocates none of them.
package memory

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// DefaultBytes is what NewBudgets divides when it is given zero.
	DefaultBytes = 256 << 20

	// A ledger's share is one in sharesPerBudget of the budget, up to maxShare.
	sharesPerBudget = 1024
	maxShare        = 128 << 10
	// Waiters join a parked overdraft until those that have joined add up to the
	// budget's limit, or to minJoined.
	minJoined = 64 << 20
	// firstLoanBytes is how much of a ledger's borrowing counts as that of a newcomer.
	firstLoanBytes = 32 << 20
)

// Budgets are the budgets of a process. They are separate so that requests
// never wait for memory that only their own responses could free.
type Budgets struct {
	Requests, Responses Budget
	// Logins is for clients that have yet to log in, so that strangers cannot use up the others.
	Logins Budget
}

// NewBudgets gives each direction half of so many bytes, and logins a sixteenth on top.
func NewBudgets(bytes int64) *Budgets {
	b := new(Budgets)
	b.Resize(cmp.Or(bytes, DefaultBytes))
	return b
}

// Resize changes the limits. What is held beyond a lower one is not taken back,
// and accounts keep the shares that they were opened with.
func (b *Budgets) Resize(bytes int64) {
	for _, budget := range []*Budget{&b.Requests, &b.Responses} {
		budget.update(func() { budget.limit.Store(bytes / 2) })
	}
	b.Logins.update(func() { b.Logins.limit.Store(bytes / 16) })
}

// Limit returns the bytes that accounts may borrow, in both directions.
func (b *Budgets) Limit() int64 { return b.Requests.Limit() + b.Responses.Limit() }

// Used returns the bytes that all accounts hold, in both directions. No account
// ever holds less than nothing, so zero means that each of them is at zero.
func (b *Budgets) Used() int64 { return b.Requests.Used() + b.Responses.Used() + b.Logins.Used() }

// FirstLoans returns all that accounts have ever borrowed while they were new. Only
// large frames and wide requests borrow, so it grows with the work that newcomers bring.
func (b *Budgets) FirstLoans() int64 {
	return b.Requests.firstLoans.Load() + b.Responses.firstLoans.Load()
}

// Budget is the memory of one direction.
type Budget struct {
	limit    atomic.Int64
	used     atomic.Int64 // This counts shares and the overdraft too.
	borrowed atomic.Int64 // This is what counts against the limit.
	waited   atomic.Int64 // The unit is that of time.Duration.

	firstLoans atomic.Int64

	// These two sum up the waiters, so that the usual path takes no lock.
	leastNeed atomic.Int64 // With less than this free, no waiter can be admitted.
	starving  atomic.Bool  // Some waiter is starved.

	backlogs sync.Map // The key is a broker's name.

	mu        sync.Mutex // It guards the fields below.
	waiters   []*waiter  // The oldest is first.
	overdraft overdraft
}

// overdraft is the one permission to exceed a budget.
type overdraft struct {
	ledger        *Ledger // It has the permission while holds is not zero.
	holds, parked int
	joined        int64 // So many bytes were granted because a Hold was parked.
}

// waiter is a charge that waits for room.
type waiter struct {
	ledger  *Ledger
	hold    *Hold
	bytes   int
	granted chan struct{}
}

func (w *waiter) need() int64 { return w.ledger.need(w.bytes) }

// starved reports whether the wait is the fault of others, because the ledger
// holds next to nothing besides the frame that waits.
func (w *waiter) starved() bool { return w.ledger.Held()-int64(w.hold.bytes) <= maxShare }

// Limit returns the bytes that ledgers may borrow.
func (b *Budget) Limit() int64 { return b.limit.Load() }

// Used returns the bytes that are held now. Shares and the overdraft can take
// it above the limit.
func (b *Budget) Used() int64 { return b.used.Load() }

// Waited returns the sum of all waits for memory that have ended.
func (b *Budget) Waited() time.Duration { return time.Duration(b.waited.Load()) }

// Waiting returns how many readers wait for memory now.
func (b *Budget) Waiting() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.waiters)
}

func (b *Budget) share() int64 { return min(b.Limit()/sharesPerBudget, maxShare) }

func (b *Budget) hasWaiters() bool { return b.leastNeed.Load() != math.MaxInt64 }

func (b *Budget) free() int64 { return max(b.Limit()-b.borrowed.Load(), 0) }

// await returns once the waiter's bytes are charged, or ctx has ended.
func (b *Budget) await(ctx context.Context, w *waiter) error {
	began := time.Now()
	w.ledger.waiting.Add(1)
	defer func() {
		w.ledger.waiting.Add(-1)
		b.waited.Add(int64(time.Since(began)))
	}()
	b.update(func() { b.waiters = append(b.waiters, w) })
	select {
	case <-w.granted:
		return nil
	case <-ctx.Done():
		b.update(func() { b.remove(w) })
		return context.Cause(ctx)
	}
}

func (b *Budget) remove(w *waiter) {
	b.waiters = slices.DeleteFunc(b.waiters, func(other *waiter) bool { return other == w })
}

// update makes a change under the lock and admits the waiters that it lets in.
func (b *Budget) update(change func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change()
	// While this is zero every release comes for the lock, so none can be missed.
	b.leastNeed.Store(0)
	least := b.admit()
	b.leastNeed.Store(least)
	b.starving.Store(slices.ContainsFunc(b.waiters, (*waiter).starved))
}

// admit grants what it can, the lightest first, and returns the least need of
// those who go on waiting.
func (b *Budget) admit() (leastNeed int64) {
	for len(b.waiters) > 0 {
		w := slices.MinFunc(b.waiters, func(x, y *waiter) int { return cmp.Compare(x.need(), y.need()) })
		need := w.need()
		if need > b.free() {
			w = b.nextToOverdraw()
			if w == nil {
				return need
			}
			b.overdraft.joined += int64(w.bytes)
			if b.overdraft.holds == 0 {
				b.overdraft.joined = 0
			}
			w.hold.beginOverdraft()
		}
		w.ledger.Charge(w.hold, w.bytes)
		b.remove(w)
		close(w.granted)
	}
	return math.MaxInt64
}

// nextToOverdraw may return nil. The overdraft goes by age, so that light waiters
// cannot pass a heavy one for ever.
func (b *Budget) nextToOverdraw() *waiter {
	o := &b.overdraft
	if o.holds == 0 {
		return b.waiters[max(slices.IndexFunc(b.waiters, (*waiter).starved), 0)]
	}
	if o.parked > 0 && o.joined < max(b.Limit(), minJoined) {
		if i := slices.IndexFunc(b.waiters, func(w *waiter) bool { return w.ledger == o.ledger }); i >= 0 {
			return b.waiters[i]
		}
	}
	return nil
}
