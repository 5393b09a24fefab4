package pulsar

import (
	"context"
	"time"

	"culvert/internal/observe"
	"culvert/internal/pulsar/cluster"
	"culvert/internal/pulsar/link"
	"culvert/internal/pulsar/owners"
	"culvert/internal/pulsar/wire"
)

const (
	// What one connection may have open.
	maxRegistrations     = 100_000
	maxRegistrationBytes = 64 << 20
	maxRequests          = 100_000
	maxHeldBytes         = 64 << 20

	// ownRequests starts the request ids of Culvert's own. Java's start below it.
	ownRequests = 1<<62 + 1<<61
	// graceMargin is added to the time in which any keep-alive ends a ghost.
	graceMargin = 5 * time.Second
)

var errOverload = &wire.Refusal{Code: wire.TooManyRequests, Message: "too much is open on this connection"}

// request is a request of the relay that awaits its answer.
type request struct {
	kind    wire.Type
	id      uint64
	subject wire.Subject
	since   time.Time
	// entry is set for PRODUCER and SUBSCRIBE.
	entry *owners.Entry
	// leg is set once the request has been sent.
	leg *dataLeg
	// queued is set for a producer that waits for exclusive access. It has had
	// one answer, and gets another when its turn comes.
	queued bool

	// Set while the request is held.
	command     wire.Command
	needsLookup bool
}

func (req *request) closes() bool {
	return req.kind == wire.CloseProducer || req.kind == wire.CloseConsumer || req.kind == wire.Unsubscribe
}

// request forwards, holds or answers a client's request.
func (r *relay) request(p link.Packet) {
	req := &request{kind: p.Type, id: p.RequestID(), subject: p.Subject(), since: time.Now()}
	r.mu.Lock()
	answered := false
	switch {
	case r.closing:
	case r.full(p.Type):
		r.client.Send(errOverload.Reply(req.kind, req.id))
		answered = true
	default:
		r.record(req, p.Command)
		if req.needsLookup || r.held[req.subject] != nil || req.entry != nil && req.entry.Blocked() {
			r.hold(req, p.Keep())
			break
		}
		req.leg = r.legFor(p.Command)
		answered = req.leg == nil
		if answered {
			r.answerUnrouted(req)
		} else {
			r.queue(req.leg, p)
		}
	}
	r.mu.Unlock()
	if answered {
		r.client.Throttle()
	}
}

// full reports whether the connection has no room for another request. The
// caller holds r.mu, as in all that follows unless it says otherwise.
func (r *relay) full(kind wire.Type) bool {
	if kind == wire.Producer || kind == wire.Subscribe {
		entries, bytes := r.owner.Size()
		if entries >= maxRegistrations || bytes >= maxRegistrationBytes {
			return true
		}
	}
	return len(r.requests) >= maxRequests || r.heldBytes >= maxHeldBytes || len(r.routes)+len(r.migrated) >= 2*maxRegistrations
}

func (r *relay) record(req *request, cmd wire.Command) {
	r.requests[req.id] = req
	req.needsLookup = r.needsLookup(cmd)
	if req.needsLookup && !r.routed {
		r.routed = true
		r.client.StopRelaying()
	}
	if cmd.Type == wire.Producer || cmd.Type == wire.Subscribe {
		claim := owners.ClaimOf(cmd)
		r.observed.Topic(claim.Topic())
		if claim.Name() != "" {
			r.observed.SetID(claim.Name())
		}
		req.entry = r.owner.Claim(claim)
	}
}

// hold keeps a request back, and with it the later ones about its subject.
func (r *relay) hold(req *request, cmd wire.Command) {
	req.command = cmd
	r.heldBytes += len(cmd.Body)
	r.held[req.subject] = append(r.held[req.subject], req)
	if len(r.held[req.subject]) == 1 {
		r.tasks.Go(func() {
			for req != nil {
				req = r.release(req)
			}
		})
	}
}

