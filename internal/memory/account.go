package memory

import (
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

// Patience is how long a client that has borrowed memory may make no progress
// while others are starved of it.
const Patience = 15 * time.Second

// UploadPatience takes its place in the middle of a frame. An application may be
// busy before it reads its answers, but no client pauses inside what it sends.
const UploadPatience = 3 * time.Second

// ProgressBytes is the least that counts as progress within Patience.
const ProgressBytes = 64 << 10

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

// NewStranger returns the ledger for a client's requests until it has logged in.
func (b *Budgets) NewStranger() *Ledger { return &Ledger{budget: &b.Logins, share: b.Logins.share()} }

// Ledger is one direction of an Account. A nil Ledger grants everything and
// counts nothing.
type Ledger struct {
	budget    *Budget
	share     int64
	held      atomic.Int64 // This leaves out the overdraft.
	overdraft atomic.Int64
	waiting   atomic.Int32

	backlog atomic.Pointer[backlog]
	mu      sync.Mutex // It keeps lent in step with a change of backlog.
	lent    int64      // This is the loan, as the backlog has counted it.
	first   int64      // So much of its first loans has been counted.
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

// Borrows reports whether the ledger holds more than its share.
func (l *Ledger) Borrows() bool { return l != nil && l.Held() > l.share }

// Scarce reports whether so much of the budget is lent that buffers should be small.
func (l *Ledger) Scarce() bool { return l != nil && l.budget.borrowed.Load() > l.budget.Limit()/4 }

// Room returns by how many bytes the ledger can grow now, unless it WaitsFor a broker.
func (l *Ledger) Room() int {
	if l == nil {
		return math.MaxInt
	}
	held := l.held.Load()
	return int(max(l.share-held, 0) + max(l.budget.free()-l.loan(held), 0)/2)
}

// Exhausted reports whether this ledger has all that it may have for now. Its
// owner should then start no more work, and drop data that can be fetched again.
func (l *Ledger) Exhausted() bool {
	return l != nil && (l.Waiting() || l.overdraft.Load() > 0 || l.need(1) > l.budget.free())
}

// Hoards reports whether a client that has made no progress for so long must be closed.
func (l *Ledger) Hoards(stuckFor time.Duration) bool {
	return stuckFor >= Patience && l.StarvesOthers()
}

// StarvesOthers reports whether the ledger holds more than its share while another is starved.
func (l *Ledger) StarvesOthers() bool { return l.Borrows() && l.budget.starving.Load() }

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

// Resize makes h hold so many bytes, whatever the limit. It never waits.
func (l *Ledger) Resize(h *Hold, bytes int) {
	if bytes > h.bytes {
		l.Charge(h, bytes-h.bytes)
	} else {
		h.Shrink(bytes)
	}
}

// Reserve adds bytes to h, and first waits for room if there is none. Holds
// that are released only together must not wait for each other: they use Charge, or Park.
func (l *Ledger) Reserve(ctx context.Context, h *Hold, bytes int) error {
	if l.HasRoom(h, bytes) {
		l.Charge(h, bytes)
		return nil
	}
	h.ledger = l
	return l.budget.await(ctx, &waiter{ledger: l, hold: h, bytes: bytes, granted: make(chan struct{})})
}

// loan returns how much of so many held bytes is borrowed.
func (l *Ledger) loan(held int64) int64 { return max(held-l.share, 0) }

// need returns how much must be free for the ledger to grow by so many bytes:
// what it would borrow for them, its whole loan once more, and its broker's whole
// backlog. So room is left for lighter clients, and for those of other brokers.
func (l *Ledger) need(bytes int) int64 {
	held := l.held.Load()
	after := l.loan(held + int64(bytes))
	if after == 0 {
		return 0
	}
	more := after - l.loan(held)
	if backlog := l.backlog.Load(); backlog != nil {
		return more + after + backlog.bytes.Load() + more
	}
	return more + after
}

// add counts bytes, which are negative for a release, and returns the change in the loan.
func (l *Ledger) add(bytes int64, overdraws bool) (borrowed int64) {
	l.budget.used.Add(bytes)
	if overdraws {
		l.overdraft.Add(bytes)
		return 0
	}
	held := l.held.Add(bytes)
	borrowed = l.loan(held) - l.loan(held-bytes)
	if borrowed != 0 {
		l.budget.borrowed.Add(borrowed)
		l.mu.Lock()
		defer l.mu.Unlock()
		l.lent += borrowed
		l.countFirstLoans(borrowed)
		l.backlog.Load().add(borrowed)
	}
	return borrowed
}

// countFirstLoans runs under l.mu.
func (l *Ledger) countFirstLoans(borrowed int64) {
	if counted := min(borrowed, firstLoanBytes-l.first); counted > 0 {
		l.first += counted
		l.budget.firstLoans.Add(counted)
	}
}

// giveBack releases bytes that are no overdraft, and admits whom that helps.
func (l *Ledger) giveBack(bytes int) {
	b, repaid := l.budget, l.add(-int64(bytes), false) != 0
	// The ledger's own waiters need less now, and so do those for its broker.
	needsFell := l.Waiting() || repaid && l.backlog.Load() != nil && b.hasWaiters()
	if needsFell || repaid && b.free() >= b.leastNeed.Load() {
		b.update(func() {})
	}
}
