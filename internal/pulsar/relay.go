package pulsar

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"sync"

	"culvert/internal/pulsar/cluster"
	"culvert/internal/pulsar/link"
	"culvert/internal/pulsar/owners"
	"culvert/internal/pulsar/wire"
)

// relay carries a client's producers, consumers and transactions. Frames pass
// between the client and a broker as they came, and only the few commands that
// say who holds what are read; those are in requests.go and replies.go.
//
// Most clients name the one broker of their connection. For the others, and
// for a topic that has migrated, routes.go finds the broker of each subject.
type relay struct {
	*session
	owner *owners.Owner
	// reading are the goroutines that read the legs.
	reading sync.WaitGroup
	// unflushed are the legs that have been given frames since the client's last
	// read. Only the client's reader uses it.
	unflushed []*dataLeg

	// mu guards what follows, and orders the writes to the brokers against the
	// closes that end the connection.
	mu sync.Mutex
	// named is the leg to the broker that the client has named, or nil.
	named *dataLeg
	legs  map[destination]*dataLeg
	// routed is false as long as every frame goes to the named leg, unread. Only
	// the client's reader changes it.
	routed bool
	routes map[wire.Subject]route
	// migrated holds the notice of each subject whose topic has left the cluster.
	migrated map[wire.Subject]wire.Message
	requests map[uint64]*request
	// held are the requests that wait for a route or a rival, and those behind them.
	held         map[wire.Subject][]*request
	requestBytes int // The open requests cost so much.
	closing      bool
}

func newRelay(s *session) *relay {
	return &relay{
		session: s, owner: s.owners.Join(s.process, s.accepted, s.credentials.Identity, s.watch, &s.account.Requests), routed: true,
		legs: map[destination]*dataLeg{}, routes: map[wire.Subject]route{}, migrated: map[wire.Subject]wire.Message{},
		requests: map[uint64]*request{}, held: map[wire.Subject][]*request{},
	}
}

// adopt takes over the leg to the broker that the client has named.
func (r *relay) adopt(leg *cluster.Leg) {
	r.client.Send(leg.Greeting)
	r.client.RelayTo(leg.Link)
	r.account.Requests.WaitsFor(leg.Address.String())
	r.mu.Lock()
	defer r.mu.Unlock()
	r.named, r.routed = r.start(destination{Address: leg.Address}, leg), false
}

// hasNamed reports whether there is a broker that gets whatever has no route.
func (r *relay) hasNamed() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.named != nil
}

func (r *relay) fromClient(p link.Packet) error {
	if p.Type.RequestField() != 0 {
		r.request(p)
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.closing:
	case p.Type == wire.Pong:
		r.passPong()
	case !r.routed:
		r.queue(r.named, p)
	case r.legOf(p.Subject()) != nil:
		r.queue(r.legOf(p.Subject()), p)
	case p.Type == wire.Ping:
		r.client.Pong()
	case p.Subject().Role == wire.NoRole:
		return link.BadInput(errNeedsBroker(p.Type))
	default: // It was sent before the client heard that its producer or consumer is closed.
	}
	return nil
}

func errNeedsBroker(t wire.Type) error {
	return fmt.Errorf("%v needs a connection that names its broker in proxy_to_broker_url", t)
}

// passPong gives the client's PONG to each broker that waits for one. The caller holds r.mu.
func (r *relay) passPong() {
	for _, leg := range r.legs {
		if leg.awaitsPong || leg == r.named {
			leg.awaitsPong = false
			leg.Pong()
		}
	}
}

