package memory

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

// Patience is how long a client that has borrowed memory may make no progress
// while others are starved of it.
const Patience = 15 * time.Second

// ErrHoarding is the reason for closing a client of which Ledger.Hoards is true.
var ErrHoarding = errors.New("the client holds memory that others wait for, and makes no progress")

// Account is what one client connection holds, together with its connections to
// brokers. It needs no closing: it is at zero once each Hold is released.
type Account struct {
	Requests, Responses Ledger
}

// NewAccount returns an empty account that draws on the budgets.
func (b *Budgets) NewAccount() *Account {
	return &Account{
		Requests:  Ledger{budget: &b.Requests, share: b.Requests.share()},
		Responses: Ledger{budget: &b.Responses, share: b.Responses.share()},
	}
}

// Ledger is one direction of an Account. A nil Ledger grants everything and
// counts nothing.
type Ledger struct {
	budget    *Budget
	share     int64
	held      atomic.Int64 // This leaves out the overdraft.
	overdraft atomic.Int64
	waiting   atomic.Int32
}

// Hold is the memory that one frame has been granted, all from one Ledger. The
// zero value holds nothing. It is not safe for concurrent use.
type Hold struct {
	ledger    *Ledger
	bytes     int
	overdraws bool
}

// Held returns the bytes that are charged to the ledger now.
func (l *Ledger) Held() int64 {
	if l == nil {
		return 0
	}
	return l.held.Load() + l.overdraft.Load()
}

// Waiting reports whether one of the ledger's readers waits for memory.
func (l *Ledger) Waiting() bool { return l != nil && l.waiting.Load() > 0 }

// Exhausted reports whether this ledger has all that it may have for now. Its
// owner should then start no more work, and drop data that can be fetched again.
func (l *Ledger) Exhausted() bool {
	return l != nil && (l.Waiting() || l.overdraft.Load() > 0 || l.need(1) > l.budget.free())
}

// Hoards reports whether a client that has made no progress for so long must be
// closed, because it holds more than its share while another is starved.
func (l *Ledger) Hoards(stuckFor time.Duration) bool {
	return l != nil && stuckFor >= Patience && l.Held() > l.share && l.budget.starving.Load()
}

// HasRoom reports whether h may grow by so many bytes without waiting.
func (l *Ledger) HasRoom(h *Hold, bytes int) bool {
	return l == nil || h.overdraws || l.need(bytes) <= l.budget.free()
}

// Charge adds bytes to h, whatever the limit. It never waits.
func (l *Ledger) Charge(h *Hold, bytes int) {
	h.ledger = l
	h.bytes += bytes
	if l != nil {
		l.add(int64(bytes), h.overdraws)
	}
}

// Reserve adds bytes to h, and first waits for room if there is none. Holds
// that are released only together must not wait for each other: they use Charge.
func (l *Ledger) Reserve(ctx context.Context, h *Hold, bytes int) error {
	if l.HasRoom(h, bytes) {
		l.Charge(h, bytes)
		return nil
	}
	return l.budget.await(ctx, &waiter{ledger: l, hold: h, bytes: bytes, granted: make(chan struct{})})
}

// loan returns how much of so many held bytes is borrowed.
func (l *Ledger) loan(held int64) int64 { return max(held-l.share, 0) }

// need returns how much must be free for the ledger to grow by so many bytes:
// what it would borrow for them, and its whole loan once more.
func (l *Ledger) need(bytes int) int64 {
	held := l.held.Load()
	after := l.loan(held + int64(bytes))
	return after - l.loan(held) + after
}

// add counts bytes, which are negative for a release.
func (l *Ledger) add(bytes int64, overdraws bool) {
	l.budget.used.Add(bytes)
	if overdraws {
		l.overdraft.Add(bytes)
		return
	}
	held := l.held.Add(bytes)
	if borrowed := l.loan(held) - l.loan(held-bytes); borrowed != 0 {
		l.budget.borrowed.Add(borrowed)
	}
}

// beginOverdraft moves what h has so far out of the budget.
func (l *Ledger) beginOverdraft(h *Hold) {
	h.overdraws = true
	l.add(int64(h.bytes), true)
	l.add(-int64(h.bytes), false)
}

func (l *Ledger) release(h *Hold) {
	b, endsOverdraft := l.budget, h.overdraws
	l.add(-int64(h.bytes), endsOverdraft)
	// A release lowers the need of the ledger's own waiters, whatever is free.
	if endsOverdraft || l.Waiting() || b.free() >= b.leastNeed.Load() {
		b.update(func() { b.overdrawn = b.overdrawn && !endsOverdraft })
	}
}

// Bytes returns how much has been granted.
func (h *Hold) Bytes() int { return h.bytes }

// Overdraws reports whether h has the budget's one permission to overdraw.
func (h *Hold) Overdraws() bool { return h.overdraws }

// Release returns all that h holds, and leaves it empty.
func (h *Hold) Release() {
	if h.ledger != nil {
		h.ledger.release(h)
	}
	*h = Hold{}
}
