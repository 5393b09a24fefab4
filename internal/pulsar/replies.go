package pulsar

import (
	"time"

	"culvert/internal/observe"
	"culvert/internal/pulsar/cluster"
	"culvert/internal/pulsar/link"
	"culvert/internal/pulsar/wire"
)

// graceMargin is added to the time in which any keep-alive ends a ghost.
const graceMargin = 5 * time.Second

// answerUnrouted answers a request about something that no broker has, as a
// broker would. The caller holds r.mu, as in all that follows unless it says otherwise.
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
	r.answer(req, reply)
}

// fail answers a request that its broker will not.
func (r *relay) fail(req *request, err error) {
	reply := wire.Unreachable(req.kind, req.id, req.subject, "the broker for this has changed or cannot be reached; try again")
	if refusal := cluster.Refused(err); refusal != nil && req.entry != nil {
		reply = refusal.Reply(req.kind, req.id)
	} else if req.kind == wire.CloseProducer || req.kind == wire.CloseConsumer {
		reply = wire.Command{Type: wire.Success}.WithID(req.id) // It has ended with its broker connection.
	}
	r.answer(req, reply)
}

// reply passes a broker's answer to the client. It takes r.mu itself.
func (r *relay) reply(leg *dataLeg, reply link.Packet) {
	r.mu.Lock()
	defer r.mu.Unlock()
	id := reply.ReplyID()
	req := r.requests[id]
	switch {
	case r.closing && id >= ownRequests && id != wire.Handshake:
		leg.unclosed--
		notify(leg.confirmed)
		return
	case req == nil || req.leg != leg:
	case req.entry != nil && reply.Refusal() != nil:
		r.answer(req, r.soften(req, reply.Command))
		return
	default:
		r.settle(req, reply.Command)
	}
	r.client.Relay(reply)
}

// soften replaces a refusal that the client's own ghost may have caused with one that it will retry.
func (r *relay) soften(req *request, reply wire.Command) wire.Command {
	refusal := reply.Refusal()
	softened := req.entry.Soften(refusal, r.gracePeriod(refusal))
	if softened == nil {
		return reply
	}
	r.observed.Fault(observe.Fault{
		Kind: observe.Resent, Broker: req.leg.Address.String(), Topic: req.entry.Topic(), Role: req.entry.Name(),
		Detail: refusal.Code.String() + " was turned into a retry",
	})
	return softened.Reply(req.kind, req.id)
}

// answer gives the client a reply of Culvert's own.
func (r *relay) answer(req *request, reply wire.Command) {
	r.settle(req, reply)
	r.client.Send(reply)
}

// settle records the answer to a request.
func (r *relay) settle(req *request, reply wire.Command) {
	refusal := reply.Refusal()
	// The client may have given this request up, and have its subject at another broker by now.
	current, routed := r.routes[req.subject]
	overtaken := routed && req.leg != nil && req.leg != current.leg
	if req.entry != nil && refusal == nil && !overtaken {
		req.entry.Granted(reply)
		r.showClaim(req.entry, req.leg)
	}
	if !req.queued { // A queued producer was counted at its first answer.
		r.countRequest(req, refusal)
	}
	req.queued = reply.Type == wire.ProducerSuccess && !reply.Body.Bool(wire.ProducerSuccessReady, true)
	if !req.queued {
		r.forget(req)
	}
	notify(r.answered)

	switch {
	case overtaken && req.entry != nil:
		req.entry.Refused()
	case overtaken:
	case req.entry != nil && refusal != nil:
		req.entry.Refused()
		if r.owner.Entry(req.subject) == nil {
			delete(r.routes, req.subject)
			r.observed.DropRole(handleOf(req.subject))
		}
	case req.entry != nil && req.needsLookup: // The answer to an earlier close may have removed the route.
		r.routes[req.subject] = route{req.leg, req.entry.Topic()}
	case req.closes() && refusal == nil:
		r.forgetQueued(req.subject)
		r.owner.Release(req.subject)
		r.observed.DropRole(handleOf(req.subject))
		delete(r.routes, req.subject)
		delete(r.migrated, req.subject)
	}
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
	r.observed.DropRole(handleOf(subject))
}

// forgetQueued drops the request of a producer that will no longer get its turn.
func (r *relay) forgetQueued(subject wire.Subject) {
	if entry := r.owner.Entry(subject); entry != nil {
		if req := r.requests[entry.RequestID()]; req != nil && req.queued {
			r.forget(req)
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
