package pulsar

import (
	"time"

	"culvert/internal/observe"
	"culvert/internal/pulsar/link"
	"culvert/internal/pulsar/owners"
	"culvert/internal/pulsar/wire"
)

const (
	// What one data connection may have open.
	maxRegistrations = 100_000
	maxRequests      = 100_000
	maxHeldBytes     = 16 << 20
	// maxClaimBytes bounds the names and hash ranges that are kept per registration.
	maxClaimBytes = 64 << 10
	// graceMargin is added to the time in which any keep-alive ends a ghost.
	graceMargin = 5 * time.Second
)

var errOverload = &wire.Refusal{Code: wire.TooManyRequests, Message: "too much is open on this connection"}

// request is a request on a data connection that awaits its answer.
type request struct {
	kind  wire.Type
	since time.Time
	// entry is set for PRODUCER and SUBSCRIBE, and handle also for what closes them.
	entry  *owners.Entry
	handle owners.Handle
}

// request forwards, holds or refuses a client's request. The caller holds r.mu.
func (r *relay) request(p link.Packet) *wire.Refusal {
	if len(r.requests) >= maxRequests || r.heldBytes >= maxHeldBytes {
		return errOverload
	}
	req := request{kind: p.Type, since: time.Now()}
	switch p.Type {
	case wire.Producer, wire.Subscribe:
		claim := owners.ClaimOf(p.Command)
		if r.owner.Len() >= maxRegistrations || claim.Bytes() > maxClaimBytes {
			return errOverload
		}
		if r.held[claim.Handle] != nil {
			return &wire.Refusal{Code: wire.ServiceNotReady, Message: owners.ErrUndecided.Error()}
		}
		r.observed.Topic(claim.Topic())
		if claim.Name() != "" {
			r.observed.SetID(claim.Name())
		}
		req.entry, req.handle = r.owner.Claim(claim), claim.Handle
		if req.entry.Blocked() {
			r.held[req.handle] = []wire.Command{}
			r.tasks.Go(func() { r.release(req.entry) })
		}
	case wire.CloseProducer, wire.CloseConsumer, wire.Unsubscribe:
		req.handle = owners.HandleOf(p.Command)
	default:
		r.requests[p.RequestID()] = req
		r.broker.Relay(p)
		return nil
	}

	r.requests[p.RequestID()] = req
	if queue := r.held[req.handle]; queue != nil {
		r.held[req.handle] = append(queue, p.Keep())
		r.heldBytes += len(p.Body)
	} else {
		r.broker.Relay(p)
	}
	return nil
}

// release lets a held claim go on once its rivals have answered or left.
func (r *relay) release(entry *owners.Entry) {
	err := entry.Wait(r.active)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.active.Err() != nil {
		return
	}
	for i, cmd := range r.held[entry.Handle] {
		r.heldBytes -= len(cmd.Body)
		if i == 0 && err != nil {
			refusal := &wire.Refusal{Code: wire.ServiceNotReady, Message: err.Error()}
			r.client.Send(r.settle(refusal.Reply(cmd.Type, cmd.RequestID())))
		} else {
			r.broker.Send(cmd)
		}
	}
	delete(r.held, entry.Handle)
}

// reply passes a broker's answer to the client.
func (r *relay) reply(p link.Packet) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closing && p.ReplyID() >= ownRequests && p.ReplyID() != wire.Handshake {
		r.unclosed--
		notify(r.answered)
		return
	}
	r.client.Send(r.settle(p.Command))
}

// settle records the answer to a request, and returns it as the client should
// see it. The caller holds r.mu.
func (r *relay) settle(reply wire.Command) wire.Command {
	id := reply.ReplyID()
	req, ok := r.requests[id]
	if !ok {
		return reply
	}
	delete(r.requests, id)
	notify(r.answered)

	refusal := reply.Refusal()
	switch {
	case req.entry != nil && refusal != nil:
		req.entry.Refused()
		interval := max(r.watch.Interval(), r.cluster.Interval())
		if r.cadence != nil && refusal.Code == wire.ProducerFenced {
			// Another replica may have learned a longer one, and this refusal is final.
			interval = r.longestInterval()
		}
		period := 2*interval + graceMargin
		if softened := req.entry.Soften(refusal, r.version, period); softened != nil {
			r.observed.Fault(observe.Fault{Kind: observe.Resent, Broker: r.broker.Address.String(), Detail: refusal.Code.String() + " was turned into a retry"})
			refusal, reply = softened, softened.Reply(req.kind, id)
		}
	case req.entry != nil:
		req.entry.Granted(reply)
	case refusal == nil && (req.kind == wire.CloseProducer || req.kind == wire.CloseConsumer || req.kind == wire.Unsubscribe):
		r.owner.Release(req.handle)
	}
	r.count(req.kind, req.since, refusal)
	return reply
}
