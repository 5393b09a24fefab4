package pulsar

import (
	"errors"
	"time"

	"culvert/internal/buffer"
	"culvert/internal/memory"
	"culvert/internal/observe"
	"culvert/internal/pulsar/keepalive"
	"culvert/internal/pulsar/link"
	"culvert/internal/pulsar/login"
	"culvert/internal/pulsar/owners"
	"culvert/internal/pulsar/target"
	"culvert/internal/pulsar/web"
	"culvert/internal/pulsar/wire"
	"culvert/internal/rule"
)

// outcome describes a request that has just been answered.
func outcome(request wire.Type, since time.Time, refusal *wire.Refusal) observe.Request {
	r := observe.Request{API: request.String(), Broker: observe.NoBroker, Duration: time.Since(since)}
	if refusal != nil {
		r.Code = refusal.Code.Observed()
	}
	return r
}

// lookupOutcome is outcome for a request that any broker can take.
func lookupOutcome(request wire.Command, since time.Time, refusal *wire.Refusal) observe.Request {
	r := outcome(request.Type, since, refusal)
	if request.Type == wire.Lookup || request.Type == wire.PartitionedMetadata {
		r.Topic = wire.FullTopic(request.Body.Text(wire.LookupTopic))
	}
	return r
}

func handleOf(subject wire.Subject) observe.Handle {
	return observe.Handle{Consumer: subject.Role == wire.OfConsumer, ID: subject.ID}
}

// showClaim lists a producer or consumer among those of the connection.
func (s *session) showClaim(entry *owners.Entry, leg *dataLeg) {
	role := observe.Role{Name: entry.Name(), Topic: entry.Topic(), Subscription: entry.Subscription()}
	if leg != nil {
		role.Broker = leg.Address.String()
	}
	s.observed.SetRole(handleOf(entry.Subject), role)
}

// countRequest reports an answered request of the relay, under its API and under its broker.
func (r *relay) countRequest(req *request, refusal *wire.Refusal) {
	answered := outcome(req.kind, req.since, refusal)
	entry := req.entry
	if entry == nil {
		entry = r.owner.Entry(req.subject)
	}
	if entry != nil {
		answered.Topic, answered.Role = entry.Topic(), entry.Name()
	}
	if r.observed.WantsDetail() {
		answered.Detail = detailOf(req, entry)
	}
	r.observed.Request(answered)
	if req.leg != nil {
		answered.Duration = time.Since(req.sent)
		r.observed.PartAt(req.leg.Address.String(), answered)
	}
}

// detailOf says what the access log needs. The entry may be nil.
func detailOf(req *request, entry *owners.Entry) *observe.Detail {
	detail := new(observe.Detail)
	if entry != nil {
		detail.Groups = []string{entry.Subscription()}
	}
	if req.leg != nil {
		detail.Brokers = []string{req.leg.Address.String()}
	}
	return detail
}

// countSendError reports a message that a broker has refused.
func (s *session) countSendError(refused wire.Command) {
	role := s.observed.Role(handleOf(refused.Subject()))
	s.observed.Error(observe.Request{
		API: wire.Send.String(), Broker: observe.NoBroker, Code: wire.Code(refused.Body.Uint(wire.SendErrorCode)).Observed(),
		Topic: role.Topic, Role: role.Name,
	})
}

// report logs and counts the reason why the connection ended.
func (s *session) report(err error) {
	fault := observe.Fault{Detail: err.Error()}
	broker, lost := errors.AsType[*brokerError](err)
	_, bad := errors.AsType[*link.InputError](err)
	_, refused := errors.AsType[*wire.Refusal](err)
	_, ruled := errors.AsType[*rule.Refusal](err)
	switch {
	case lost && errors.Is(broker.err, target.ErrForbidden):
		fault.Kind = observe.Surfaced
		s.log.Warn("refused to dial the broker that a client asked for", "error", err,
			"hint", "normal once after a restart; replicas behind one address need --allow-brokers")
	case lost:
		fault.Kind, fault.Broker = observe.Surfaced, broker.broker
		s.log.Warn("closed a client for want of its broker", "error", err)
	case errors.Is(err, login.ErrOwnToken):
		fault.Kind = observe.Surfaced
		s.log.Error("cannot log in for a client", "error", err)
	case bad:
		fault.Kind = observe.BadInput
		log := s.log
		if size, ok := errors.AsType[*buffer.SizeError](err); ok && s.web == nil && web.Begins(size.Prefix) {
			log = log.With("hint", "add --broker-http to serve the admin API and http:// service URLs on this port")
		}
		log.Warn("closed a client for bad input", "error", err)
	case refused || ruled:
		fault.Kind = observe.LoginRefused
		s.log.Warn("refused a login", "error", err)
	case errors.Is(err, keepalive.ErrGhost):
		fault.Kind = observe.GhostEvicted
		fault.Topic, fault.Role = s.relay.owner.Reclaimed()
		s.log.Info("evicted a ghost", "topic", fault.Topic, "name", fault.Role, "reason", err)
	case errors.Is(err, memory.ErrHoarding):
		fault.Kind = observe.Surfaced
		s.log.Warn("closed a client", "error", err)
	case errors.Is(err, keepalive.ErrExpired):
		fault.Kind = observe.KeepAliveExpired
		s.log.Info("closed a silent client", "keep_alive", s.watch.Interval())
	default:
		s.log.Debug("client left", "reason", err)
		return
	}
	s.observed.Fault(fault)
}
