package pulsar

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"culvert/internal/pulsar/cluster"
	"culvert/internal/pulsar/link"
	"culvert/internal/pulsar/owners"
	"culvert/internal/pulsar/wire"
)

const (
	// standInDelay lies between a broker's liveness check, which a ghost must
	// fail, and its keep-alive interval, which a patient client must survive.
	standInDelay = 10 * time.Second
	// ownRequests starts the request ids of Culvert's own. Java's start below it.
	ownRequests = 1<<62 + 1<<61
)

// relay is a data connection: one client, one broker, and frames that pass
// between them as they came. It reads only the few commands that say who
// holds what; those are in requests.go.
type relay struct {
	*session
	broker *cluster.Leg
	owner  *owners.Owner

	pinged   chan struct{} // the broker has sent a PING
	answered chan struct{} // a request has been answered
	// attached is done once the broker is no longer read.
	attached context.Context
	detach   context.CancelFunc

	// mu guards what follows, and orders the writes to the broker against the
	// closes that end the connection.
	mu       sync.Mutex
	requests map[uint64]request
	// held are the commands that wait behind a claim, the claim first.
	held      map[owners.Handle][]wire.Command
	heldBytes int
	closing   bool
	unclosed  int // Culvert's own closes that await their answer
}

func newRelay(s *session, broker *cluster.Leg) *relay {
	r := &relay{
		session: s, broker: broker, owner: s.owners.Join(s.credentials.Identity, s.watch),
		pinged: make(chan struct{}, 1), answered: make(chan struct{}, 1),
		requests: map[uint64]request{}, held: map[owners.Handle][]wire.Command{},
	}
	r.attached, r.detach = context.WithCancel(s.ctx)
	return r
}

func (r *relay) run() {
	r.client.Send(r.broker.Greeting)
	r.client.RelayTo(r.broker.Link)
	r.broker.RelayTo(r.client)
	r.tasks.Go(func() { r.read(r.fromClient) })
	var reading sync.WaitGroup
	reading.Go(r.readBroker)
	r.tasks.Go(func() { r.lose(r.broker.Watch(r.active)) })
	defer context.AfterFunc(r.ctx, r.broker.Close)()

	r.standIn()
	await(r.active, drainTimeout, r.answered, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return len(r.requests) == 0
	})
	r.cancel(errDrained)

	// A client that is still there is owed what the broker has sent.
	cause := context.Cause(r.active)
	_, lost := errors.AsType[*brokerError](cause)
	present := lost || errors.Is(cause, errDrained)
	if !present {
		r.client.Close()
	}
	r.unregister()
	r.broker.Close()
	r.detach()
	r.client.Flush(farewellTimeout)
	reading.Wait()
	r.owner.Leave()
	if present {
		r.farewell()
	}
}

// standIn answers the broker's pings for a client whose own interval is longer
// than the broker's. It returns when the client is to leave.
func (r *relay) standIn() {
	for asked := false; ; {
		written := r.broker.Written()
		select {
		case <-r.active.Done():
			return
		case <-r.draining():
			return
		case <-r.pinged:
			asked = true
		case <-time.After(min(standInDelay, r.cluster.Interval()*2/3)):
			// While the leg is not read, a ping may be waiting in it unseen.
			if asked && r.broker.Written() == written || r.broker.Signs().Paused {
				r.broker.Send(wire.Command{Type: wire.Pong})
			}
			asked = false
		}
	}
}

// unregister closes the client's producers and consumers at the broker. Unlike
// a closed socket, that is confirmed, and only after a producer's writes are
// stored, so a successor is admitted at once and learns the right sequence id.
func (r *relay) unregister() {
	r.mu.Lock()
	r.closing = true
	for i, handle := range r.owner.Handles() {
		if r.held[handle] == nil {
			r.unclosed++
			r.broker.Send(handle.Close(ownRequests + uint64(i)))
		}
	}
	r.mu.Unlock()

	defer time.AfterFunc(farewellTimeout, r.broker.Close).Stop()
	r.broker.Flush(farewellTimeout)
	await(r.attached, farewellTimeout, r.answered, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.unclosed == 0
	})
}

func (r *relay) fromClient(p link.Packet) error {
	var refusal *wire.Refusal
	r.mu.Lock()
	switch {
	case r.closing || p.Type == wire.AuthResponse:
	case p.Type.RequestField() != 0:
		refusal = r.request(p)
	default:
		r.broker.Relay(p)
	}
	r.mu.Unlock()
	if refusal != nil {
		r.client.Send(refusal.Reply(p.Type, p.RequestID()))
		r.client.Throttle()
	}
	r.client.Yield(r.broker.Link)
	return nil
}

func (r *relay) readBroker() {
	defer r.detach()
	for {
		p, err := r.broker.Next(r.attached)
		if err != nil {
			r.lose(err)
			return
		}
		r.fromBroker(p)
		r.broker.Yield(r.client)
	}
}

func (r *relay) fromBroker(p link.Packet) {
	switch {
	case p.Type.ReplyField() != 0:
		r.reply(p)
	case p.Type == wire.CloseProducer || p.Type == wire.CloseConsumer:
		r.owner.Release(owners.HandleOf(p.Command))
		r.client.Send(r.reassign(p.Command))
	case p.Type == wire.AuthChallenge:
		r.credentials.challenge(p.Command, r.broker.Link)
	case p.Type == wire.Ping:
		notify(r.pinged)
		fallthrough
	default:
		r.client.Relay(p)
	}
}

// reassign vets the next broker that a close may name (PIP-307). Without one
// the client looks the topic up again.
func (r *relay) reassign(closed wire.Command) wire.Command {
	if next, err := r.learn(closed.Body, wire.CloseURL, wire.CloseTLSURL); err == nil {
		closed.Body = r.name(closed.Body, wire.CloseURL, wire.CloseTLSURL, next)
	} else {
		closed.Body = closed.Body.Without(wire.CloseURL, wire.CloseTLSURL)
	}
	return closed
}

// lose ends the session because of its broker, unless it is ending anyway.
func (r *relay) lose(err error) {
	r.cancel(&brokerError{r.broker.Address.String(), fmt.Errorf("broker %v: %w", r.broker.Address, err)})
}
