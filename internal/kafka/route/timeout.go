package route

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"culvert/internal/clock"
	"culvert/internal/kafka/api"
	"culvert/internal/kafka/topology"
)

// This file decides what happens when a client is about to time out. As a rule
// nothing does: the client drops its connection, as it would with a broker. There
// are two exceptions, each with a function that says when and one that acts:
//
//   - One call is failed, to save the connection (deadlineOf, expire).
//   - The connection is closed, because the client's own close would go unseen
//     (closingTime, closeBeforeClient).

const (
	// usualTimeout is how long, beyond its own wait, clients wait for a request
	// that states no timeout.
	usualTimeout = 30 * time.Second
	// lastMoment is how long before that timeout a request is answered in the
	// broker's place. It is short, since a direct client would still take an answer.
	lastMoment = 400 * time.Millisecond
	// lastResort is how long beyond that timeout a request is kept at all.
	lastResort = 5 * time.Minute
)

var errHeldInVain = errors.New("its records still wait for a broker that is down, and it is about to time out")

// timeout is how long the call's client is taken to wait.
func (c *call) timeout() time.Duration {
	return cmp.Or(c.outline.Timeout, c.outline.Wait+usualTimeout)
}

// waitingSince is when the call's timeout began. A broker's throttle does not count.
func (c *call) waitingSince() clock.Instant {
	since := c.request.Arrived
	for i := range c.items {
		if it := &c.items[i]; it.state == flying {
			since = max(since, it.part.lane.MutedUntil())
		}
	}
	return since
}

// reviewDeadline fails a call whose time is up.
func (e *Engine) reviewDeadline(c *call) {
	since := c.waitingSince()
	if !e.Topology.Snapshot().Ready() && e.now().Sub(since) > c.timeout() {
		c.outlasted = e.now()
	}
	if deadline := e.deadlineOf(c, since); e.now().Before(deadline) {
		e.reviewer.RunAt(deadline)
	} else {
		e.expire(c)
	}
}

// deadlineOf returns when a call is answered in its brokers' place.
func (e *Engine) deadlineOf(c *call, since clock.Instant) clock.Instant {
	awaited := !c.own && !c.outline.Unanswered
	switch {
	case awaited && e.clientLeft:
		return since.Add(c.timeout())
	case awaited && e.errorBeatsTimeout(c):
		return cmp.Or(c.outlasted, since).Add(c.timeout() - lastMoment)
	default:
		return since.Add(c.timeout() + lastResort)
	}
}

// errorBeatsTimeout reports whether the client is better off with an error for
// this call than with dropping the connection over it.
func (e *Engine) errorBeatsTimeout(c *call) bool {
	allHarmless, allHeld, anyDead := true, true, false
	for i := range c.items {
		if it := &c.items[i]; it.state != done {
			allHarmless = allHarmless && it.isHarmless()
			allHeld = allHeld && e.isHeld(it)
			anyDead = anyDead || e.isHeld(it) && e.isDead(it.broker)
		}
	}
	switch {
	case e.ahead.stored >= c.number:
		return true // The client would repeat a batch that another broker has stored.
	case allHarmless && e.ahead.answered >= c.number:
		return true // It would lose the answers of other brokers.
	case allHeld && e.holdsUpOthers():
		return true // Nothing has left, and other brokers have work on this connection.
	default:
		// A direct client would not have sent these records, and so had no timeout.
		// If the connection is not being read, closeBeforeClient sees to them.
		return allHeld && anyDead && !e.connection.Unwatched()
	}
}

// expire fails a call, and marks the brokers of its records as overdue. Until
// they are back, failsEarly holds nothing for them that would delay others.
func (e *Engine) expire(c *call) {
	c.retireLanes() // Or else the next request would wait behind this one.
	for i := range c.items {
		it := &c.items[i]
		if it.state != done && it.HasRecords() && !slices.Contains(e.overdue, it.broker) {
			e.overdue = append(e.overdue, it.broker)
		}
	}
	e.failCall(c, "no answer in time")
}

// closeBeforeClient ends a connection with held records whose client is about to give
// up on it unseen. They would otherwise be delivered beside their retry. Errors in place
// of the close would not reach the requests that are still to be read.
func (e *Engine) closeBeforeClient() {
	if e.clientLeft || !e.connection.Unwatched() {
		return
	}
	switch at, held := e.closingTime(); {
	case !held:
	case e.now().Before(at):
		e.reviewer.RunAt(at)
	default:
		e.connection.Close(errHeldInVain)
		e.ClientLeft()
	}
}

// closingTime returns the last moment before the first of the client's timeouts,
// and whether any of its records are held.
func (e *Engine) closingTime() (at clock.Instant, held bool) {
	early := lastMoment
	for _, c := range e.calls {
		if c.own || c.outline.Unanswered {
			continue
		}
		if due := c.request.Arrived.Add(c.timeout()); at.IsZero() || due.Before(at) {
			at = due
		}
		for i := range c.items {
			it := &c.items[i]
			if it.state == flying && it.Effect == api.PlainBatch {
				early = 0 // The close makes the client repeat a batch that may be stored.
			}
			held = held || e.isHeld(it)
		}
	}
	return at.Add(-early), held
}

// isHeld reports whether an item is records that wait unsent, and have no broker that is up.
func (e *Engine) isHeld(it *item) bool {
	return it.state == waiting && it.HasRecords() && !e.Topology.Snapshot().Usable(it.broker)
}

// isDead tells a broker that is down, and not merely silent.
func (e *Engine) isDead(id int32) bool {
	b := e.Topology.Snapshot().Broker(id)
	return b != nil && b.Health.Down() && b.Health != topology.Silent
}
