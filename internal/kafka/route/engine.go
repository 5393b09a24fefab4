// Package route carries out one client's requests: it finds where each item
// goes, sends one part to each broker, and decides what goes again. It is the
// same for every API; what differs stands in their descriptors.
//
// Everything here runs under the client's serial.Lock.
package route

import (
	"slices"
	"time"

	"culvert/internal/kafka/api"
	"culvert/internal/kafka/serial"
	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/upstream"
	"culvert/internal/kafka/wire"
)

const (
	// defaultDeadline is when, beyond its own wait, a request that states no
	// deadline is answered with an error. After defaultSilence its lane is given up.
	defaultDeadline = time.Minute
	defaultSilence  = 25 * time.Second
)

// Engine routes the requests of one client.
type Engine struct {
	pool   *upstream.Pool
	resend ResendRule

	calls   []*Call // unfinished, in order of arrival
	waiting int     // their items that wait for a lane
	chains  chainTable
	lookups [lookupKinds]lookupQueue
	pinned  int32
	gone    bool // the client is

	dispatcher, expirer, finder *serial.Task
}

// New returns an Engine that sends on the lanes of pool. A nil rule means Resend.
func New(pool *upstream.Pool, rule ResendRule) *Engine {
	if rule == nil {
		rule = Resend
	}
	e := &Engine{pool: pool, resend: rule, chains: chainTable{}, pinned: topology.NoBroker}
	e.dispatcher, e.finder, e.expirer = pool.Lock.NewTask(e.dispatch), pool.Lock.NewTask(e.startLookups), pool.Lock.NewTask(e.expire)
	pool.Changed = e.wake
	return e
}

func (e *Engine) now() time.Time { return e.pool.Lock.Now() }

func (e *Engine) wake() {
	if e.waiting > 0 {
		e.dispatcher.Soon()
	}
}

// Call is one request in the Engine. The caller sets the first four fields.
type Call struct {
	API  wire.API
	Plan api.Plan
	Down api.Down
	// Done is called once every item has its final outcome.
	Done func()

	// Broker is where the request went, in the terms of observe.Request.
	Broker int32

	outline  *api.Outline
	clientID string
	arrived  time.Time
	deadline time.Time
	items    []item
	oneItem  [1]item // spares the usual request an allocation
	open     int     // items without a final outcome
	waiting  int
	parts    []*part // while they may race
	surfaced bool    // a failure of ours has been reported
}

// Submit starts a call. Once its answer has left, the caller must call Release.
func (e *Engine) Submit(c *Call) {
	c.outline, c.clientID, c.arrived, c.Broker = c.Plan.Outline(), e.pool.ClientID, e.now(), topology.NoBroker
	c.deadline = c.arrived.Add(c.allowance())
	if c.open = len(c.outline.Items); c.open == 0 {
		c.Done()
		return
	}
	if c.items = c.oneItem[:]; c.open > 1 {
		c.items = make([]item, c.open)
	}
	for i := range c.items {
		it := &c.items[i]
		it.Item, it.call, it.index, it.broker = &c.outline.Items[i], c, i, topology.NoBroker
		e.join(it)
		e.setState(it, waiting)
	}
	e.calls = append(e.calls, c)
	e.expirer.By(c.deadline)
}

func (c *Call) allowance() time.Duration {
	if c.outline.Deadline > 0 {
		return c.outline.Deadline
	}
	return c.outline.Wait + defaultDeadline
}

// Code returns the first error code of a call that is done, or zero.
func (c *Call) Code() int16 {
	for i := range c.items {
		if code := c.items[i].Code; code != 0 {
			return code
		}
	}
	return 0
}

// Release ends a call that is done, and its Plan.
func (e *Engine) Release(c *Call) {
	for i := range c.items {
		e.forgive(&c.items[i])
	}
	c.Plan.Release()
}

// Abandon tells that the client is gone. What it sent is still delivered, but
// only Produce and its lookups are tried again, and nothing waits to be answered.
func (e *Engine) Abandon() {
	e.gone = true
	e.failCalls(func(c *Call) bool { return c.outline.Wait > 0 && !c.changesRecordsOrCluster() })
}

// Close fails all calls.
func (e *Engine) Close() {
	e.gone = true
	e.failCalls(func(*Call) bool { return true })
}

// changesRecordsOrCluster is false for a group's requests, which mean nothing
// once their member has left.
func (c *Call) changesRecordsOrCluster() bool {
	return c.items[0].Write && c.items[0].Target.Route != api.Group
}

// expire answers the calls whose deadline has come. A throttle stretches it.
func (e *Engine) expire() {
	defer e.chains.dropEmpty()
	e.failCalls(func(c *Call) bool {
		for i := range c.items {
			if it := &c.items[i]; it.state == flying {
				if stretched := it.lane.MutedUntil().Add(c.allowance()); stretched.After(c.deadline) {
					c.deadline = stretched
				}
			}
		}
		return e.expirer.Reached(c.deadline)
	})
}

func (e *Engine) failCalls(chosen func(*Call) bool) {
	for _, c := range slices.Clone(e.calls) {
		if c.open == 0 || !chosen(c) {
			continue
		}
		for i := range c.items {
			if it := &c.items[i]; it.state != done {
				it.ambiguous = it.ambiguous || it.state == flying
				e.giveUp(it, "no answer in time")
			}
		}
	}
}

type state uint8

const (
	unstarted state = iota
	waiting         // for its turn, its pause to end, or a lane
	finding         // its route is being looked up
	flying
	done
)

// item is the progress of one api.Item.
type item struct {
	*api.Item
	call   *Call
	index  int
	state  state
	lane   *upstream.Lane // of the latest attempt
	broker int32          // that it was last meant for

	ambiguous bool // some attempt may have had an effect
	looked    bool // its route has been looked up since the latest attempt
	refused   bool // some broker has denied being the right one
	Backoff
	strikes int

	link
}

func (e *Engine) setState(it *item, to state) {
	c := it.call
	switch it.state {
	case waiting:
		c.waiting--
		e.waiting--
	case flying:
		it.chain.landed(to == done)
	}
	switch it.state = to; to {
	case waiting:
		c.waiting++
		e.waiting++
	case flying:
		it.chain.launched(it.lane)
		return
	case done:
		e.leave(it)
		if c.open--; c.open == 0 {
			i := slices.Index(e.calls, c)
			e.calls = slices.Delete(e.calls, i, i+1)
			c.Done()
		}
	}
	e.wake()
}
