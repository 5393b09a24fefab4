package route

import (
	"errors"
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
// lane that breaks within quickLoss of the request is one strike.
const (
	maxStrikes = 3
	quickLoss  = time.Second
)

// Answered implements upstream.Handler. It holds the stages learn and present.
func (p *part) Answered(body wire.Body) (time.Duration, error) {
	e, c := p.engine, p.call
	if c.open == 0 {
		return 0, nil
	}
	answer, err := c.plan.Read(body, p.lane.Broker(), p.items)
	if err == nil {
		err = e.Learn(answer)
	}
	if err != nil {
		return 0, err
	}
	if answer.Response != nil && !c.own {
		e.Client.View.Present(answer)
	}
	throttle, err := c.plan.Take(answer, p.items)
	if err != nil {
		return 0, err
	}
	if answer.Response != nil && !c.own {
		c.request.Keep(body.Frame)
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
	if c.open > 0 {
		c.request.AnswerMemory.Park()
	}
	e.Observer.Part(report)
	return throttle, nil
}

// Learn gives the topology what an answer says about brokers, leaders and coordinators.
func (c Config) Learn(answer api.Answer) error {
	switch resp := answer.Response.(type) {
	case *kmsg.MetadataResponse:
		c.noteTopics(answer.Request, resp)
		return c.Topology.LearnMetadata(answer.Broker, resp)
	case *kmsg.FindCoordinatorResponse:
		c.Topology.LearnCoordinators(answer.Request.(*kmsg.FindCoordinatorRequest), resp)
	}
	return nil
}

// noteTopics reports that the client uses the topics that it has asked for by
// name. While their leaders are gone, to ask is all that it does.
func (c Config) noteTopics(req kmsg.Request, resp *kmsg.MetadataResponse) {
	if asked, known := req.(*kmsg.MetadataRequest); !known || len(asked.Topics) == 0 {
		return
	}
	for i := range resp.Topics {
		if topic := &resp.Topics[i]; topic.ErrorCode == 0 {
			c.Observer.Topic(wire.Text(topic.Topic))
		}
	}
}

func (p *part) report(code int16) observe.Request {
	return observe.Request{API: p.API.Name(), Version: p.API.Version, Broker: p.broker(), Duration: p.engine.now().Sub(p.began), Code: code}
}

// Lost implements upstream.Handler.
func (p *part) Lost(loss upstream.Loss) {
	e, c := p.engine, p.call
	if loss.Sent {
		e.Observer.Part(p.report(kerr.NetworkException.Code))
	}
	p.Handler = nil
	if p.outrun {
		return
	}
	resent := false
	for _, i := range p.items {
		if it := &c.items[i]; it.state == flying {
			e.lose(it, loss)
			resent = resent || loss.Sent && it.state == waiting
		}
	}
	if resent {
		e.fault(observe.Resent, p.lane.Broker(), c.items[p.items[0]].Target, p.API.Name())
	}
}

// lose acts on an attempt that got no answer.
func (e *Engine) lose(it *item, loss upstream.Loss) {
	it.ambiguous = it.ambiguous || loss.Sent
	quick := e.now().Sub(it.part.began) < quickLoss
	if loss.Sent && quick && !loss.Silence {
		it.strikes++
	}
	if loss.Silence || !quick || !loss.Sent && it.HasRecords() {
		// Only failures that come thick and fast end an item. A wait that was cut
		// is none, and records wait for a connection for as long as their client does.
		it.search.Forgive()
	}
	again := it.strikes <= maxStrikes && !errors.Is(loss.Err, upstream.ErrBarred) && e.decideResend(it, Facts{Sent: loss.Sent})
	if again {
		e.retry(it, loss.Err.Error())
	} else {
		e.giveUp(it, loss.Err.Error())
	}
}

func (e *Engine) mayResend(it *item, facts Facts) bool {
	facts.Repeatable = it.Repeatable
	facts.RefusalProvesNothing = facts.RefusalProvesNothing && it.Writes()
	return e.resend(facts)
}

// judge acts on a broker's answer for one item.
func (e *Engine) judge(it *item, broker int32) {
	e.ahead.note(it)
	if it.Code == 0 {
		if it.HasRecords() {
			it.chain.stored = stored{broker, e.now()}
		}
		e.accept(it)
		return
	}
	facts, name := factsOf(it), wire.ErrorName(it.Code)
	if it.deniesRoute() {
		e.locator.Denied(it.Target, broker, usableHint(it.Hint), &it.search, e.sender)
	}
	if it.Code == kerr.NotLeaderForPartition.Code && e.isRedirected(it) {
		e.passOnMove(it)
		return
	}
	again := facts.Refused && e.decideResend(it, facts)
	switch {
	case again:
		if !it.refused && it.Target.Route == api.Leader {
			e.fault(observe.LeaderMoved, it.broker, it.Target, it.call.request.Name())
		} else if !it.refused && it.isLocated() {
			e.fault(observe.CoordinatorMoved, it.broker, it.Target, it.call.request.Name())
		}
		it.refused, it.ambiguous = true, it.ambiguous || facts.RefusalProvesNothing && it.Writes()
		e.retry(it, name)
	case it.Code == kerr.OutOfOrderSequenceNumber.Code && it.behindReplay():
		e.retry(it, name) // The gap closes when the earlier batch is replayed.
	case it.Code == kerr.OutOfOrderSequenceNumber.Code && it.doomed:
		// The gap is the earlier batch's, whose error the client gets too. Told of it,
		// librdkafka takes a new epoch, and stores again what it had sent without an answer.
		e.giveUp(it, "an earlier write failed")
	case facts.Refused, it.Effect == api.IdempotentBatch && kerr.IsRetriable(kerr.ErrorForCode(it.Code)):
		if facts.Refused {
			e.fault(observe.Surfaced, it.broker, it.Target, it.call.request.Name()+": "+name)
		}
		e.doomLater(it) // The client will send it again, and later writes must not land before that.
		e.accept(it)
	default:
		e.accept(it)
	}
}

// factsOf says whether an item's error code is a refusal, and what that proves.
func factsOf(it *item) Facts {
	facts := Facts{Sent: true}
	switch it.Target.Route {
	case api.Leader:
		facts.Refused = WrongLeader(it.Code)
		facts.RefusalProvesNothing = it.RefusalProvesNothing && it.Code == kerr.NotLeaderForPartition.Code
	case api.Group, api.Transaction:
		facts.Refused = it.deniesRoute() || it.Code == kerr.CoordinatorLoadInProgress.Code
		// A coordinator also says that it is not available when it could not
		// confirm its own write.
		facts.RefusalProvesNothing = it.Code == kerr.CoordinatorNotAvailable.Code ||
			it.RefusalProvesNothing && it.Code == kerr.NotCoordinator.Code
	case api.Controller:
		facts.Refused = it.Code == kerr.NotController.Code
	}
	return facts
}

func (it *item) deniesRoute() bool {
	switch it.Target.Route {
	case api.Leader:
		return DeniesRoute(it.Code)
	case api.Group, api.Transaction:
		return it.Code == kerr.NotCoordinator.Code || it.Code == kerr.CoordinatorNotAvailable.Code
	default:
		return false
	}
}

func usableHint(hint wire.Leader) wire.Leader {
	if hint.Epoch > 0 {
		return hint
	}
	return wire.NoLeader
}

// retry puts an item back in line, unless its time is up.
func (e *Engine) retry(it *item, why string) {
	// A client that has left sends again what was not answered, and ours could land behind that.
	mayCross := e.clientLeft && !it.call.own && !it.call.outline.Unanswered && (it.refused || it.ambiguous || !it.HasRecords())
	if mayCross || it.search.Exhausted(e.now()) {
		e.giveUp(it, why)
		return
	}
	it.search.Failed(e.now())
	e.noteLate(it)
	if it.state != waiting {
		e.setState(it, waiting)
	}
}

// refuse gives an item the error of its lookup.
func (e *Engine) refuse(it *item, code int16) {
	it.Code = code
	it.call.plan.Fail(it.index, code)
	if kerr.IsRetriable(kerr.ErrorForCode(code)) {
		e.doomLater(it)
	}
	e.accept(it)
}

// accept makes an item's code final. After an ambiguous attempt, an error that
// invites a retry would claim that nothing was written, so it is replaced.
func (e *Engine) accept(it *item) {
	if down := it.call.request.Descriptor.Down; it.Code != 0 && it.ambiguous && it.Writes() && down.Ambiguous != down.Unsent &&
		kerr.IsRetriable(kerr.ErrorForCode(it.Code)) {
		e.giveUp(it, wire.ErrorName(it.Code))
		return
	}
	e.overtake(it)
	e.setState(it, done)
}

// giveUp answers for an item in the broker's stead.
func (e *Engine) giveUp(it *item, why string) {
	c, down := it.call, it.call.request.Descriptor.Down
	it.Code = down.Unsent
	if it.ambiguous {
		it.Code = down.Ambiguous
		e.overtake(it)
	}
	c.plan.Fail(it.index, it.Code)
	if !c.surfaced && !c.own && (!e.clientLeft || c.outline.Unanswered) {
		c.surfaced = true
		e.fault(observe.Surfaced, it.broker, it.Target, fmt.Sprintf("%s: %s (%s)", c.request.Name(), wire.ErrorName(it.Code), why))
	}
	e.doomLater(it)
	e.setState(it, done)
}

func (e *Engine) fault(kind observe.FaultKind, broker int32, about api.Target, detail string) {
	fault := observe.Fault{Kind: kind, Topic: e.Topology.TopicName(about.Topic), Detail: detail}
	if broker >= 0 {
		fault.Broker = strconv.Itoa(int(broker))
	}
	e.Observer.Fault(fault)
}
