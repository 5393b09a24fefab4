package route

import (
	"fmt"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/api"
	"culvert/internal/kafka/upstream"
	"culvert/internal/kafka/wire"
	"culvert/internal/observe"
)

// maxStrikes bounds resends of a request that may itself be what ends lanes. A
// lane that dies within quickLoss of the request is one strike, and one that
// stalls on it is two.
const (
	maxStrikes = 3
	quickLoss  = time.Second
)

// Answered implements upstream.Handler.
func (p *part) Answered(body wire.Body) (time.Duration, error) {
	e, c := p.engine, p.call
	if c.open == 0 {
		return 0, nil
	}
	throttle, err := c.Plan.Response(body, p.lane.Broker(), p.items)
	if err != nil {
		return 0, err
	}
	p.Handler = nil
	report := p.report(0)
	for _, i := range p.items {
		it := &c.items[i]
		if report.Code == 0 {
			report.Code = it.Code
		}
		if it.state == flying || p.outrun && it.state != done {
			e.judge(it, p.lane.Broker())
		}
	}
	e.pool.Observer.Part(report)
	return throttle, nil
}

func (p *part) report(code int16) observe.Request {
	api := p.call.API
	return observe.Request{API: api.Name(), Version: api.Version, Broker: p.broker(), Duration: p.engine.now().Sub(p.began), Code: code}
}

// Lost implements upstream.Handler.
func (p *part) Lost(loss upstream.Loss) {
	e, c := p.engine, p.call
	if loss.Sent {
		e.pool.Observer.Part(p.report(kerr.NetworkException.Code))
	}
	if p.Handler = nil; p.outrun {
		return
	}
	resent := false
	for _, i := range p.items {
		it := &c.items[i]
		if it.state != flying {
			continue
		}
		if loss.Sent {
			it.ambiguous = true
			switch {
			case loss.Stalled:
				it.strikes += 2
			case e.now().Sub(p.began) < quickLoss:
				it.strikes++
			default:
				it.Backoff = Backoff{} // a long wait was cut, which is no run of failures
			}
		}
		if e.mayResend(it, Facts{Sent: loss.Sent}) && it.strikes <= maxStrikes {
			e.retry(it, loss.Err.Error())
			resent = resent || loss.Sent && it.state == waiting
		} else {
			e.giveUp(it, loss.Err.Error())
		}
	}
	if resent {
		e.fault(observe.Resent, p.lane.Broker(), c.API.Name())
	}
}

func (e *Engine) mayResend(it *item, facts Facts) bool {
	facts.Repeatable = it.Repeatable
	facts.RefusalProvesNothing = facts.RefusalProvesNothing && it.Write
	return e.resend(facts)
}

// judge acts on a broker's answer for one item.
func (e *Engine) judge(it *item, broker int32) {
	if it.Code == 0 {
		e.accept(it)
		return
	}
	facts, moved := e.learn(it, broker)
	switch {
	case facts.Refused && e.mayResend(it, facts):
		if !it.refused && it.Target.Route != api.Controller {
			e.fault(moved, it.broker, it.call.API.Name())
		}
		it.refused, it.ambiguous = true, it.ambiguous || facts.RefusalProvesNothing && it.Write
		e.retry(it, wire.ErrorName(it.Code))
	case it.Code == kerr.OutOfOrderSequenceNumber.Code && it.behindReplay():
		e.retry(it, wire.ErrorName(it.Code)) // the gap closes when the earlier batch is replayed
	case facts.Refused:
		e.fault(observe.Surfaced, it.broker, it.call.API.Name()+": "+wire.ErrorName(it.Code))
		it.doomLater()
		fallthrough
	default:
		e.accept(it)
	}
}