// release sends a held request once its broker is found and its rivals have
// answered or left. It takes r.mu itself, and returns the next in line.
func (r *relay) release(req *request) (next *request) {
	var found *dataLeg
	var err error
	if req.needsLookup {
		found, err = r.findLeg(req.command)
	}
	if req.entry != nil && err == nil {
		req.entry.Wait(r.active)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	if r.active.Err() != nil {
		return nil
	}
	cmd := req.command
	r.heldBytes, req.command = r.heldBytes-len(cmd.Body), wire.Command{}
	switch {
	case err != nil:
		r.log.Warn("found no broker for a request", "request", req.kind.String(), "error", err)
		r.observed.Fault(observe.Fault{Kind: observe.Surfaced, Detail: err.Error()})
		r.fail(req, err)
	case found != nil && found.life.Err() != nil:
		r.fail(req, context.Cause(found.life))
	case found != nil:
		if req.subject.Role != wire.NoRole {
			r.routes[req.subject] = route{found, cmd.Topic()}
		}
		req.leg = found
	case r.legFor(cmd) != nil:
		req.leg = r.legFor(cmd)
	default:
		r.answerUnrouted(req)
	}
	if req.leg != nil {
		req.leg.Send(cmd)
	}

	rest := r.held[req.subject][1:]
	if len(rest) == 0 {
		delete(r.held, req.subject)
		return nil
	}
	r.held[req.subject] = rest
	return rest[0]
}

// answerUnrouted answers a request about something that no broker has, as a broker would.
func (r *relay) answerUnrouted(req *request) {
	reply := (&wire.Refusal{Code: wire.NotAllowedError, Message: errNeedsBroker(req.kind).Error()}).Reply(req.kind, req.id)
	switch {
	case req.kind == wire.CloseProducer || req.kind == wire.CloseConsumer:
		reply = wire.Command{Type: wire.Success}.WithID(req.id)
	case req.entry != nil:
		reply = wire.Unreachable(req.kind, req.id, req.subject, unreachable.Message)
	case req.subject.Role == wire.OfConsumer:
		reply = (&wire.Refusal{Code: wire.ConsumerNotFound, Message: "the consumer is not connected"}).Reply(req.kind, req.id)
	}
	r.client.Send(r.settle(req, reply))
}

// fail answers a request that its broker will not.
func (r *relay) fail(req *request, err error) {
	reply := wire.Unreachable(req.kind, req.id, req.subject, "the broker for this has changed or cannot be reached; try again")
	if refusal := cluster.Refused(err); refusal != nil && req.entry != nil {
		reply = refusal.Reply(req.kind, req.id)
	} else if req.kind == wire.CloseProducer || req.kind == wire.CloseConsumer {
		reply = wire.Command{Type: wire.Success}.WithID(req.id) // It has ended with its broker connection.
	}
	r.client.Send(r.settle(req, reply))
}

// reply passes a broker's answer to the client. It takes r.mu itself.
func (r *relay) reply(leg *dataLeg, reply wire.Command) {
	r.mu.Lock()
	defer r.mu.Unlock()
	id := reply.ReplyID()
	switch req := r.requests[id]; {
	case r.closing && id >= ownRequests && id != wire.Handshake:
		leg.unclosed--
		notify(leg.confirmed)
	case req != nil && req.leg == leg:
		r.client.Send(r.settle(req, reply))
	default:
		r.client.Send(reply)
	}
}

// settle records the answer to a request, and returns it as the client should see it.
func (r *relay) settle(req *request, reply wire.Command) wire.Command {
	counted := req.queued
	req.queued = reply.Type == wire.ProducerSuccess && !reply.Body.Bool(wire.ProducerSuccessReady, true)
	if !req.queued {
		delete(r.requests, req.id)
	}
	notify(r.answered)

	refusal := reply.Refusal()
	switch {
	case req.entry != nil && refusal != nil:
		req.entry.Refused()
		if r.owner.Entry(req.subject) == nil {
			delete(r.routes, req.subject)
		}
		if req.leg == nil {
			break
		}
		softened := req.entry.Soften(refusal, r.gracePeriod(refusal))
		if softened != nil {
			r.observed.Fault(observe.Fault{Kind: observe.Resent, Broker: req.leg.Address.String(), Detail: refusal.Code.String() + " was turned into a retry"})
			refusal, reply = softened, softened.Reply(req.kind, req.id)
		}
	case req.entry != nil:
		req.entry.Granted(reply)
		if req.needsLookup { // The answer to an earlier close may have removed the route.
			r.routes[req.subject] = route{req.leg, req.entry.Topic()}
		}
	case req.closes() && refusal == nil:
		r.forgetQueued(req.subject)
		r.owner.Release(req.subject)
		delete(r.routes, req.subject)
		delete(r.migrated, req.subject)
	}
	if !counted {
		r.count(req.kind, req.since, refusal)
	}
	return reply
}

// gracePeriod is the time within which any keep-alive ends a ghost of this client.
func (r *relay) gracePeriod(refusal *wire.Refusal) time.Duration {
	interval := max(r.watch.Interval(), r.cluster.Interval())
	if r.cadence != nil && refusal.Code == wire.ProducerFenced {
		// Another replica may have learned a longer interval, and this refusal is final.
		interval = r.longestInterval()
	}
	return 2*interval + graceMargin
}

// displace forgets a producer or consumer that the client is about to reconnect.
func (r *relay) displace(subject wire.Subject) {
	r.forgetQueued(subject)
	r.owner.Displace(subject)
}

// forgetQueued drops the request of a producer that will no longer get its turn.
func (r *relay) forgetQueued(subject wire.Subject) {
	if entry := r.owner.Entry(subject); entry != nil {
		if req := r.requests[entry.RequestID()]; req != nil && req.queued {
			delete(r.requests, req.id)
		}
	}
}

// idle reports whether no answer is due soon. It takes r.mu itself.
func (r *relay) idle() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, req := range r.requests {
		if !req.queued {
			return false
		}
	}
	return true
}
