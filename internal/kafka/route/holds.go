package route

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"culvert/internal/clock"
	"culvert/internal/kafka/api"
	"culvert/internal/kafka/wire"
)

// This file keeps a producer's order across its connections. While Culvert holds
// batches for a dead leader on one of them, the client may hear of the next
// leader and send later ones on another. Directly it would have held them all
// itself. So the later ones yield, unless they have sequence numbers.

const (
	// longestYield bounds that wait, since producers can share a host and a client id.
	// Nobody waits for the answer to a write without acks, so that can yield for longer.
	longestYield           = 2 * time.Second
	longestUnansweredYield = 15 * time.Second
	// yieldEvery is how often a batch that yields looks again.
	yieldEvery = 5 * time.Millisecond
	// backlogBatches is how many late batches suggest that more are yet to be read.
	backlogBatches = 32
)

// Holds is what one listener's connections hold back. The zero value is ready.
type Holds struct {
	count atomic.Int64 // While it is zero, no write takes the lock.

	mu     sync.Mutex
	queues map[holdKey][]*hold // The oldest comes first.
}

type holdKey struct {
	client    api.ClientKey
	partition wire.TopicPartition
}

// hold is the late batches that one connection has for one partition.
type hold struct {
	key     holdKey
	batches int           // So many lack a final outcome.
	askedAt clock.Instant // Some batch first yielded to it then. Holds.mu guards this.
}

// lateness is an Engine's part in Holds.
type lateness struct {
	// batches is the sum over its holds, which only countLate changes. To add
	// them up would take a walk over all chains for each batch that arrives.
	batches int
	// dismissed is set once the client is told to go on over another connection.
	dismissed bool
}

// noteLate marks a batch that cannot leave when its client thinks it has, and those behind it.
func (e *Engine) noteLate(it *item) {
	if it.Effect != api.PlainBatch {
		return
	}
	for behind := it; behind != nil && !behind.late; behind = behind.next {
		behind.late = true
		e.countLate(behind, 1)
	}
}

// endLate notes a late batch's final outcome.
func (e *Engine) endLate(it *item) { e.countLate(it, -1) }

// countLate keeps a hold open for as long as the item's chain has late batches.
func (e *Engine) countLate(it *item, change int) {
	ch := it.chain
	if ch.hold == nil {
		ch.hold = e.Holds.open(holdKey{e.Client.Key(), it.Target.TopicPartition})
	}
	ch.hold.batches += change
	e.lateness.batches += change
	if ch.hold.batches == 0 {
		e.Holds.close(ch.hold)
		ch.hold = nil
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

// askHolds returns until when, at most, a batch that could leave now yields to
// its client's older holds. The first to ask starts that time.
func (e *Engine) askHolds(it *item) (latest clock.Instant) {
	h := e.Holds
	if it.Effect != api.PlainBatch || h.count.Load() == 0 {
		return latest
	}
	longest := longestYield
	if it.call.outline.Unanswered {
		longest = longestUnansweredYield
	}
	key := holdKey{e.Client.Key(), it.Target.TopicPartition}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, older := range h.queues[key] {
		if older == it.chain.hold {
			break
		}
		if older.askedAt.IsZero() {
			older.askedAt = e.now()
		}
		latest = max(latest, older.askedAt.Add(longest))
	}
	return latest
}

func (h *Holds) open(key holdKey) *hold {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.queues == nil {
		h.queues = map[holdKey][]*hold{}
	}
	opened := &hold{key: key}
	h.queues[key] = append(h.queues[key], opened)
	h.count.Add(1)
	return opened
}

func (h *Holds) close(ended *hold) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.queues[ended.key] = slices.DeleteFunc(h.queues[ended.key], func(other *hold) bool { return other == ended })
	if len(h.queues[ended.key]) == 0 {
		delete(h.queues, ended.key)
	}
	h.count.Add(-1)
}