// learn drops a route that an error code has proved wrong, and says whether the
// code is a refusal.
func (e *Engine) learn(it *item, broker int32) (Facts, observe.FaultKind) {
	facts, routes := Facts{Sent: true}, e.pool.Topology
	switch it.Target.Route {
	case api.Leader:
		facts.Refused = WrongLeader(it.Code)
		facts.RefusalProvesNothing = it.RefusalProvesNothing && it.Code == kerr.NotLeaderForPartition.Code
		if facts.Refused || WrongEpoch(it.Code) || it.Code == kerr.KafkaStorageError.Code {
			routes.LeaderRefused(it.Target.TopicPartition, broker, usableHint(it.Hint))
		}
		return facts, observe.LeaderMoved
	case api.Group, api.Transaction:
		// A coordinator also says that it is not available when it could not
		// confirm its own write.
		facts.RefusalProvesNothing = it.Code == kerr.CoordinatorNotAvailable.Code
		moved := facts.RefusalProvesNothing || it.Code == kerr.NotCoordinator.Code
		if facts.Refused = moved || it.Code == kerr.CoordinatorLoadInProgress.Code; moved {
			routes.CoordinatorRefused(coordinatorKey(it.Target), broker)
		}
	case api.Controller:
		facts.Refused = it.Code == kerr.NotController.Code
	}
	return facts, observe.CoordinatorMoved
}

func usableHint(hint wire.Leader) wire.Leader {
	if hint.Epoch > 0 {
		return hint
	}
	return wire.NoLeader
}

// WrongLeader reports whether a code says that the broker does not lead the
// partition. A broker that has never heard of it says so too, and a lookup then
// tells whether it exists.
func WrongLeader(code int16) bool {
	return code == kerr.NotLeaderForPartition.Code || code == kerr.LeaderNotAvailable.Code ||
		code == kerr.UnknownTopicOrPartition.Code || code == kerr.UnknownTopicID.Code
}

// WrongEpoch reports whether a code says that the broker's leader epoch is not
// the request's.
func WrongEpoch(code int16) bool {
	return code == kerr.FencedLeaderEpoch.Code || code == kerr.UnknownLeaderEpoch.Code
}

// retry puts an item back in line, unless its time is up.
func (e *Engine) retry(it *item, why string) {
	it.StartClock(e.now())
	// A commit that is repeated after its client has left could overwrite one
	// from the client's next connection.
	if e.gone && it.call.API.Key != kmsg.Produce.Int16() && !it.call.isLookup() || it.Exhausted(e.now()) {
		e.giveUp(it, why)
		return
	}
	it.Failed(e.now())
	it.looked = false
	e.setState(it, waiting)
}

// accept makes an item's code final. After an ambiguous attempt, an error that
// invites a retry would claim that nothing was written, so it is replaced.
func (e *Engine) accept(it *item) {
	if down := it.call.Down; it.Code != 0 && it.ambiguous && it.Write && down.Ambiguous != down.Unsent &&
		kerr.IsRetriable(kerr.ErrorForCode(it.Code)) {
		e.giveUp(it, wire.ErrorName(it.Code))
		return
	}
	e.overtake(it)
	e.setState(it, done)
}

// giveUp answers for an item in the broker's stead.
func (e *Engine) giveUp(it *item, why string) {
	c := it.call
	if it.Code = c.Down.Unsent; it.ambiguous {
		it.Code = c.Down.Ambiguous
		e.overtake(it)
	}
	c.Plan.Fail(it.index, it.Code)
	if !c.surfaced && !c.isLookup() && (!e.gone || c.outline.Unanswered) {
		c.surfaced = true
		e.fault(observe.Surfaced, it.broker, fmt.Sprintf("%s: %s (%s)", c.API.Name(), wire.ErrorName(it.Code), why))
	}
	it.doomLater()
	e.setState(it, done)
}

func (e *Engine) fault(kind observe.FaultKind, broker int32, detail string) {
	fault := observe.Fault{Kind: kind, Detail: detail}
	if broker >= 0 {
		fault.Broker = strconv.Itoa(int(broker))
	}
	e.pool.Observer.Fault(fault)
}
