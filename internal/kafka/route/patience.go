package route

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"culvert/internal/kafka/api"
	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/upstream"
)

// This file decides how long a request waits. The rule is that it waits as long
// as its client would have, unless its connection breaks or its leader moves.
// An early error is given only where it frees other brokers' work on the same
// connection, and cannot double or reorder a record.

const (
	// A call is looked at from the age of reviewAfter on, every reviewEvery.
	reviewAfter = time.Second
	reviewEvery = 250 * time.Millisecond
	// usualTimeout is how long, beyond its own wait, clients wait for a request
	// that states no timeout.
	usualTimeout = 30 * time.Second
	// lastMoment is how long before that timeout a request is answered in the
	// broker's place. It is short, since a direct client would still take an answer.
	lastMoment = 400 * time.Millisecond
	// lastResort is how long beyond that timeout a request is kept at all.
	lastResort = 5 * time.Minute
)

// ahead records how far the client's later work has got while earlier work waits.
type ahead struct {
	calls    uint64 // This is the number of the latest call.
	answered uint64 // A broker has answered an item of this call.
	stored   uint64 // A broker has stored a PlainBatch of this call.
}

func (a *ahead) note(it *item) {
	a.answered = max(a.answered, it.call.number)
	if it.Effect == api.PlainBatch && it.Code == 0 {
		a.stored = max(a.stored, it.call.number)
	}
}

// isHarmless reports whether the client can repeat the item after any error,
// with no trace in the cluster.
func (it *item) isHarmless() bool { return it.Effect == api.Read || it.Effect == api.IdempotentBatch }

// holdsUpOthers reports whether to wait for one broker may delay the work of
// another that could do it.
func (e *Engine) holdsUpOthers() bool { return e.locator.Shared() && e.Topology.Snapshot().Ready() }

// failsEarly reports whether an item whose broker is down gets an error now.
func (e *Engine) failsEarly(it *item, at Location) bool {
	switch {
	case it.call.outline.Unanswered:
		return e.Pool.Barred() // Its client would never know to send it again.
	case e.clientLeft || e.Pool.Barred():
		return true // The client sends it again on its next connection.
	case at.Broker == nil:
		// The client must learn that there is no leader, and then holds its records itself.
		return !it.HasRecords() || e.Topology.Snapshot().Ready()
	case slices.Contains(e.overdue, at.Broker.ID) && e.holdsUpOthers():
		return true // What was sent behind the request that ran out of time is nearly as old.
	case it.isHarmless() && e.holdsUpOthers():
		return true
	}
	// A direct client keeps its records back while it cannot connect, which uses
	// up no retry and keeps their order. Its other requests fail.
	return at.Broker.Health != topology.Silent && !it.HasRecords()
}

// holdOrFail deals with an unsent item whose broker is down.
func (e *Engine) holdOrFail(it *item, at Location) {
	why := "it has no leader or coordinator"
	if at.Broker != nil {
		it.broker, why = at.Broker.ID, "its broker is down"
	}
	if e.failsEarly(it, at) {
		e.giveUp(it, why)
		return
	}
	e.noteLate(it)
	if at.Broker == nil && it.call.outline.Unanswered {
		e.connection.HangUp(why)
	}
}

// review looks at the calls that take long.
func (e *Engine) review() {
	if len(e.calls) == 0 {
		return
	}
	if due := e.calls[0].request.Arrived.Add(reviewAfter); e.now().Before(due) {
		e.reviewer.RunAt(due)
		return
	}
	before := len(e.calls)
	for _, c := range slices.Clone(e.calls) {
		if c.open > 0 {
			e.reviewNeeds(c)
			e.reviewDeadline(c)
		}
	}
	if len(e.calls) == before { // Otherwise the answers that have just become due leave first.
		e.closeBeforeClient()
	}
	e.reviewer.RunAt(e.now().Add(reviewEvery))
}

var errHeldInVain = errors.New("its records have waited for a broker that is down for as long as it would")

