package pulsar

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"time"

	"github.com/pires/go-proxyproto"

	"culvert/internal/extra"
	"culvert/internal/pulsar/cluster"
	"culvert/internal/pulsar/login"
	"culvert/internal/pulsar/target"
	"culvert/internal/pulsar/wire"
)

const (
	// refusedRenewal is how long a client whose credential a broker has refused is
	// asked for another. It covers a cache that is a little behind.
	refusedRenewal = 3 * time.Second
	// creditPause is how often an extra attempt that has been refused asks again.
	creditPause = 250 * time.Millisecond
)

// open sends the client's login to a broker, or to any of ours for the zero address.
func (s *session) open(ctx context.Context, broker destination) (*cluster.Leg, error) {
	connect, err := s.credentials.Connect()
	if err != nil {
		return nil, err
	}
	if broker.behind != "" {
		connect.Body = connect.Body.WithText(wire.ConnectBroker, broker.behind)
	}
	hello := cluster.Hello{Command: connect, Ledger: &s.account.Responses}
	if s.options.ProxyHeader {
		hello.Header = proxyHeader(s.peer.Source, s.peer.Destination)
	}
	if broker.Address == home {
		return s.cluster.OpenAny(ctx, hello)
	}
	return s.cluster.Open(ctx, broker.Address, hello)
}

// proxyHeader returns a PROXY header, or nil for a client that has no IP
// address. Brokers expect it inside TLS, and not ahead of it as is usual.
func proxyHeader(source, destination netip.AddrPort) []byte {
	header, _ := proxyproto.HeaderProxyFromAddrs(1, net.TCPAddrFromAddrPort(source), net.TCPAddrFromAddrPort(destination)).Format()
	return header
}

// reopen logs a connected client in at one more broker. Its credential may have
// expired since it connected, so after a refusal it is asked for a new one.
func (s *session) reopen(broker destination) (*cluster.Leg, error) {
	ctx, cancel := s.withPatience(s.active)
	defer cancel()
	renewals := s.credentials.Renewals()
	leg, err := s.open(ctx, broker)
	if refusal := cluster.Refused(err); refusal != nil && refusal.Code == wire.AuthenticationError {
		if err := s.credentials.renew(ctx, renewals, refusedRenewal); err != nil {
			return nil, refusal
		}
		awaitCredit(ctx, s.options.Extra.Connections, 0)
		leg, err = s.open(ctx, broker)
	}
	if err != nil {
		return nil, err
	}
	if leg.Greeting.Type != wire.Connected {
		leg.Close()
		return nil, &wire.Refusal{Code: wire.AuthenticationError, Message: "a login of several rounds cannot follow a lookup to another broker"}
	}
	return leg, nil
}

// awaitCredit pauses, and then waits until the budget has paid for an extra attempt or ctx has ended.
func awaitCredit(ctx context.Context, budget *extra.Budget, pause time.Duration) {
	for granted := false; !granted; pause = max(pause, creditPause) {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
			granted = budget.Spend()
		}
	}
}

// blame puts a failure down to the broker, unless it lies with the client or with Culvert.
func blame(broker target.Address, err error) error {
	refusal := cluster.Refused(err)
	switch {
	case refusal != nil:
		return refusal
	case errors.Is(err, login.ErrOwnToken) || errors.Is(err, errLeft):
		return err
	case broker == home:
		return &brokerError{err: err}
	}
	return &brokerError{broker.String(), err}
}
