// Package route carries out one client's requests: it finds where each item
// goes, sends one part to each broker, and decides what goes again. It is the
// same for every API; what differs stands in their descriptors.
//
// A request enters at Engine.Start, which sends what it can at once (send.go).
// The lane reports to part.Answered or part.Lost (outcome.go). An item that has
// to wait, or to go again, leaves from Engine.sendWaiting. One that takes long
// is looked at by Engine.review (patience.go).
//
// Everything here runs under the client's serial.Lock.
package route

import (
	"slices"
	"time"

	"culvert/internal/clock"
	"culvert/internal/extra"
	"culvert/internal/kafka/api"
	"culvert/internal/kafka/serial"
	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/upstream"
	"culvert/internal/observe"
)

// tidyEvery is how often the chains that are idle are dropped.
const tidyEvery = 30 * time.Second

// Config is what every sender of one client works with.
type Config struct {
	Lock     *serial.Lock
	Topology *topology.Topology
	Pool     *upstream.Pool
	Observer *observe.Client
	Client   *api.Client
	// Extra pays for resends, races and repeated lookups.
	Extra *extra.Budget
	Holds *Holds
}

// Connection is what an Engine needs from its client's connection.
type Connection interface {
	// HangUp closes it once all answers are given, so that a client that gets none
	// refreshes its metadata.
	HangUp(why string)
	// Close closes it at once.
	Close(error)
	// Unwatched reports whether reading has paused, so that a close would go unseen.
	Unwatched() bool
}

// Engine is the api.Sender of the requests that have a Plan.
type Engine struct {
	Config
	locator    *Locator
	resend     ResendRule
	connection Connection

	calls    []*call // These are unfinished, in order of arrival.
	waiting  int     // So many of their items wait to leave.
	chains   chainTable
	sticky   int32
	ahead    ahead
	overdue  []int32 // These brokers have been down for longer than the client waits.
	lateness lateness
	// clientLeft is set once the client has disconnected. From then on only
	// records, and the lookups for them, are tried again.
	clientLeft bool

	sender, reviewer, tidier *serial.Task
}

// New returns an Engine. A nil rule means Resend.
func New(config Config, rule ResendRule, connection Connection) *Engine {
	if rule == nil {
		rule = Resend
	}
	e := &Engine{Config: config, resend: rule, connection: connection, sticky: topology.NoBroker}
	e.locator = newLocator(&e.Config, e.startOwn)
	e.sender = config.Lock.NewTask(serial.Sending, e.sendWaiting)
	e.reviewer = config.Lock.NewTask(serial.Watching, e.review)
	e.tidier = config.Lock.NewTask(serial.Watching, e.tidy)
	return e
}

// Locator returns the client's locator, which asks through this Engine.
func (e *Engine) Locator() *Locator { return e.locator }

func (e *Engine) now() clock.Instant { return e.Lock.Now() }

// Wake has the waiting items looked at again before the step ends.
func (e *Engine) Wake() {
	if e.waiting > 0 {
		e.sender.RunSoon()
	}
}

// call is the progress of one request.
type call struct {
	request  *api.Request
	plan     api.Plan
	outline  *api.Outline
	clientID string
	own      bool   // It is a lookup of Culvert's, and no request of the client's.
	number   uint64 // The client's calls are numbered in order of arrival.

	items    []item
	oneItem  [1]item // These two spare the usual request its allocations.
	onePart  part
	open     int // So many items lack a final outcome.
	waiting  int
	racers   []*part // These are its parts that another broker could answer too.
	failed   []*item // These count in their chain's failing.
	surfaced bool    // A failure of ours has been reported.
	// outlasted is when its client last proved to wait beyond its timeout while no
	// broker answered. Those that come back get that time anew.
	outlasted clock.Instant
}

// Start sends the parts of a request that can leave now.
func (e *Engine) Start(r *api.Request) error {
	e.ahead.calls++
	e.start(&call{request: r, number: e.ahead.calls})
	return nil
}

func (e *Engine) startOwn(r *api.Request) { e.start(&call{request: r, own: true}) }

