package route

import (
	"slices"
	"time"

	"culvert/internal/kafka/api"
	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/upstream"
	"culvert/internal/kafka/wire"
	"culvert/internal/observe"
)

// part is the items of one call that travel in one request.
type part struct {
	upstream.Request
	engine  *Engine
	call    *Call
	lane    *upstream.Lane
	items   []int
	oneItem [1]int
	began   time.Time
	// outrun tells that the items were offered to another broker too. The first
	// answer counts.
	outrun bool
}

// dispatch sends whatever can leave, in order of arrival.
func (e *Engine) dispatch() {
	for i := 0; i < len(e.calls); {
		c := e.calls[i]
		if len(c.parts) > 0 {
			e.race(c)
		}
		if c.waiting > 0 {
			e.split(c)
		}
		if c.open > 0 { // otherwise it has left the list
			i++
		}
	}
}

// split sends the waiting items of a call, one part for each lane.
func (e *Engine) split(c *Call) {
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
			p := &part{engine: e, call: c, lane: lane, began: e.now(), Request: upstream.Request{Repeatable: true}}
			p.items, at, parts = p.oneItem[:0], len(parts), append(parts, p)
		}
		p := parts[at]
		p.items, p.Repeatable = append(p.items, i), p.Repeatable && it.Repeatable
		it.lane, it.broker, it.looked = lane, lane.Broker(), false
		e.setState(it, flying)
	}
	for _, p := range parts {
		e.send(p)
	}
}

func (e *Engine) send(p *part) {
	c := p.call
	p.API, p.Handler, p.Wait, p.Limit = c.API, p, c.outline.Wait, c.outline.Wait+defaultSilence
	if c.outline.Deadline > 0 {
		p.Limit = c.outline.Deadline
	}
	p.Message = wire.NewRequest(c.API, c.clientID)
	c.Plan.Request(p.Message, p.items)
	p.lane.Send(&p.Request)

	if broker := p.broker(); c.Broker == observe.NoBroker || len(p.items) == len(c.items) {
		c.Broker = broker
	} else if c.Broker != broker {
		c.Broker = observe.ManyBrokers
	}
	if !slices.ContainsFunc(p.items, func(i int) bool { return !c.items[i].mayRace() }) {
		c.parts = append(c.parts, p)
		e.dispatcher.By(p.raceAt())
	}
}

// broker returns the part's broker for reports, in which a seed has no id.
func (p *part) broker() int32 { return max(p.lane.Broker(), observe.NoBroker) }

func (it *item) mayRace() bool { return it.Target.Route == api.Any && it.Repeatable && !it.Write }

// raceAt grows steeply, so that a request that is slow everywhere is not sent everywhere.
func (p *part) raceAt() time.Time {
	return p.began.Add(upstream.RaceAfter << (2 * min(len(p.call.parts)-1, 4)))
}

// race offers a read that any broker can answer to one more.
func (e *Engine) race(c *Call) {
	p := c.parts[len(c.parts)-1]
	if p.outrun || p.Handler == nil || !e.dispatcher.Reached(p.raceAt()) {
		return
	}
	p.outrun = true
	for _, i := range p.items {
		if it := &c.items[i]; it.state == flying {
			e.setState(it, waiting)
		}
	}
}

// place returns the lane on which an item can leave now. Otherwise it sees to
// it that the item gets further, or fails it.
func (e *Engine) place(it *item) *upstream.Lane {
	if it.doomed {
		e.giveUp(it, "an earlier write failed")
		return nil
	}
	if !it.hasTurn() || !e.dispatcher.Reached(it.NotBefore) {
		return nil
	}
	brokers := e.pool.Topology.Snapshot()
	switch it.Target.Route {
	case api.Any:
		return e.anyLane(it)
	case api.Pinned:
		return e.pinnedLane(it, brokers)
	case api.Controller:
		return e.controllerLane(it, brokers)
	}

	id, known := e.resolve(it.Target)
	switch {
	case known && brokers.Usable(id):
		if it.chain.admits(id) {
			return e.pool.Lane(brokers.Broker(id), upstream.Main)
		}
	case !it.looked && (!known || brokers.Ready()):
		// A route to a broker that is down may just be old.
		e.find(it)
	case known:
		it.broker = id
		e.giveUp(it, "its broker is down")
	default:
		e.retry(it, "its route keeps changing")
	}
	return nil
}

func (e *Engine) resolve(target api.Target) (id int32, known bool) {
	switch target.Route {
	case api.Leader:
		leader, known := e.pool.Topology.Leader(target.TopicPartition)
		return leader.ID, known
	case api.Group, api.Transaction:
		return e.pool.Topology.Coordinator(coordinatorKey(target))
	}
	return target.Broker, true
}

func coordinatorKey(target api.Target) topology.CoordinatorKey {
	if target.Route == api.Transaction {
		return topology.CoordinatorKey{Type: 1, Key: target.Key}
	}
	return topology.CoordinatorKey{Key: target.Key}
}

func (e *Engine) anyLane(it *item) *upstream.Lane {
	lane, again := e.pool.Any(it.Repeatable)
	if lane != nil {
		return lane
	}
	e.dispatcher.By(again)
	if e.pool.Topology.Snapshot().Ready() {
		return nil
	}
	it.StartClock(e.now())
	if it.Exhausted(e.now()) {
		e.giveUp(it, "no broker answers")
	}
	return nil
}

func (e *Engine) pinnedLane(it *item, brokers *topology.Snapshot) *upstream.Lane {
	if brokers.Usable(e.pinned) {
		return e.pool.Lane(brokers.Broker(e.pinned), upstream.Main)
	}
	lane := e.anyLane(it)
	if lane == nil {
		return nil
	}
	if e.pinned = lane.Broker(); !brokers.Usable(e.pinned) {
		return lane
	}
	return e.pool.Lane(brokers.Broker(e.pinned), upstream.Main)
}

// controllerLane prefers the broker that Metadata names. Under KRaft that is a
// random one and all of them forward, so a slow one is not waited for unless
// another has refused.
func (e *Engine) controllerLane(it *item, brokers *topology.Snapshot) *upstream.Lane {
	if !it.looked && (it.refused || len(brokers.Listed()) == 0) {
		e.find(it)
		return nil
	}
	if brokers.Usable(brokers.Controller) && (it.refused || !e.dispatcher.Reached(it.call.arrived.Add(upstream.RaceAfter))) {
		lane := e.pool.Lane(brokers.Broker(brokers.Controller), upstream.Main)
		if it.refused || lane.Ready(it.Repeatable) {
			return lane
		}
		lane.Warm()
		return nil
	}
	return e.anyLane(it)
}
