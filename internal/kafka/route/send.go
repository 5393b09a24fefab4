package route

import (
	"slices"

	"culvert/internal/clock"
	"culvert/internal/kafka/api"
	"culvert/internal/kafka/upstream"
	"culvert/internal/kafka/wire"
	"culvert/internal/observe"
)

// part is the items of one call that travel in one request.
type part struct {
	upstream.Request
	engine  *Engine
	call    *call
	lane    *upstream.Lane
	items   []int
	oneItem [1]int
	began   clock.Instant
	// outrun tells that the items were offered to another broker too. The first
	// answer counts.
	outrun bool
	fare   fare
}

// sendWaiting sends whatever can leave now, in order of arrival.
func (e *Engine) sendWaiting() {
	for i := 0; i < len(e.calls); {
		c := e.calls[i]
		if len(c.racers) > 0 {
			e.race(c)
		}
		if c.waiting > 0 {
			e.split(c)
		}
		if c.open > 0 { // Otherwise it has left the list.
			i++
		}
	}
}

// split sends the waiting items of a call, one part for each lane.
func (e *Engine) split(c *call) {
	var room [4]*part
	parts := room[:0]
	for i := range c.items {
		it := &c.items[i]
		if it.state != waiting {
			continue
		}
		lane := e.place(it)
		if lane == nil {
			continue
		}
		at := slices.IndexFunc(parts, func(p *part) bool { return p.lane == lane })
		if at < 0 {
			p := c.newPart()
			p.engine, p.call, p.lane, p.began, p.Repeatable = e, c, lane, e.now(), true
			p.items, at, parts = p.oneItem[:0], len(parts), append(parts, p)
		}
		p := parts[at]
		p.items, p.Repeatable = append(p.items, i), p.Repeatable && it.Repeatable && it.isHarmless()
		it.part, it.broker = p, lane.Broker()
		it.search.Attempted()
		e.setState(it, flying)
	}
	for _, p := range parts {
		e.send(p)
	}
}

func (c *call) newPart() *part {
	if c.onePart.call == nil {
		return &c.onePart
	}
	return new(part)
}

func (e *Engine) send(p *part) {
	c, r := p.call, p.call.request
	p.API, p.Handler, p.Wait = r.API, p, c.outline.Wait
	p.Message = wire.NewRequest(r.API, c.clientID)
	c.plan.AppendPart(p.Message, p.items)
	r.Encoded(p.Message)
	p.lane.Send(&p.Request)

	if broker := p.broker(); r.Broker == observe.NoBroker || len(p.items) == len(c.items) {
		r.Broker = broker
	} else if r.Broker != broker {
		r.Broker = observe.ManyBrokers
	}
	// A wide request is slow at any broker, and to race it would pass that on to the clients of all.
	if !r.IsWide() && !slices.ContainsFunc(p.items, func(i int) bool { return !c.items[i].mayRace() }) {
		c.racers = append(c.racers, p)
		e.sender.RunAt(p.raceAt())
	}
}

// broker returns the part's broker for reports, in which a seed has no id.
func (p *part) broker() int32 { return max(p.lane.Broker(), observe.NoBroker) }

func (it *item) mayRace() bool { return it.Target.Route == api.Any && it.Repeatable && !it.Writes() }

// raceAt grows steeply, so that a request that is slow everywhere is not sent everywhere.
func (p *part) raceAt() clock.Instant {
	return p.began.Add(upstream.RaceAfter << (2 * min(len(p.call.racers)-1, 4)))
}

// race offers a read that any broker can answer to one more.
func (e *Engine) race(c *call) {
	p := c.racers[len(c.racers)-1]
	if p.outrun || p.Handler == nil {
		return
	}
	if e.now().Before(p.raceAt()) {
		e.sender.RunAt(p.raceAt())
		return
	}
	fare := withheld
	if !p.lane.ShortOfMemory() && e.Topology.Snapshot().AnyOutruns(e.now().Sub(p.began)) {
		fare = e.payFare()
	}
	if fare == withheld {
		e.sender.RunAt(e.now().Add(upstream.RaceAfter))
		return
	}
	p.outrun, p.Need = true, upstream.Expendable
	for _, i := range p.items {
		if it := &c.items[i]; it.state == flying {
			e.setState(it, waiting)
		}
	}
}