func (e *Engine) start(c *call) {
	c.plan, c.outline, c.clientID = c.request.Plan, c.request.Plan.Outline(), e.Client.ClientID
	c.open = len(c.outline.Items)
	if c.open == 0 {
		c.request.Done(c.request.Refusal.Code)
		return
	}
	c.items = c.oneItem[:]
	if c.open > 1 {
		c.items = make([]item, c.open)
	}
	e.calls = append(e.calls, c)
	for i := range c.items {
		it := &c.items[i]
		it.Item, it.call, it.index, it.broker = &c.outline.Items[i], c, i, topology.NoBroker
		if it.Code != 0 {
			c.plan.Fail(i, it.Code)
			it.state, c.open = done, c.open-1
			continue
		}
		e.join(it)
		if e.arrivesLate(it) {
			e.noteLate(it)
		}
		e.count(it, 1)
	}
	if c.open == 0 {
		e.finish(c)
		return
	}
	e.reviewer.RunAt(e.now().Add(reviewAfter))
	e.tidyLater()
	e.split(c)
}

// tidy spares the chains whose client is still to be told of a move.
func (e *Engine) tidy() {
	e.chains.dropIdle(e.now().Add(-storedFor))
	e.tidyLater()
}

func (e *Engine) tidyLater() {
	if e.chains.others != nil {
		e.tidier.RunAt(e.now().Add(tidyEvery))
	}
}

// finish ends a call whose items are all done.
func (e *Engine) finish(c *call) {
	i := slices.Index(e.calls, c)
	e.calls = slices.Delete(e.calls, i, i+1)
	for _, p := range c.racers {
		p.Need = upstream.Abandoned
	}
	var first int16
	for i := 0; i < len(c.items) && first == 0; i++ {
		first = c.items[i].Code
		if first != 0 {
			c.request.Topic = c.items[i].Target.Topic
		}
	}
	c.request.Done(first)
}

// ClientLeft tells that the client has disconnected. What it sent is still
// delivered, but nothing waits to be answered.
func (e *Engine) ClientLeft() {
	e.clientLeft = true
	for _, c := range slices.Clone(e.calls) {
		if c.open > 0 && !c.own && c.isMootAlone() {
			e.failCall(c, "the client has left")
		}
	}
	e.Wake()
}

// ClientGone tells that answers no longer reach a client that has left. It will
// repeat its records, so those still queued at a broker are recalled by ending their
// lane. That is what its own close would have done.
func (e *Engine) ClientGone() {
	if !e.clientLeft || slices.ContainsFunc(e.calls, func(c *call) bool { return c.outline.Unanswered }) {
		return
	}
	for _, c := range slices.Clone(e.calls) {
		if c.open > 0 && c.items[0].HasRecords() {
			c.retireLanes()
			e.failCall(c, "the client has left")
		}
	}
}

func (c *call) retireLanes() {
	for i := range c.items {
		if it := &c.items[i]; it.state == flying {
			it.part.lane.Retire()
		}
	}
}

// isMootAlone tells a wait that means nothing once its client has left, as that
// of a group's member does.
func (c *call) isMootAlone() bool {
	return c.outline.Wait > 0 && (!c.items[0].Writes() || c.items[0].Target.Route == api.Group)
}

// Close fails all calls.
func (e *Engine) Close() {
	e.clientLeft = true
	for len(e.calls) > 0 {
		e.failCall(e.calls[0], "the connection is closed")
	}
}

func (e *Engine) failCall(c *call, why string) {
	for i := range c.items {
		it := &c.items[i]
		if it.state == flying {
			it.ambiguous, it.part.Need = true, upstream.Abandoned
		}
		if it.state != done {
			e.giveUp(it, why)
		}
	}
}

type state uint8

const (
	waiting state = iota // It waits for its turn, its route, a pause or a lane.
	flying
	done
)

// item is the progress of one api.Item.
type item struct {
	*api.Item
	call   *call
	index  int
	state  state
	part   *part // This is its latest attempt.
	broker int32 // It was last meant for this one.

	ambiguous bool // Some attempt may have had an effect.
	refused   bool // Some broker has denied being the right one.
	late      bool // It counts in the Engine's lateness.
	strikes   uint8
	search    Search

	link
}

func (e *Engine) count(it *item, waiting int) {
	it.call.waiting += waiting
	e.waiting += waiting
}

func (e *Engine) setState(it *item, to state) {
	if it.state == waiting {
		e.count(it, -1)
	} else {
		it.chain.landed(to == done)
	}
	it.state = to
	switch to {
	case flying:
		it.chain.launched(it.part.lane)
		return
	case waiting:
		e.count(it, 1)
	case done:
		e.leave(it)
		if it.late {
			e.endLate(it)
		}
		it.call.open--
		if it.call.open == 0 {
			e.finish(it.call)
		}
	}
	e.Wake()
}
