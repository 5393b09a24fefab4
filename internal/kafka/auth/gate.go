package auth

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/wire"
)

// Gate is the login state of one client connection. Only Login may be called
// beside its other methods. Any error but Login's means that the connection must
// be closed, after the response that came with the error, if one did.
type Gate struct {
	logins   *Logins
	exchange *exchange // nil unless a login is under way
	session  atomic.Pointer[session]
	spare    *exchange // This is a first login's, until TakeWitness.
	// served is set once a request has passed without a login, after which the
	// lanes may have an identity that a login could not change.
	served bool
}

// NewGate returns the Gate of a new connection. The caller must Close it.
func (l *Logins) NewGate() *Gate { return &Gate{logins: l} }

// Close abandons a login that is under way.
func (g *Gate) Close() {
	g.exchange.close()
	g.spare.close()
	g.exchange, g.spare = nil, nil
}

// TakeWitness hands over the connection on which the client has just logged in, if
// that is as good as a lane would be. It spares the broker a second login.
func (g *Gate) TakeWitness() (_ Witness, taken bool) {
	x := g.spare
	if x == nil {
		return Witness{}, false
	}
	g.spare = nil
	return x.asWitness(), true
}

// Shut reports whether the client has to finish a login before it is served.
func (g *Gate) Shut() bool {
	return g.exchange != nil || g.session.Load() == nil && g.logins.Required()
}

// Bare reports whether the client's next frame is a SASL message with no
// header, to be answered in kind, as after a handshake in version 0.
func (g *Gate) Bare() bool { return g.exchange != nil && g.exchange.bare }

// User returns the name that the client logged in with, or "".
func (g *Gate) User() string {
	if s := g.session.Load(); s != nil {
		return s.user
	}
	return ""
}

// Mechanism returns that of the client's finished login, or "".
func (g *Gate) Mechanism() string {
	if s := g.session.Load(); s != nil {
		return s.mechanism
	}
	return ""
}

// TokenEnd returns when the client's token can open no further lane, or zero if that is not known.
func (g *Gate) TokenEnd() time.Time {
	if s := g.session.Load(); s != nil {
		return s.tokenEnd
	}
	return time.Time{}
}

// Admit judges a request that is no part of a login.
func (g *Gate) Admit(api wire.API) error {
	switch s := g.session.Load(); {
	case g.exchange != nil:
		return refuse("the client sent %s in the middle of its login", api.Name())
	case s != nil && s.expired():
		return errors.New("the client's session has expired and it did not log in again")
	case s != nil || api.Key == kmsg.ApiVersions.Int16():
	case g.Shut():
		return refuse("the client sent %s without logging in; set it up for SASL (the cluster offers %s), or let Culvert log in with --sasl-mechanism",
			api.Name(), strings.Join(g.logins.cluster.Snapshot().Mechanisms, ", "))
	default:
		g.served = true
	}
	return nil
}

// Handshake begins a login, or the renewal of one (KIP-368).
func (g *Gate) Handshake(ctx context.Context, client Client, req *kmsg.SASLHandshakeRequest) (*kmsg.SASLHandshakeResponse, error) {
	resp := req.ResponseKind().(*kmsg.SASLHandshakeResponse)
	var previous *Credential
	switch s := g.session.Load(); {
	case g.exchange != nil:
		resp.ErrorCode = kerr.IllegalSaslState.Code
		return resp, refuse("the client began a login in the middle of another")
	case g.served || s != nil && s.renewBy().IsZero():
		resp.ErrorCode = kerr.IllegalSaslState.Code
		return resp, nil
	case s != nil && s.mechanism != req.Mechanism:
		resp.ErrorCode, resp.SupportedMechanisms = kerr.UnsupportedSaslMechanism.Code, []string{s.mechanism}
		return resp, refuse("the client changed its mechanism from %s to %.40q", s.mechanism, req.Mechanism)
	case s != nil && s.mechanism == OAuthBearer:
		previous = s.credential // only a broker knows whom a token stands for
	}
	client.Pinnable = client.Pinnable && g.session.Load() == nil // A renewal finds lanes that are in use.
	x, err := g.logins.open(ctx, client, req.Mechanism, previous)
	if err != nil {
		return nil, err
	}
	g.exchange, x.bare = x, req.Version == 0
	resp.ErrorCode, resp.SupportedMechanisms = x.offer.ErrorCode, g.logins.usable(client, x.offer.SupportedMechanisms)
	if err := declined(x.offer, req.Mechanism); err != nil {
		return resp, refuse("%v", err)
	}
	if !client.Pinnable && !g.logins.options.replays(req.Mechanism) {
		resp.ErrorCode = kerr.UnsupportedSaslMechanism.Code
		return resp, refuse("a %.40q login is good for one broker only; %s", req.Mechanism, remedy(req.Mechanism))
	}
	return resp, nil
}

