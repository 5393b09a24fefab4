package pulsar

import (
	"context"
	"errors"

	"culvert/internal/pulsar/wire"
)

var errMigrated = errors.New("the topic has migrated to another cluster")

// route says where the commands about one subject go.
type route struct {
	leg   *dataLeg
	topic string
}

// legOf returns the leg that serves a subject, or nil. The caller holds r.mu.
func (r *relay) legOf(subject wire.Subject) *dataLeg {
	if route, ok := r.routes[subject]; ok {
		return route.leg
	}
	if r.migrated[subject] != nil {
		return nil
	}
	return r.named
}

// legFor returns the leg for a request, or nil. The caller holds r.mu.
func (r *relay) legFor(cmd wire.Command) *dataLeg {
	if cmd.Type == wire.GetOrCreateSchema { // A producer sends it, and only the topic's owner can answer.
		topic := cmd.Topic()
		for subject, route := range r.routes {
			if subject.Role == wire.OfProducer && route.topic == topic {
				return route.leg
			}
		}
	}
	return r.legOf(cmd.Subject())
}

// needsLookup reports whether the broker for a request has yet to be found. The caller holds r.mu.
func (r *relay) needsLookup(cmd wire.Command) bool {
	switch cmd.Type {
	case wire.Producer, wire.Subscribe, wire.ConnectCoordinator:
		return r.named == nil || r.migrated[cmd.Subject()] != nil
	default:
		return r.legFor(cmd) == nil && cmd.Topic() != ""
	}
}

// findLeg looks a request's topic up, and returns an open leg to its owner.
func (r *relay) findLeg(cmd wire.Command) (*dataLeg, error) {
	r.mu.Lock()
	notice := r.migrated[cmd.Subject()]
	r.mu.Unlock()
	broker, err := r.lookups.locate(cmd.Topic(), notice)
	if err != nil {
		return nil, err
	}

	r.mu.Lock()
	leg := r.legs[broker]
	if leg == nil && !r.closing {
		leg = r.start(broker, nil)
	}
	r.mu.Unlock()
	if leg == nil {
		return nil, errLeft
	}
	select {
	case <-leg.ready:
		return leg, nil
	case <-leg.life.Done():
		return nil, blame(broker.Address, context.Cause(leg.life))
	}
}

// giveUpMigration hands a client the notice that was kept from it, once it turns
// out that the other cluster's name leads beyond the allowed brokers. The caller holds r.mu.
func (r *relay) giveUpMigration(subject wire.Subject) {
	if notice := r.migrated[subject]; notice != nil {
		delete(r.migrated, subject)
		r.client.Send(wire.Command{Type: wire.TopicMigrated, Body: notice})
	}
}

// migrate keeps a TOPIC_MIGRATED from the client, which would dial the other
// cluster itself. The client is told to reconnect, and its next claim is routed
// there. That is decided for each subject, because a consumer stays behind until
// it has read its backlog.
func (r *relay) migrate(leg *dataLeg, notice wire.Command) {
	if _, err := r.learn(notice.Body, wire.MigratedURL, wire.MigratedTLSURL, false); err != nil {
		r.log.Warn("a topic has migrated to a cluster that the client must reach by itself", "error", err)
		r.client.Send(notice)
		return
	}
	subject := notice.Subject()
	r.mu.Lock()
	defer r.mu.Unlock()
	entry := r.owner.Entry(subject)
	if entry == nil || r.legOf(subject) != leg {
		return
	}
	r.migrated[subject] = notice.Body
	delete(r.routes, subject)
	if req := r.requests[entry.RequestID()]; req != nil && req.entry == entry {
		r.fail(req, errMigrated) // The broker leaves it unanswered.
		return
	}
	r.displace(subject)
	r.client.Send(subject.Close(wire.Handshake))
}