// closeBeforeClient ends a connection with held records whose client is about to give
// up on it unseen. They would otherwise be delivered beside their retry. Errors in place
// of the close would not reach the requests that are still to be read.
func (e *Engine) closeBeforeClient() {
	if e.clientLeft || !e.connection.Unwatched() {
		return
	}
	var deadline time.Time
	held, early := false, lastMoment
	for _, c := range e.calls {
		if c.own || c.outline.Unanswered {
			continue
		}
		if due := c.request.Arrived.Add(c.timeout()); deadline.IsZero() || due.Before(deadline) {
			deadline = due
		}
		for i := range c.items {
			it := &c.items[i]
			if it.state == flying && it.Effect == api.PlainBatch {
				early = 0 // The close makes the client repeat a batch that may be stored.
			}
			held = held || e.isHeld(it)
		}
	}
	switch deadline = deadline.Add(-early); {
	case !held:
	case e.now().Before(deadline):
		e.reviewer.RunAt(deadline)
	default:
		e.connection.Close(errHeldInVain)
		e.ClientLeft()
	}
}

// timeout is how long the call's client is taken to wait.
func (c *call) timeout() time.Duration {
	return cmp.Or(c.outline.Timeout, c.outline.Wait+usualTimeout)
}

// reviewNeeds looks for new leaders behind the stuck lanes, and tells those which
// parts they need not wait for.
func (e *Engine) reviewNeeds(c *call) {
	needs := map[*part]upstream.Need{}
	for i := range c.items {
		it := &c.items[i]
		if it.state != flying {
			continue
		}
		at := Location{Outcome: Pending}
		if it.isLocated() && it.part.lane.Stuck() {
			at = e.locator.Locate(it.Target, upstream.Main, &it.search, e.reviewer)
		}
		if need, seen := needs[it.part]; e.isExpendable(it, at) && (!seen || need == upstream.Expendable) {
			needs[it.part] = upstream.Expendable
		} else {
			needs[it.part] = upstream.Needed
		}
	}
	for p, need := range needs {
		p.Need = need
	}
}

// isExpendable reports whether it would be right to stop waiting for the answer
// to an item, on a lane that is stuck.
func (e *Engine) isExpendable(it *item, at Location) bool {
	switch {
	case e.clientLeft && !it.call.outline.Unanswered:
		return true
	case !it.isLocated():
		return it.Repeatable || it.Target.Route == api.Sticky // Only telemetry is sticky.
	case at.Outcome == Found:
		return at.Broker.ID != it.broker
	case at.Outcome == Down:
		return it.Effect != api.PlainBatch && e.failsEarly(it, at)
	}
	return at.Outcome == Refused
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

// reviewDeadline answers a call just before its client would drop the connection over
// it, if that would cost the answers of other brokers. It also does so for records whose
// broker is dead, over which a direct client would not have had a timeout at all.
func (e *Engine) reviewDeadline(c *call) {
	since, harmless, held, dead := c.request.Arrived, true, true, false
	for i := range c.items {
		it := &c.items[i]
		harmless = harmless && (it.state == done || it.isHarmless())
		held = held && (it.state == done || e.isHeld(it))
		dead = dead || e.isHeld(it) && e.isDead(it.broker)
		if it.state == flying && it.part.lane.MutedUntil().After(since) {
			since = it.part.lane.MutedUntil()
		}
	}
	timeout := c.timeout()
	if !e.Topology.Snapshot().Ready() && e.now().Sub(since) > timeout {
		c.outlasted = e.now()
	}
	deadline := since.Add(timeout + lastResort)
	switch {
	case c.own || c.outline.Unanswered:
	case e.clientLeft:
		deadline = since.Add(timeout)
	case held && (e.holdsUpOthers() || dead && !e.connection.Unwatched()), e.ahead.stored >= c.number, harmless && e.ahead.answered >= c.number:
		deadline = cmp.Or(c.outlasted, since).Add(timeout - lastMoment)
	}
	if e.now().Before(deadline) {
		e.reviewer.RunAt(deadline)
		return
	}
	c.retireLanes() // Or else the next request would wait behind this one.
	for i := range c.items {
		it := &c.items[i]
		if it.state != done && it.HasRecords() && !slices.Contains(e.overdue, it.broker) {
			e.overdue = append(e.overdue, it.broker)
		}
	}
	e.failCall(c, "no answer in time")
}