// Authenticate takes the client's next SASL message. A login that could not be
// checked gets no response, since clients give up on any error in one.
func (g *Gate) Authenticate(ctx context.Context, req *kmsg.SASLAuthenticateRequest) (*kmsg.SASLAuthenticateResponse, error) {
	resp, x := req.ResponseKind().(*kmsg.SASLAuthenticateResponse), g.exchange
	if x == nil {
		resp.ErrorCode = kerr.IllegalSaslState.Code
		return resp, g.Admit(wire.APIOf(req))
	}
	answer, accepted, err := g.logins.relay(ctx, x, req.SASLAuthBytes)
	if accepted != nil {
		err = g.samePrincipal(x)
	}
	switch {
	case IsRefusal(err):
		resp.ErrorCode, resp.ErrorMessage = kerr.SaslAuthenticationFailed.Code, new(err.Error())
		return resp, fmt.Errorf("%s login of %.100q: %w", x.mechanism, x.user, err)
	case err != nil:
		return nil, fmt.Errorf("%s login of %.100q: %w", x.mechanism, x.user, err)
	case x.progress != underWay:
		resp.SessionLifetimeMillis = x.lifetime.Milliseconds()
	case accepted != nil:
		if g.session.Load() == nil && !x.delegated {
			g.exchange, g.spare = nil, x
		} else {
			g.Close()
		}
		g.session.Store(accepted)
		resp.SessionLifetimeMillis = accepted.announcedMillis()
	}
	resp.SASLAuthBytes = answer
	return resp, nil
}

func (g *Gate) samePrincipal(x *exchange) error {
	switch s := g.session.Load(); {
	case s == nil || x.renews || s.user == x.user:
		return nil
	case x.mechanism == OAuthBearer:
		// The principal may stand in another claim, so this is no Refusal. The
		// client is free to connect again.
		return fmt.Errorf("the token's subject has changed from %.100q", s.user)
	default:
		return refuse("the user cannot change from %q to %q on one connection", s.user, x.user)
	}
}

// announcedMillis is the lifetime that the client is told. It is short enough
// for the client to bring a new token before its lanes need one.
func (s *session) announcedMillis() int64 {
	if s.renewBy().IsZero() {
		return 0
	}
	return max(1, (time.Until(s.renewBy()) * 2 / 3).Milliseconds())
}

// Login logs in one of the client's lanes, or renews its session. A [*Refusal]
// means that the cluster no longer accepts the client.
func (g *Gate) Login(ctx context.Context, conn *wire.Conn) (lifetime time.Duration, err error) {
	s := g.session.Load()
	switch {
	case s == nil && g.logins.options.Own == nil:
		return 0, nil
	case s == nil:
		lifetime, err = g.logins.options.Own.Login(ctx, conn)
		if err != nil {
			err = fmt.Errorf("logging in with Culvert's own credentials: %w", err)
		}
		return lifetime, err
	}
	if s.credential == nil {
		return 0, refuse("the client's login is good for one connection only")
	}
	lifetime, err = s.credential.Login(ctx, conn)
	if IsRefusal(err) && (s.expired() || s != g.session.Load()) {
		// The client has renewed its login meanwhile, or must before it is served again.
		return 0, fmt.Errorf("the client's token is out of date: %s", err.Error())
	}
	return lifetime, err
}
