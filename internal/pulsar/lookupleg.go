package pulsar

import (
	"context"
	"errors"
	"fmt"
	"time"

	"culvert/internal/pulsar/cluster"
	"culvert/internal/pulsar/keepalive"
	"culvert/internal/pulsar/link"
	"culvert/internal/pulsar/target"
	"culvert/internal/pulsar/wire"
)

var errBrokerDown = errors.New("it has stopped answering")

// lookupLeg is one client's connection to one broker, for lookups. Legs are
// never shared, so the broker judges every request by its client's login.
type lookupLeg struct {
	// ready is closed once leg is set.
	ready chan struct{}
	leg   *cluster.Leg
	// life ends, with the reason as its cause, when the leg is lost or fails to open.
	life context.Context

	calls    map[uint64]call
	watchers map[uint64]struct{}
}

// call is a request that awaits its reply.
type call struct {
	request wire.Command
	began   time.Time
	replied chan<- wire.Command
}

// call sends a request to a broker and awaits the reply. The reply to anything
// but a LOOKUP has by then been passed to the client.
func (l *lookups) call(ctx context.Context, broker target.Address, request wire.Command) (wire.Command, error) {
	id, replied := request.RequestID(), make(chan wire.Command, 1)
	l.mu.Lock()
	ll := l.legs[broker]
	if ll == nil {
		ll = l.start(broker, func() (*cluster.Leg, error) { return l.reopen(destination{Address: broker}) })
	}
	ll.calls[id] = call{request, time.Now(), replied}
	l.mu.Unlock()
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(ll.calls, id)
	}()

	select {
	case <-ll.ready:
	case <-ll.life.Done():
		return wire.Command{}, blame(broker, context.Cause(ll.life))
	case <-ctx.Done():
		return wire.Command{}, context.Cause(ctx)
	}
	sent := time.Now()
	l.trackWatcher(ll, request)
	ll.leg.Send(request)

	var reply wire.Command
	select {
	case reply = <-replied:
	case <-ll.life.Done():
		if len(replied) == 0 {
			return wire.Command{}, blame(ll.leg.Address, context.Cause(ll.life))
		}
		reply = <-replied
	case <-ctx.Done():
		return wire.Command{}, context.Cause(ctx)
	}
	l.observed.PartAt(ll.leg.Address.String(), lookupOutcome(request, sent, reply.Refusal()))
	return reply, nil
}

func (l *lookups) trackWatcher(ll *lookupLeg, request wire.Command) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch id := request.Body.Uint(wire.WatcherID); {
	case request.Type == wire.WatchTopics && len(ll.watchers) < maxLookups:
		ll.watchers[id] = struct{}{}
	case request.Type == wire.WatchTopicsClose:
		delete(ll.watchers, id)
	}
}

// start adds a leg, which opens in the background. The caller holds l.mu.
func (l *lookups) start(broker target.Address, open func() (*cluster.Leg, error)) *lookupLeg {
	life, lose := context.WithCancelCause(l.active)
	ll := &lookupLeg{ready: make(chan struct{}), life: life, calls: map[uint64]call{}, watchers: map[uint64]struct{}{}}
	l.legs[broker] = ll
	l.tasks.Go(func() {
		var err error
		ll.leg, err = open()
		if err == nil {
			err = fmt.Errorf("broker %v: %w", ll.leg.Address, l.serveLeg(ll))
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		for address, other := range l.legs {
			if other == ll {
				delete(l.legs, address)
			}
		}
		lose(err)
		if len(ll.watchers) > 0 || ll.leg != nil && l.credentials.severalRounds {
			// Only a new connection makes the client register its watchers, or log in, again.
			l.cancel(blame(ll.leg.Address, err))
		}
	})
	return ll
}

// serveLeg reads an open leg until it is lost.
func (l *lookups) serveLeg(ll *lookupLeg) error {
	leg := ll.leg
	ctx, lose := context.WithCancelCause(ll.life)
	l.tasks.Go(func() { lose(keepalive.NewWatch(leg.Link, l.brokerInterval, legPrecision).Run(ctx)) })
	l.tasks.Go(func() {
		l.awaitMove(ctx, ll)
		lose(errBrokerDown)
		leg.Close()
	})
	l.mu.Lock()
	if l.legs[leg.Address] == nil { // A redirect to the home broker then finds this leg.
		l.legs[leg.Address] = ll
	}
	l.mu.Unlock()
	close(ll.ready)

	for {
		p, err := leg.NextAnswer(ctx)
		if err != nil {
			lose(err)
			return context.Cause(ctx)
		}
		switch {
		case p.Type == wire.AuthChallenge:
			l.credentials.challenge(p.Command, leg.Link)
		case p.Type.ReplyField() != 0:
			l.deliver(ll, p)
		case p.Type != wire.Pong:
			l.client.Relay(p)
		}
		leg.Yield(l.client)
	}
}

// awaitMove returns when the leg's requests should start over at another broker,
// or when ctx ends. A broker that is only overloaded counts as down too, so each
// move needs credit: a login for every client would make the overload spread.
func (l *lookups) awaitMove(ctx context.Context, ll *lookupLeg) {
	for ctx.Err() == nil {
		var again <-chan time.Time
		fallen, next := ll.leg.Fallen()
		if fallen {
			again = time.After(creditPause)
		}
		if fallen && l.gainsByMoving(ll) {
			granted := l.options.Extra.Connections.Spend()
			if granted {
				return
			}
		}
		select {
		case <-again:
		case <-next:
		case <-ctx.Done():
		}
	}
}

// gainsByMoving reports whether something waits on the leg that another broker
// would serve sooner. A watcher waits without end.
func (l *lookups) gainsByMoving(ll *lookupLeg) bool {
	l.mu.Lock()
	var waited time.Duration
	for _, c := range ll.calls {
		waited = max(waited, time.Since(c.began))
	}
	if len(ll.watchers) > 0 {
		waited = l.patience()
	}
	l.mu.Unlock()
	return waited > 0 && l.cluster.Outruns(waited)
}

// deliver passes a reply on from the leg's own goroutine, which keeps a
// watcher's first list ahead of its updates.
func (l *lookups) deliver(ll *lookupLeg, reply link.Packet) {
	l.mu.Lock()
	defer l.mu.Unlock()
	waiting, ok := ll.calls[reply.ReplyID()]
	if !ok {
		return
	}
	delete(ll.calls, reply.ReplyID())
	if waiting.request.Type == wire.PartitionedMetadata {
		l.owners.AskedPartitions(l.process, waiting.request.Body.Text(wire.LookupTopic))
	}
	if waiting.request.Type != wire.Lookup {
		l.client.Relay(reply)
	}
	kept := wire.Command{Type: reply.Type} // A list of topics can be very long, and the caller has no use for it.
	if waiting.request.Type == wire.Lookup || reply.Refusal() != nil {
		kept = reply.Keep()
	}
	waiting.replied <- kept
}
