// Package extra bounds the attempts that Culvert makes beyond those that its
// clients ask for: raced dials, repeated logins, probes, lookups and resends.
// Each is harmless alone, but slow brokers bring on more of them, and they make
// the brokers slower.
//
// A listener has one Budgets. First attempts earn credit, and extra ones spend it:
//
//	budgets.Requests.Earn()
//	...
//	granted := budgets.Requests.Spend()
//
// Whoever is refused goes on waiting for the attempt under way, or gives the
// client the error that it would have had directly.
package extra

import (
	"sync"
	"sync/atomic"
	"time"
)

// firstPerExtra is how many first attempts pay for an extra one.
const firstPerExtra = 10

// Budgets are those of one listener. They are separate because a connection, with
// its TLS handshake and its login, costs a broker far more than a request.
type Budgets struct {
	Connections, Requests *Budget
}

// NewBudgets returns full budgets. Their trickle lets a quiet listener, which
// earns next to nothing, get around a fault at full speed. A busy one does without it.
func NewBudgets() Budgets {
	return Budgets{Connections: newBudget(50, 10), Requests: newBudget(1000, 200)}
}

// Budget is credit for one kind of attempt. A nil Budget grants everything.
type Budget struct {
	most, perSecond float64

	first            atomic.Int64 // These have not been turned into credit yet.
	granted, refused atomic.Uint64

	mu     sync.Mutex // It guards the fields below.
	credit float64
	// trickleFrom is when time begins to bring credit. What first attempts earn
	// takes the place of as much trickle, up to a second ahead.
	trickleFrom time.Time
}

func newBudget(most, perSecond float64) *Budget {
	return &Budget{most: most, perSecond: perSecond, credit: most, trickleFrom: time.Now()}
}

// Earn counts a first attempt. It takes no lock.
func (b *Budget) Earn() {
	if b != nil {
		b.first.Add(1)
	}
}

// Spend pays for an extra attempt if there is credit for it.
func (b *Budget) Spend() (granted bool) {
	if b == nil {
		return true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	now, earned := time.Now(), float64(b.first.Swap(0))/firstPerExtra
	trickled := now.Sub(b.trickleFrom).Seconds()*b.perSecond - earned
	ahead := min(max(-trickled/b.perSecond, 0), 1)
	b.credit, b.trickleFrom = min(b.credit+earned+max(trickled, 0), b.most), now.Add(time.Duration(ahead*float64(time.Second)))
	if b.credit < 1 {
		b.refused.Add(1)
		return false
	}
	b.credit--
	b.granted.Add(1)
	return true
}

// Counts returns how often Spend has said yes, and no.
func (b *Budget) Counts() (granted, refused uint64) { return b.granted.Load(), b.refused.Load() }