func (r *relay) fromBroker(leg *dataLeg, p link.Packet) {
	switch {
	case p.Type.ReplyField() != 0:
		r.reply(leg, p)
	case p.Type == wire.CloseProducer || p.Type == wire.CloseConsumer:
		r.brokerClosed(leg, p.Command)
	case p.Type == wire.TopicMigrated:
		r.migrate(leg, p.Keep())
	case p.Type == wire.SendError:
		r.countSendError(p.Command)
		r.client.Relay(p)
	case p.Type == wire.AuthChallenge:
		r.credentials.challenge(p.Command, leg.Link)
	case p.Type == wire.Ping:
		r.mu.Lock()
		leg.awaitsPong = true
		r.mu.Unlock()
		notify(leg.pinged)
		r.client.Relay(p)
	default:
		r.client.Relay(p)
	}
}

// brokerClosed passes on the close of a producer or consumer. It may name the
// next broker (PIP-307), and without one the client looks the topic up again.
func (r *relay) brokerClosed(leg *dataLeg, closed wire.Command) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.legOf(closed.Subject()) != leg {
		return // The subject has moved on to another broker.
	}
	r.displace(closed.Subject())
	next, err := r.learn(closed.Body, wire.CloseURL, wire.CloseTLSURL, r.cluster.Ours(leg.Address))
	if err == nil && leg == r.named {
		closed.Body = r.name(closed.Body, wire.CloseURL, wire.CloseTLSURL, next)
	} else {
		closed.Body = closed.Body.Without(wire.CloseURL, wire.CloseTLSURL)
	}
	r.client.Send(closed)
}

// close ends the legs, once the session has been cancelled. It first closes the
// client's producers and consumers at the brokers. Unlike a closed socket, that
// is confirmed, and only after a producer's writes are stored, so a successor is
// admitted at once and learns the right sequence id.
func (r *relay) close() {
	r.mu.Lock()
	r.closing = true
	for i, subject := range r.owner.ToClose() {
		if leg := r.legOf(subject); leg != nil && r.held[subject] == nil {
			leg.unclosed++
			leg.Send(subject.Close(ownRequests + uint64(i)))
		}
	}
	var leaving sync.WaitGroup
	for _, leg := range r.legs {
		leaving.Go(func() { r.leave(leg) })
	}
	r.mu.Unlock()
	leaving.Wait()

	r.client.Flush(farewellTimeout) // Otherwise a reader that waits for the client would not end.
	r.reading.Wait()
	r.owner.Leave()
}

// closeUnread closes the legs whose subjects all end without a command. It comes before
// the client's close, which would let their readers take the brokers' backlog. That
// completes the very writes that Owner.ToClose is there to avoid.
func (r *relay) closeUnread() {
	r.mu.Lock()
	r.closing = true
	legs := map[*dataLeg]bool{}
	for _, subject := range r.owner.Subjects() {
		legs[r.legOf(subject)] = true
	}
	for _, subject := range r.owner.ToClose() {
		delete(legs, r.legOf(subject))
	}
	delete(legs, nil)
	r.mu.Unlock()
	for leg := range legs {
		select {
		case <-leg.ready:
			if !leg.Signs().Behind {
				leg.cancel(errLeft)
				leg.Close()
			}
		default:
		}
	}
}

// release returns the memory of what was still open, once the session's goroutines have ended.
func (r *relay) release() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, req := range r.requests {
		r.forget(req)
	}
	for _, leg := range r.legs {
		leg.refund(math.MaxInt64)
	}
}

// leave closes a leg once its broker has confirmed the closes, or is too slow.
func (r *relay) leave(leg *dataLeg) {
	defer leg.cancel(errLeft)
	select {
	case <-leg.ready:
	default:
		return
	}
	confirmed := func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return leg.unclosed == 0 && !leg.Signs().Behind
	}
	cause := context.Cause(r.active)
	await(leg.life, backlogTimeout, leg.confirmed, confirmed)
	// A broker that holds back a client's data learns of its hang-up without reading on.
	if !hungUp(cause) || !leg.BackedUp() {
		await(leg.life, farewellTimeout-backlogTimeout, leg.confirmed, confirmed)
	}
	if !confirmed() && !errors.Is(cause, io.EOF) && !errors.Is(cause, errDrained) {
		leg.Abort()
	}
}
