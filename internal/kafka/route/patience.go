package route

import (
	"slices"
	"time"

	"culvert/internal/kafka/api"
	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/upstream"
)

// This file decides how long a request waits. The rule is that it waits as long
// as its client would have, unless its connection breaks or its leader moves.
// An early error is given only where it frees other brokers' work on the same
// connection, and cannot double or reorder a record. What happens at the client's
// own timeout stands in timeout.go.

const (
	// A call is looked at from the age of reviewAfter on, every reviewEvery.
	reviewAfter = time.Second
	reviewEvery = 250 * time.Millisecond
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
