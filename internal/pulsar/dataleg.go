package pulsar

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"culvert/internal/observe"
	"culvert/internal/pulsar/cluster"
	"culvert/internal/pulsar/keepalive"
	"culvert/internal/pulsar/link"
	"culvert/internal/pulsar/wire"
	"culvert/internal/rule"
)

const (
	// standInDelay lies between a broker's liveness check, which a ghost must
	// fail, and its keep-alive interval, which a patient client must survive.
	standInDelay = 10 * time.Second
	// backlogTimeout is how long a broker may take over the last data of a client that has hung up.
	backlogTimeout = 250 * time.Millisecond
)

var errLeft = errors.New("the client has left")

// dataLeg is one client's connection to one broker, for its producers and consumers.
type dataLeg struct {
	to destination
	// ready is closed once Leg is set.
	ready chan struct{}
	*cluster.Leg
	// life ends, with the reason as its cause, when the leg is lost or fails to open.
	life   context.Context
	cancel context.CancelCauseFunc

	pinged    chan struct{} // The broker has sent a PING.
	confirmed chan struct{} // The broker has answered one of Culvert's own closes.

	// unflushed counts the frames since the last flush. Only the client's reader uses it.
	unflushed int

	// The relay's lock guards the rest.
	surcharges []surcharge // The oldest is first.
	awaitsPong bool
	unclosed   int // It counts Culvert's own closes that await their answer.
}

// start adds a leg. Unless it is given one that is open, it opens one in the
// background. The caller holds r.mu.
func (r *relay) start(broker destination, open *cluster.Leg) *dataLeg {
	leg := &dataLeg{to: broker, ready: make(chan struct{}), Leg: open, pinged: make(chan struct{}, 1), confirmed: make(chan struct{}, 1)}
	leg.life, leg.cancel = context.WithCancelCause(r.ctx)
	r.legs[broker] = leg
	if open != nil {
		close(leg.ready)
	}
	r.reading.Go(func() {
		if open == nil {
			opened, err := r.reopen(broker)
			if err != nil {
				leg.cancel(err)
				r.lose(broker, leg)
				return
			}
			leg.Leg = opened
			close(leg.ready)
		}
		context.AfterFunc(leg.life, func() {
			leg.Close()
			r.lose(broker, leg)
		})
		interval := r.brokerInterval
		if open == nil { // The client's own pings do not reach this broker, so Culvert keeps its time for it.
			interval = r.routedInterval
		}
		r.serveLeg(leg, interval)
	})
	return leg
}

// serveLeg reads an open leg until it is lost.
func (r *relay) serveLeg(leg *dataLeg, interval func() time.Duration) {
	defer leg.Close()
	fail := func(err error) { leg.cancel(fmt.Errorf("broker %v: %w", leg.Address, err)) }
	r.tasks.Go(func() { fail(keepalive.NewWatch(leg.Link, interval, legPrecision).Run(leg.life)) })
	r.tasks.Go(func() { r.standIn(leg) })
	leg.RelayTo(r.client)
	bytes := 0
	fail(leg.Serve(leg.life, func(p link.Packet) error {
		bytes += p.Len()
		r.fromBroker(leg, p)
		if !leg.Buffered() {
			leg.Yield(r.client)
			r.pace(leg.Link, rule.Out, bytes)
			bytes = 0
		}
		return nil
	}))
}

// standIn answers the broker's pings for a client whose own interval is longer than the broker's.
func (r *relay) standIn(leg *dataLeg) {
	var blindPong time.Time
	for asked := false; ; {
		written, longestGap := leg.Written(), r.cluster.Interval()*2/3
		step := min(standInDelay, longestGap)
		select {
		case <-leg.life.Done():
			return
		case <-leg.pinged:
			asked = true
			continue
		case <-time.After(step):
		}
		signs := leg.Signs()
		switch {
		case asked && leg.Written() == written:
			leg.Pong()
		case signs.Paused && time.Since(blindPong) > longestGap-step && !r.owner.Challenged():
			// While the leg is not read, a ping may be waiting in it unseen. A PONG would
			// also pass a liveness check, so they are as rare as the keep-alive allows.
			blindPong = time.Now()
			leg.Pong()
		}
		asked = false
	}
}

// lose deals with a leg that has ended. A client that used only the broker it
// named is closed, as it would be directly. Any other keeps its connection, and
// is told to reconnect what it had on that broker.
func (r *relay) lose(broker destination, leg *dataLeg) {
	cause := context.Cause(leg.life)
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.legs, broker)
	leg.refund(math.MaxInt64)
	switch {
	case r.closing || r.ctx.Err() != nil:
		return
	case leg == r.named && len(r.routes) == 0:
		r.cancel(&brokerError{broker.String(), cause})
		return
	}

	told := 0
	for _, req := range r.requests {
		if req.leg == leg {
			r.fail(req, cause)
			told++
		}
	}
	for _, subject := range r.owner.Subjects() {
		if r.legOf(subject) == leg && r.held[subject] == nil {
			r.displace(subject)
			r.client.Send(subject.Close(wire.Handshake))
			told++
		}
	}
	for subject, route := range r.routes {
		if route.leg == leg {
			delete(r.routes, subject)
		}
	}
	if leg == r.named {
		r.named = nil
	}
	if told > 0 {
		r.log.Warn("told a client to reconnect what it had on a lost broker", "error", cause)
		r.observed.Fault(observe.Fault{Kind: observe.Surfaced, Broker: broker.String(), Detail: cause.Error()})
	}
}
