package route

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"culvert/internal/kafka/api"
	"culvert/internal/kafka/wire"
)

// This file keeps a producer's order across its connections. While Culvert holds
// batches for a dead leader on one of them, the client may hear of the next
// leader and send later ones on another. Directly it would have held them all
// itself. So the later ones yield, unless they have sequence numbers.

const (
	// longestYield bounds that wait, since producers can share a host and a client id.
	longestYield = 2 * time.Second
	// yieldEvery is how often a batch that yields looks again.
	yieldEvery = 5 * time.Millisecond
	// backlogBatches is how many late batches suggest that more are yet to be read.
	backlogBatches = 32
)

// Holds is what one listener's connections hold back. The zero value is ready.
type Holds struct {
	count atomic.Int64 // While it is zero, no write takes the lock.

	mu       sync.Mutex
	byClient map[api.ClientKey][]*hold // The oldest comes first.
}

// hold is the partitions for which one connection has late batches.
type hold struct {
	client api.ClientKey
	// yieldUntil is zero for a partition until some batch yields. Holds.mu guards it.
	yieldUntil map[wire.TopicPartition]time.Time
}

// lateness is an Engine's part in Holds.
type lateness struct {
	hold    *hold
	batches int // So many late batches lack a final outcome.
	// dismissed is set once the client is told to go on over another connection.
	dismissed bool
}

// noteLate marks a batch that cannot leave when its client thinks it has, and those behind it.
func (e *Engine) noteLate(it *item) {
	if it.Effect != api.PlainBatch || it.late {
		return
	}
	h, own := e.Holds, &e.lateness
	for behind := it; behind != nil && !behind.late; behind = behind.next {
		behind.late = true
		own.batches++
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if own.hold == nil {
		own.hold = &hold{e.Client.Key(), map[wire.TopicPartition]time.Time{}}
		if h.byClient == nil {
			h.byClient = map[api.ClientKey][]*hold{}
		}
		h.byClient[own.hold.client] = append(h.byClient[own.hold.client], own.hold)
		h.count.Add(1)
	}
	if _, known := own.hold.yieldUntil[it.Target.TopicPartition]; !known {
		own.hold.yieldUntil[it.Target.TopicPartition] = time.Time{}
	}
}

// Dismiss tells that the client is about to see its connection close. Writes
// without acks that are under way, or still to be read, are late from then on.
func (e *Engine) Dismiss() {
	e.lateness.dismissed = true
	for _, c := range e.calls {
		for i := range c.items {
			if it := &c.items[i]; it.state != done {
				e.noteLate(it)
			}
		}
	}
}

// arrivesLate reports whether a new item is late from the start. In a steady flow
// it is not, even behind a late one, or the hold would never end.
func (e *Engine) arrivesLate(it *item) bool {
	return e.lateness.dismissed || it.prev != nil && it.prev.late && (it.prev.state == waiting || e.lateness.batches >= backlogBatches)
}

// endLate notes a late batch's final outcome. The last one ends the hold.
func (e *Engine) endLate() {
	h, own := e.Holds, &e.lateness
	own.batches--
	if own.batches > 0 {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	client := own.hold.client
	h.byClient[client] = slices.DeleteFunc(h.byClient[client], func(other *hold) bool { return other == own.hold })
	if len(h.byClient[client]) == 0 {
		delete(h.byClient, client)
	}
	own.hold = nil
	h.count.Add(-1)
}

// askHolds returns until when, at most, a batch that could leave now yields to
// its client's older holds. The first to ask starts that time.
func (e *Engine) askHolds(it *item) (latest time.Time) {
	h := e.Holds
	if it.Effect != api.PlainBatch || h.count.Load() == 0 {
		return latest
	}
	client, partition := e.Client.Key(), it.Target.TopicPartition
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, older := range h.byClient[client] {
		if older == e.lateness.hold {
			break
		}
		until, holds := older.yieldUntil[partition]
		if holds && until.IsZero() {
			until = e.now().Add(longestYield)
			older.yieldUntil[partition] = until
		}
		if until.After(latest) {
			latest = until
		}
	}
	return latest
}
