package pulsar

import (
	"context"
	"errors"
	"fmt"
	"time"

	"culvert/internal/pulsar/cluster"
	"culvert/internal/pulsar/keepalive"
	"culvert/internal/pulsar/link"
	"culvert/internal/pulsar/login"
	"culvert/internal/pulsar/owners"
	"culvert/internal/pulsar/target"
	"culvert/internal/pulsar/wire"
	"culvert/internal/rule"
	"culvert/internal/transport"
)

// unreachable is all that a stranger learns, so that it cannot map the network behind us.
var unreachable = &wire.Refusal{Code: wire.ServiceNotReady, Message: "Culvert cannot reach that broker, or may not; its log says which"}

// refusalFor returns what a client is told when its login fails.
func refusalFor(err error) *wire.Refusal {
	if refusal, ok := errors.AsType[*wire.Refusal](err); ok {
		return refusal
	}
	if refusal, ok := errors.AsType[*rule.Refusal](err); ok {
		return &wire.Refusal{Code: wire.NotAllowedError, Message: "a rule of Culvert's " + refusal.Reason}
	}
	_, lost := errors.AsType[*brokerError](err)
	if bad, ok := errors.AsType[*link.InputError](err); ok && !lost {
		return &wire.Refusal{Code: wire.NotAllowedError, Message: bad.Error()}
	}
	if errors.Is(err, login.ErrOwnToken) {
		return &wire.Refusal{Code: wire.ServiceNotReady, Message: "Culvert cannot read its own token; its log says why"}
	}
	return unreachable
}

// handshake is a session until a broker has accepted its client.
type handshake struct {
	*session
	allowance int  // The client may send so many more bytes.
	named     bool // The client wants one broker for its whole connection.
}

// handshake logs the client in at a broker. It returns the leg to that broker,
// and whether the client named it.
func (s *session) handshake() (leg *cluster.Leg, named bool, err error) {
	start := time.Now()
	h := &handshake{session: s, allowance: transport.LoginBytes}
	connect, err := h.expect(wire.Connect)
	if err != nil {
		return nil, false, err
	}
	s.process = owners.Client{Host: s.peer.Source.Addr(), Version: connect.Body.Text(wire.ConnectClientVersion)}
	s.observed.SetSoftware(s.process.Version)

	leg, err = h.logIn(connect.Body)
	if errors.Is(err, errLeft) {
		return nil, false, err
	}
	if err != nil {
		refusal := refusalFor(err)
		s.observed.Request(outcome(wire.Connect, start, refusal))
		s.client.Send(refusal.Reply(wire.Connect, wire.Handshake))
		s.client.Flush(farewellTimeout)
		return nil, false, err
	}
	answered := outcome(wire.Connect, start, nil)
	s.observed.Request(answered)
	s.observed.PartAt(leg.Address.String(), answered)

	s.client.Limit(wire.FrameLimit(leg.Greeting.Body))
	s.client.Charge(&s.account.Requests)
	interval, stated := s.options.KeepAlive.Choose(connect.Body, s.credentials.Role, s.process.Host)
	s.setInterval(interval)
	s.ownInterval.Store(int64(keepalive.Own(connect.Body)))
	s.watch = keepalive.NewWatch(s.client, s.clientInterval, watchPrecision)
	s.watch.Memory = &s.account.Responses
	if !stated {
		s.cadence = new(keepalive.Cadence)
	}
	return leg, h.named, nil
}

// loginDeadline closes the client when its time is up, unless it is cancelled first.
func (s *session) loginDeadline() (context.Context, context.CancelFunc) {
	deadline, cancel := context.WithTimeoutCause(s.ctx, s.loginTime(), link.BadInput(fmt.Errorf("no login within %v", s.loginTime())))
	stop := context.AfterFunc(deadline, s.hangUp)
	return deadline, func() {
		stop()
		cancel()
	}
}

// loginTime is what a client gets for each step of its login. A broker gives
// it one keep-alive interval, and clients fetch their token within it.
func (p *Proxy) loginTime() time.Duration {
	return max(keepalive.DefaultInterval, p.cluster.Interval())
}

// whileClientWaits returns a context that ends when the client hangs up, or
// after the session's patience. Nothing reads from the client meanwhile.
func (h *handshake) whileClientWaits() (context.Context, context.CancelFunc) {
	waiting, cancel := context.WithCancelCause(h.ctx)
	ctx, stop := h.withPatience(waiting)
	h.tasks.Go(func() {
		for ctx.Err() == nil {
			select {
			case <-ctx.Done():
			case <-time.After(time.Second):
				if h.client.State() != link.Open {
					cancel(errLeft)
				}
			}
		}
		cancel(nil)
	})
	return ctx, stop
}

func (s *session) withPatience(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, s.patience(), fmt.Errorf("no answer within %v", s.patience()))
}

// logIn returns a leg whose Greeting is CONNECTED.
func (h *handshake) logIn(connect wire.Message) (*cluster.Leg, error) {
	identity, err := h.options.Login.Admit(connect, h.certificate)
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
	h.named = connect.Has(wire.ConnectBroker) && broker != anyBroker
	if broker == anyBroker {
		broker = home
	}
	if broker != home {
		h.observed.SetBroker(broker.String())
	}
	ctx, cancel := h.whileClientWaits()
	defer cancel()
	leg, err := h.open(ctx, destination{Address: broker})
	if err != nil {
		return nil, blame(broker, err)
	}
	err = h.finish(ctx, leg)
	if err == nil {
		h.observed.SetPrincipal(identity.Role)
		err = h.obeyRules()
	}
	if err != nil {
		leg.Close()
		return nil, err
	}
	return leg, nil
}

// finish relays the further rounds of a login.
func (h *handshake) finish(ctx context.Context, leg *cluster.Leg) error {
	for leg.Greeting.Type == wire.AuthChallenge && h.options.Login.ProxyRole == nil {
		h.credentials.Obscure()
		h.credentials.severalRounds = true
		h.client.Send(leg.Greeting)
		response, err := h.expect(wire.AuthResponse)
		if err != nil {
			return err
		}
		leg.Greeting, err = leg.Exchange(ctx, response)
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
	deadline, cancel := h.loginDeadline()
	defer cancel()
	defer h.client.Release()
	for h.allowance > 0 {
		h.client.Limit(min(h.allowance, wire.MaxLoginFrameBytes))
		p, err := h.client.Next(deadline)
		if deadline.Err() != nil {
			err = context.Cause(deadline)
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