// place returns the lane on which an item can leave now. Otherwise it sees to
// it that the item gets further, or fails it.
func (e *Engine) place(it *item) *upstream.Lane {
	switch {
	case it.doomed:
		e.giveUp(it, "an earlier write failed")
		return nil
	case !it.hasTurn():
		return nil
	case !it.isLocated() && e.now().Before(it.search.NotBefore):
		e.sender.RunAt(it.search.NotBefore)
		return nil
	}
	switch it.Target.Route {
	case api.Any:
		return e.anyLane(it)
	case api.Sticky:
		return e.stickyLane(it)
	case api.Controller:
		return e.controllerLane(it)
	default:
		return e.ownersLane(it)
	}
}

// isLocated tells an item that only one broker can take.
func (it *item) isLocated() bool { return it.Target.Route > api.Controller }

func (e *Engine) ownersLane(it *item) *upstream.Lane {
	at := e.locator.Locate(it.Target, upstream.Main, &it.search, e.sender)
	switch at.Outcome {
	case Found:
		return e.laneTo(it, at)
	case Refused:
		e.refuse(it, at.Code)
	case Down:
		e.holdOrFail(it, at)
	case Pending:
	}
	return nil
}

// laneTo returns the lane to an item's broker, unless order keeps the item from it.
func (e *Engine) laneTo(it *item, at Location) *upstream.Lane {
	e.overdue = slices.DeleteFunc(e.overdue, func(id int32) bool { return id == at.Broker.ID })
	yieldUntil := e.askHolds(it)
	switch {
	case e.isRedirected(it) && it.chain.stored.by != at.Broker.ID && it.chain.flying == 0, e.isForsaken(it, at.Broker.ID):
		e.redirect(it, wire.Leader{ID: at.Broker.ID, Epoch: at.Epoch})
	case e.now().Before(yieldUntil):
		e.sender.RunAt(e.now().Add(yieldEvery))
	case it.chain.admits(at.Broker.ID):
		return e.Pool.Lane(at.Broker, upstream.Main)
	default:
		e.noteLate(it) // It waits for the former leader's answers.
	}
	return nil
}

func (e *Engine) anyLane(it *item) *upstream.Lane {
	lane, again := e.Pool.Any(it.Repeatable, e.locator.home())
	switch {
	case lane != nil:
		return lane
	case e.Pool.Barred():
		e.giveUp(it, upstream.ErrBarred.Error())
	case e.clientLeft && !it.call.own && !e.Topology.Snapshot().Ready():
		e.giveUp(it, "the client has left")
	case e.Topology.Snapshot().MayAnswer():
		e.sender.RunAt(again)
	default:
		e.retry(it, "no broker can be reached")
		e.sender.RunAt(it.search.NotBefore)
	}
	return nil
}

func (e *Engine) stickyLane(it *item) *upstream.Lane {
	brokers := e.Topology.Snapshot()
	if !brokers.Usable(e.sticky) {
		lane := e.anyLane(it)
		if lane == nil {
			return nil
		}
		e.sticky = lane.Broker()
		if !brokers.Usable(e.sticky) {
			return lane
		}
	}
	return e.Pool.Lane(brokers.Broker(e.sticky), upstream.Main)
}

// controllerLane prefers the broker that Metadata names. Under KRaft that is a
// random one and all of them forward, so a slow one is not waited for unless
// another has refused.
func (e *Engine) controllerLane(it *item) *upstream.Lane {
	brokers := e.Topology.Snapshot()
	if !it.search.Confirmed() && (it.refused || len(brokers.Listed()) == 0) && brokers.MayAnswer() {
		e.locator.Ask(it.Target, &it.search, e.sender)
		return nil
	}
	patience := it.call.request.Arrived.Add(upstream.RaceAfter)
	controller := e.Topology.Controller()
	if !brokers.Usable(controller) || !it.refused && !e.now().Before(patience) {
		return e.anyLane(it)
	}
	lane := e.Pool.Lane(brokers.Broker(controller), upstream.Main)
	if it.refused || lane.Ready(it.Repeatable) {
		return lane
	}
	lane.Warm()
	e.sender.RunAt(patience)
	return nil
}
