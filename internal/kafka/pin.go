package kafka

import (
	"context"
	"errors"
	"fmt"

	"culvert/internal/kafka/api"
	"culvert/internal/kafka/auth"
	"culvert/internal/kafka/relay"
	"culvert/internal/kafka/topology"
)

// This file ties a connection to one broker: by the address that its client has
// dialled, and by a login that cannot be replayed.

const unplacedRemedy = "with this login a client must dial each broker's own address, under --name-per-broker with that name in its TLS handshake, or under --port-per-broker"

var errPortMoved = errors.New("its port has passed to another broker")

// followOwner keeps the view in step with whose address the client has dialled.
// Culvert may hear of that broker only after the client has.
func (s *session) followOwner() {
	switch owner := s.proxy.views.OwnerOf(s.conn.Destination.Port(), s.conn.ServerName); {
	case owner == s.owner, owner.ID == topology.NoBroker:
	case s.owner.ID == topology.NoBroker:
		s.owner = owner
		s.introduce(s.intro)
	default:
		s.leave(errPortMoved, 0)
	}
}

// loginClient describes the client to its gate.
func (s *session) loginClient() auth.Client {
	return auth.Client{Identity: s.client.Identity, Pinnable: s.pinnable, Meant: s.client.View.Meant()}
}

// pin makes the connection on which the client has logged in its only lane.
func (s *session) pin() {
	s.relay, s.viewFixed, s.client.Pinned = s.newRelay(), true, true
	s.relay.Adopt(s.login.gate.Pin())
}

func (s *session) newRelay() *relay.Relay {
	return relay.New(s.engine.Config, relay.Options{
		Rack: s.proxy.options.Rack, Responses: &s.account.Responses, Quota: s.conn.Pass.BytesPerSecond, Close: s.cancel,
		Unplaced: func(r *api.Request) {
			s.proxy.clientLog.Warn("refused a request for one broker, since the client has not said which",
				"client", s.conn.Source, "client_id", s.client.ClientID, "api", r.Name(), "remedy", unplacedRemedy)
		},
	})
}

// settlePin pins a client that goes on as if its login were over. It then waits
// until the broker has confirmed that, and has turned out to be the one meant.
func (s *session) settlePin() error {
	if s.login.gate.PerhapsOver() {
		s.pin()
	}
	if s.relay == nil {
		return nil
	}
	s.wait(s.relay.Checked)
	s.followOwner()
	switch meant, got := s.client.View.Meant(), s.relay.Broker(); {
	case s.stopped:
		return context.Canceled
	case s.relay.Err() != nil:
		return s.relay.Err()
	case meant == topology.NoBroker && s.owner.Reserved:
		return fmt.Errorf("no broker has port %d", s.conn.Destination.Port())
	case meant != topology.NoBroker && meant != got && s.proxy.topology.Snapshot().Broker(meant) == nil:
		return fmt.Errorf("the cluster has no broker %d", meant)
	case meant != topology.NoBroker && meant != got:
		return fmt.Errorf("it logged in before Culvert knew the way to broker %d, and must connect again", meant)
	}
	return nil
}

// settlePinEarly is for a frame too large for a login, behind one that may be over.
func (s *session) settlePinEarly() {
	s.lock.EnterFrom(s.reader)
	defer s.lock.Leave()
	err := s.settlePin()
	if err == nil {
		s.meterLogin(0)
	}
}

// obstacle says why the listener turns clients away whatever their credentials,
// or returns "".
func (p *Proxy) obstacle(cluster *topology.Snapshot) string {
	cause, help := p.logins.Obstacle(cluster)
	if cause == "" || p.options.View.PerBroker() {
		return ""
	}
	return cause + "; " + help
}

func (p *Proxy) logObstacle(obstacle string) {
	if p.options.View.PinsClients() {
		p.options.Log.Warn("only clients that name their broker before their login can use this listener", "cause", obstacle)
	} else {
		p.options.Log.Error("clients cannot log in through this listener", "cause", obstacle)
	}
}
