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
	broken  bool // an item came back while others were in flight
	failing int  // failed writes whose answer has not left
}

// link is an item's place in its chain.
type link struct {
	chain      *chain
	prev, next *item
	doomed     bool // an earlier write has failed
	dooms      bool // counted in the chain's failing
}

func (e *Engine) join(it *item) {
	if route := it.Target.Route; route != api.Leader && route != api.Group && route != api.Transaction {
		return
	}
	ch, made := e.chains.get(it.Target)
	if made && it.Target.Route == api.Leader {
		e.NoteTopic(it.Target.Topic)
	}
	it.link = link{chain: ch, prev: ch.last, doomed: it.Write && ch.failing > 0}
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
	e.chains.tidy(it.Target)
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
	if ch.broken = ch.flying > 0 && (ch.broken || !final); ch.flying == 0 {
		ch.lane = nil
	}
}

// behindReplay reports whether an earlier write is to be sent again.
func (it *item) behindReplay() bool {
	for earlier := it.prev; earlier != nil; earlier = earlier.prev {
		if earlier.Write && earlier.state != flying {
			return true
		}
	}
	return false
}

// overtake fails the earlier writes that were to be sent again, because it may
// have taken effect.
func (e *Engine) overtake(it *item) {
	for earlier := it.prev; it.Write && earlier != nil; {
		if earlier.Write && earlier.state != flying {
			e.giveUp(earlier, "a later write got there first")
			earlier = it // more than that one may have left the chain
		}
		earlier = earlier.prev
	}
}

// doomLater marks the writes behind a failed one. Without an answer the client
// does not retry, and what follows a lost write is better delivered.
func (it *item) doomLater() {
	if it.chain == nil || !it.Write || it.call.outline.Unanswered && it.ambiguous {
		return
	}
	// Only the first failure reaches writes still to come. If those that it dooms
	// did too, a client that always has one unanswered would never recover.
	if !it.doomed && !it.dooms && !it.call.outline.Unanswered {
		it.dooms = true
		it.chain.failing++
	}
	for later := it.next; later != nil && !later.doomed; later = later.next {
		later.doomed = later.Write
	}
}

// forgive lets writes through again, now that the client knows of a failure.
func (e *Engine) forgive(it *item) {
	if it.dooms {
		it.dooms = false
		it.chain.failing--
		e.chains.tidy(it.Target)
	}
}
