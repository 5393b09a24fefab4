package route

import (
	"culvert/internal/kafka/api"
	"culvert/internal/kafka/upstream"
)

// chain is the unfinished items of one partition, group or transactional id,
// in order of arrival. It keeps that order with four rules:
//
//   - Items leave in order, and all that are in flight share one lane.
//   - After one comes back to be sent again, none leaves until all are back.
//   - A write is never sent again once a later one may have taken effect.
//   - When a write fails for good, so do those that the client sent before it
//     could know. Otherwise its retry would land behind them.
//
// A nil chain belongs to an item that needs no order.
type chain struct {
	last    *item
	lane    *upstream.Lane
	flying  int
	broken  bool // An item came back while others were in flight.
	stored  stored
	failing int   // So many writes have failed, and their answers have not left.
	hold    *hold // It is nil unless some of the items are late.
}

// link is an item's place in its chain.
type link struct {
	chain      *chain
	prev, next *item
	doomed     bool // An earlier write has failed.
}

func (e *Engine) join(it *item) {
	if route := it.Target.Route; route != api.Leader && route != api.Group && route != api.Transaction {
		return
	}
	ch, made := e.chains.get(it.Target)
	if made && it.Target.Route == api.Leader {
		e.locator.NoteTopic(it.Target.Topic)
	}
	it.link = link{chain: ch, prev: ch.last, doomed: it.isRetriedWrite() && ch.failing > 0}
	if ch.last != nil {
		ch.last.next = it
	}
	ch.last = it
}

func (e *Engine) leave(it *item) {
	if it.chain == nil {
		return
	}
	if it.prev != nil {
		it.prev.next = it.next
	}
	if it.next != nil {
		it.next.prev = it.prev
	} else {
		it.chain.last = it.prev
	}
	it.prev, it.next = nil, nil
	e.chains.trim(it.Target)
}

func (ch *chain) empty() bool { return ch.last == nil && ch.failing == 0 }

// hasTurn reports whether all earlier items are in flight or done.
func (it *item) hasTurn() bool {
	return it.chain == nil || !it.chain.broken && (it.prev == nil || it.prev.state == flying)
}

// admits reports whether an item may leave for this broker now.
func (ch *chain) admits(broker int32) bool {
	return ch == nil || ch.flying == 0 || ch.lane.Broker() == broker
}

func (ch *chain) launched(lane *upstream.Lane) {
	if ch != nil {
		ch.lane = lane
		ch.flying++
	}
}

func (ch *chain) landed(final bool) {
	if ch == nil {
		return
	}
	ch.flying--
	ch.broken = ch.flying > 0 && (ch.broken || !final)
	if ch.flying == 0 {
		ch.lane = nil
	}
}

// behindReplay reports whether an earlier write is to be sent again.
func (it *item) behindReplay() bool {
	for earlier := it.prev; earlier != nil; earlier = earlier.prev {
		if earlier.Writes() && earlier.state != flying {
			return true
		}
	}
	return false
}

// overtake fails the earlier writes that were to be sent again, because it may
// have taken effect.
func (e *Engine) overtake(it *item) {
	for earlier := it.prev; it.Writes() && earlier != nil; {
		if earlier.Writes() && earlier.state != flying {
			e.giveUp(earlier, "a later write got there first")
			earlier = it // More than that one may have left the chain.
		}
		earlier = earlier.prev
	}
}

// isRetriedWrite tells a write that its client sends again if it fails.
func (it *item) isRetriedWrite() bool { return it.Writes() && !it.call.outline.Unanswered }

// doomLater marks the writes behind a failed one, and those that arrive before
// the client has been told of it.
func (e *Engine) doomLater(it *item) {
	if it.chain == nil || !it.isRetriedWrite() {
		return
	}
	for later := it.next; later != nil && !later.doomed; later = later.next {
		later.doomed = later.isRetriedWrite()
	}
	// Only the first failure reaches writes still to come. If those that it dooms
	// did too, a client that always has one unanswered would never recover.
	if it.doomed {
		return
	}
	it.doomed = true
	it.chain.failing++
	c := it.call
	c.failed = append(c.failed, it)
	c.request.Written = func() {
		for _, it := range c.failed {
			it.chain.failing--
			e.chains.trim(it.Target)
		}
	}
}
