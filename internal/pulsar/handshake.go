package pulsar

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"time"

	"culvert/internal/pulsar/cluster"
	"culvert/internal/pulsar/keepalive"
	"culvert/internal/pulsar/link"
	"culvert/internal/pulsar/target"
	"culvert/internal/pulsar/wire"
	"culvert/internal/transport"
)

// unreachable is all that a stranger learns, so that it cannot map the network behind us.
var unreachable = &wire.Refusal{Code: wire.ServiceNotReady, Message: "Culvert cannot reach that broker, or may not; its log says which"}

// refusalFor returns what a client is told when its login fails.
func refusalFor(err error) *wire.Refusal {
	if refusal, ok := errors.AsType[*wire.Refusal](err); ok {
		return refusal
	}
	_, lost := errors.AsType[*brokerError](err)
	if bad, ok := errors.AsType[*link.InputError](err); ok && !lost {
		return &wire.Refusal{Code: wire.NotAllowedError, Message: bad.Error()}
	}
	return unreachable
}

// handshake is a session until a broker has accepted its client.
type handshake struct {
	*session
	deadline  context.Context
	allowance int
}

// handshake logs the client in at a broker. It returns the leg to that broker,
// and whether the client asked for a data connection.
func (s *session) handshake() (leg *cluster.Leg, relayed bool, err error) {
	start := time.Now()
	deadline, cancel := context.WithTimeoutCause(s.ctx, transport.LoginTime, link.BadInput(fmt.Errorf("no login within %v", transport.LoginTime)))
	defer cancel()
	h := &handshake{session: s, deadline: deadline, allowance: transport.LoginBytes}
	connect, err := h.expect(wire.Connect)
	if err != nil {
		return nil, false, err
	}
	s.version = connect.Body.Text(wire.ConnectClientVersion)
	s.observed.SetSoftware(s.version)

	leg, err = h.logIn(connect.Body)
	if err != nil {
		refusal := refusalFor(err)
		s.count(wire.Connect, start, refusal)
		s.client.Send(refusal.Reply(wire.Connect, wire.Handshake))
		s.client.Flush(farewellTimeout)
		return nil, false, err
	}
	s.count(wire.Connect, start, nil)

	limit := wire.FrameLimit(leg.Greeting.Body)
	s.client.Limit(limit)
	s.client.Charge(&s.account.Requests)
	leg.Limit(limit)
	interval, stated := s.options.KeepAlive.Choose(connect.Body, s.credentials.Role, addrPort(s.peer.Source).Addr())
	s.watch = keepalive.NewWatch(s.client, interval, watchPrecision)
	s.watch.Memory = &s.account.Responses
	if !stated {
		s.cadence = new(keepalive.Cadence)
	}
	s.observed.SetKeepAlive(interval)
	s.observed.SetPrincipal(s.credentials.Role)
	return leg, connect.Body.Has(wire.ConnectBroker), nil
}

// logIn returns a leg whose Greeting is CONNECTED.
func (h *handshake) logIn(connect wire.Message) (*cluster.Leg, error) {
	identity, err := h.options.Login.Admit(connect, h.certificate())
	if err != nil {
		return nil, err
	}
	h.credentials = &credentials{Identity: identity, client: h.client}

	var broker target.Address
	if named := connect.Text(wire.ConnectBroker); named != "" {
		broker, err = target.Parse(named)
		if err != nil {
			return nil, link.BadInput(fmt.Errorf("proxy_to_broker_url: %w", err))
		}
	}
	leg, err := h.open(h.deadline, broker)
	if err != nil {
		return nil, blame(broker, err)
	}
	if err := h.finish(leg); err != nil {
		leg.Close()
		return nil, err
	}
	return leg, nil
}

// finish relays the further rounds of a login.
func (h *handshake) finish(leg *cluster.Leg) error {
	for leg.Greeting.Type == wire.AuthChallenge && h.options.Login.ProxyRole == nil {
		h.credentials.Obscure()
		h.client.Send(leg.Greeting)
		response, err := h.expect(wire.AuthResponse)
		if err != nil {
			return err
		}
		leg.Greeting, err = leg.Exchange(h.deadline, response)
		if err != nil {
			return blame(leg.Address, err)
		}
	}
	if leg.Greeting.Type != wire.Connected {
		return blame(leg.Address, fmt.Errorf("broker %v answered a login with %v", leg.Address, leg.Greeting.Type))
	}
	return nil
}

// expect reads the client's next command, within the limits of a login.
func (h *handshake) expect(want wire.Type) (wire.Command, error) {
	defer context.AfterFunc(h.deadline, h.client.Close)()
	defer h.client.Release()
	for h.allowance > 0 {
		h.client.Limit(min(h.allowance, wire.MaxLoginFrameBytes))
		p, err := h.client.Next(h.deadline)
		if h.deadline.Err() != nil {
			err = context.Cause(h.deadline)
		}
		if err != nil {
			return wire.Command{}, err
		}
		h.allowance -= p.Len()
		switch p.Type {
		case want:
			return p.Keep(), nil
		case wire.Ping:
			h.client.Send(wire.Command{Type: wire.Pong})
		default:
			return wire.Command{}, link.BadInput(fmt.Errorf("%v in place of %v", p.Type, want))
		}
	}
	return wire.Command{}, link.BadInput(fmt.Errorf("no login within %d bytes", transport.LoginBytes))
}

func (h *handshake) certificate() *x509.Certificate {
	if conn, ok := h.peer.Conn.(*tls.Conn); ok {
		if chains := conn.ConnectionState().VerifiedChains; len(chains) > 0 {
			return chains[0][0]
		}
	}
	return nil
}

// open sends the client's login to a broker, or to any for the zero address.
func (s *session) open(ctx context.Context, broker target.Address) (*cluster.Leg, error) {
	connect, err := s.credentials.Connect()
	if err != nil {
		return nil, err
	}
	if broker == (target.Address{}) {
		return s.cluster.OpenAny(ctx, connect, &s.account.Responses)
	}
	return s.cluster.Open(ctx, broker, connect, &s.account.Responses)
}

// blame puts a failure down to the broker, unless it has refused the client.
func blame(broker target.Address, err error) error {
	if refusal := cluster.Refused(err); refusal != nil {
		return refusal
	}
	if broker == (target.Address{}) {
		return &brokerError{err: err}
	}
	return &brokerError{broker.String(), err}
}
