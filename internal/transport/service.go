// Package transport listens for clients and dials brokers. It knows TLS, the
// PROXY protocol, connection limits and draining, and nothing of Kafka or Pulsar.
package transport

import (
	"context"
	"net"
	"net/netip"
	"time"

	"culvert/internal/ending"
	"culvert/internal/rule"
)

// Dial opens a connection to a broker at host:port, with TLS already
// negotiated where it is configured. A plain TCP connection is returned
// unwrapped, so that reads and writes can take the socket's fast path.
type Dial func(ctx context.Context, address string) (net.Conn, error)

// Client is an accepted connection, past its PROXY header and TLS handshake.
type Client struct {
	// Conn is unwrapped for the same reason as the result of a Dial.
	Conn net.Conn
	// Source is where the client is, and Destination the address it connected
	// to. Both come from the PROXY header when there is one.
	Source, Destination netip.AddrPort
	// ServerName is the host that it named in its TLS handshake, or "".
	ServerName string
	// Pass has been through the rules that go by address. The service takes it
	// through the others with Identify. It may be nil.
	Pass *rule.Pass
	// Drain ends when this client should leave: requests in flight are answered,
	// then the connection is closed. Stop ends with the context that Serve is given.
	Drain, Stop *ending.Signal
	// DrainTimeout is the listener's, as it was when the client connected. Drain
	// ends within the first half of it, and the client closed at its end.
	DrainTimeout time.Duration

	visit    *visit
	detached bool
}

// SourceIP is the address in Source, as rules go by it.
func (c *Client) SourceIP() netip.Addr { return c.Source.Addr().WithZone("") }

// Detach lets Serve return while the client is still being served, so that an
// idle client needs no goroutine. The service calls Done in place of returning.
func (c *Client) Detach() { c.detached = true }

// Done tells the listener that a detached client has been served.
func (c *Client) Done() { c.visit.end() }

// HalfClose tells the client that nothing more will come, and gives it up to
// patience to hang up. A full close with unread input would reset the connection,
// and the client could lose its last answers. All of those must be written first.
func (c *Client) HalfClose(hungUp <-chan struct{}, patience time.Duration) {
	conn, ok := c.Conn.(interface{ CloseWrite() error })
	if !ok {
		return
	}
	if err := conn.CloseWrite(); err != nil {
		return
	}
	select {
	case <-hungUp:
	case <-time.After(patience):
	}
}

// Service is a protocol behind a listener.
type Service interface {
	// Run does the service's background work until ctx ends.
	Run(ctx context.Context)
	// Serve handles one client and returns once the connection is closed and
	// its goroutines have ended, unless it detaches the client. The end of ctx
	// closes the connection at once.
	Serve(ctx context.Context, client *Client)
}
