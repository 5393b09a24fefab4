package route

import (
	"culvert/internal/kafka/api"
	"culvert/internal/kafka/serial"
	"culvert/internal/kafka/topology"
)

// fare is the budget's word on one more request. It is asked once for all the items in it.
type fare uint8

const (
	unasked fare = iota
	paid
	withheld
)

func (c *Config) payFare() fare {
	granted := c.Extra.Spend()
	if granted {
		return paid
	}
	return withheld
}

// decideResend returns whether an item goes again, and pays for that if it adds
// to a broker's work. If it does not go, its client gets the error that it would
// have had directly. A client that expects no answer would never learn of that.
func (e *Engine) decideResend(it *item, facts Facts) bool {
	if !e.mayResend(it, facts) || it.call.request.IsStripped() {
		return false
	}
	if !facts.Sent || it.call.own || it.call.outline.Unanswered {
		return true
	}
	if p := it.part; p.fare == unasked {
		p.fare = e.payFare()
	}
	return it.part.fare == paid
}

// askAgain is for a lookup that follows an earlier one for the same search. Without
// credit the search makes do with what other clients learn.
func (l *Locator) askAgain(q question, s *Search, task *serial.Task) {
	if s.asking || l.Lock.Now().Before(l.withheldUntil) {
		return
	}
	fare := paid // A question that joins others costs no further request.
	queue := l.queueFor(q.target)
	if len(queue.asked) == 0 {
		fare = l.payFare()
	}
	if fare == paid {
		l.ask(q, s, task)
	} else {
		l.withheldUntil = l.Lock.Now().Add(checkEvery)
	}
}

// Awaited returns the broker that the oldest request waits for, which may be
// NoBroker. It reports false if there is no request.
func (e *Engine) Awaited() (broker int32, waits bool) {
	if len(e.calls) == 0 {
		return topology.NoBroker, false
	}
	items := e.calls[0].items
	for i := range items {
		switch it := &items[i]; {
		case it.state == waiting && it.Target.Route == api.Leader:
			leader, _ := e.locator.resolve(it.Target)
			return leader.ID, true
		case it.state != done:
			return it.broker, true
		}
	}
	return topology.NoBroker, true
}
