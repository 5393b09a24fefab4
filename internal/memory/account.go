package memory

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

// unreadUnderPressure is how long a client may take none of its answers while
// others wait for memory.
const unreadUnderPressure = 15 * time.Second

// ErrHoarding is the reason for closing a client of which Ledger.Hoards is true.
var ErrHoarding = errors.New("the client has stopped reading while memory is short")

// Account is what one client connection holds, together with its connections to
// brokers. It needs no closing: it is at zero once each Hold is released.
type Account struct {
	Requests, Responses Ledger
}

// NewAccount returns an empty account that draws on the budgets.
func (b *Budgets) NewAccount() *Account {
	return &Account{Requests: Ledger{budget: &b.Requests}, Responses: Ledger{budget: &b.Responses}}
}

// Ledger is one direction of an Account. It passes each charge on to the Budget
// of that direction. A nil Ledger grants everything and counts nothing.
type Ledger struct {
	budget *Budget
	held   atomic.Int64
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
	return l.held.Load()
}

// Exhausted reports whether the memory is used up or a reader waits for it.
// Holders of data that can be fetched again should then drop it.
func (l *Ledger) Exhausted() bool { return l != nil && l.budget.exhausted() }

// Hoards reports whether a client that has taken none of its answers for so
// long must be closed, because others need the memory.
func (l *Ledger) Hoards(unreadFor time.Duration) bool {
	return unreadFor >= unreadUnderPressure && l.Exhausted()
}

// HasRoom reports whether h may grow by so many bytes at once, with Charge.
func (l *Ledger) HasRoom(h *Hold, bytes int) bool {
	return l == nil || h.overdraws || l.budget.hasRoom(bytes)
}

// Charge adds bytes to h, whatever the limit.
func (l *Ledger) Charge(h *Hold, bytes int) {
	h.ledger = l
	h.bytes += bytes
	if l != nil {
		l.held.Add(int64(bytes))
		l.budget.used.Add(int64(bytes))
	}
}

// Reserve adds bytes to h, and waits for its turn if there is no room.
func (l *Ledger) Reserve(ctx context.Context, h *Hold, bytes int) error {
	if l.HasRoom(h, bytes) {
		l.Charge(h, bytes)
		return nil
	}
	return l.budget.await(ctx, &waiter{ledger: l, hold: h, bytes: bytes, granted: make(chan struct{})})
}

// Bytes returns how much has been granted.
func (h *Hold) Bytes() int { return h.bytes }

// Overdraws reports whether h has the budget's one permission to exceed its limit.
func (h *Hold) Overdraws() bool { return h.overdraws }

// Release returns all that h holds, and leaves it empty.
func (h *Hold) Release() {
	if h.ledger != nil {
		h.ledger.held.Add(-int64(h.bytes))
		h.ledger.budget.release(h.bytes, h.overdraws)
	}
	*h = Hold{}
}
