package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"sync/atomic"
	"time"

	"culvert/internal/extra"
	"culvert/internal/memory"
	"culvert/internal/pulsar/link"
	"culvert/internal/pulsar/target"
	"culvert/internal/pulsar/wire"
	"culvert/internal/transport"
)

const (
	// headStart is how long one broker may take before the next is tried beside it.
	headStart = 100 * time.Millisecond
	// maxFrameBytes limits what a broker sends. Its maxMessageSize does not: a
	// list of topics can be longer, and so can a message stored under an older limit.
	maxFrameBytes = 256 << 20
)

// Hello is how a leg begins.
type Hello struct {
	// Header, if there is one, is written ahead of the command.
	Header  []byte
	Command wire.Command
	// Ledger pays for the broker's frames.
	Ledger *memory.Ledger
}

// Leg is a connection to a broker.
type Leg struct {
	*link.Link
	Address target.Address
	// Greeting is the broker's first answer.
	Greeting wire.Command

	cluster *Cluster
	opened  time.Time
	pinged  bool
	heard   atomic.Int64 // NextAnswer last got something then, in Unix milliseconds.
}

// Open dials a broker, if that is allowed, sends hello and awaits the answer for
// as long as ctx lasts. A refusal is returned as a *wire.Refusal.
func (c *Cluster) Open(ctx context.Context, address target.Address, hello Hello) (*Leg, error) {
	c.Extra.Earn()
	return c.open(ctx, address, hello)
}

func (c *Cluster) open(ctx context.Context, address target.Address, hello Hello) (*Leg, error) {
	leg := &Leg{Address: address, cluster: c}
	if err := leg.open(ctx, hello); err != nil {
		return nil, fmt.Errorf("broker %v: %w", address, err)
	}
	return leg, nil
}

func (l *Leg) open(ctx context.Context, hello Hello) error {
	conn, err := l.dial(ctx)
	if err != nil {
		return err
	}
	if hello.Header != nil {
		_, _ = conn.Write(hello.Header) // The exchange reports a broken connection.
	}
	l.Link, l.opened = link.New(conn, hello.Ledger, nil, 0), time.Now()
	l.Trust()
	l.Greeting, err = l.Exchange(ctx, hello.Command)
	if err != nil {
		l.Close()
	}
	l.Limit(maxFrameBytes)
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("it hung up without an answer; if this is its TLS port, use pulsar+ssl:// (%w)", err)
	}
	return err
}

// dial tries again when the dialer's own time runs out, since a client would
// still be waiting for a broker that has paused in its TLS handshake.
func (l *Leg) dial(ctx context.Context) (net.Conn, error) {
	approve, err := l.permit()
	if err != nil {
		return nil, err
	}
	for {
		conn, err := l.cluster.Dial(transport.WithAddressCheck(ctx, approve), l.Address.String())
		if ctx.Err() != nil && err != nil {
			return nil, context.Cause(ctx)
		}
		if !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, os.ErrDeadlineExceeded) {
			return conn, err
		}
		granted := l.cluster.Extra.Spend()
		if !granted {
			return nil, err
		}
	}
}

func (l *Leg) permit() (approve func(netip.AddrPort) error, err error) {
	c := l.cluster
	c.mu.Lock()
	defer c.mu.Unlock()
	b := c.brokers[l.Address]
	switch {
	case b != nil && b.seed:
		return func(netip.AddrPort) error { return nil }, nil
	case b == nil && len(c.Allowed) == 0:
		return nil, target.ErrForbidden
	}
	return c.Allowed.Check(l.Address)
}

// Fallen reports whether the broker has gone down since the leg was opened, and is
// down still or has come back without it, as behind a load balancer. next is closed
// when it next goes down. Neither happens to a broker that is not ours.
func (l *Leg) Fallen() (fallen bool, next <-chan struct{}) {
	c := l.cluster
	c.mu.Lock()
	defer c.mu.Unlock()
	b := c.brokers[l.Address]
	if b == nil {
		return false, nil
	}
	unheard := l.heard.Load() < b.fellAt.UnixMilli()
	return !b.fellAt.Before(l.opened) && (b.health == down || unheard), b.fell
}

// OpenAny is Open for whichever of our brokers answers first.
func (c *Cluster) OpenAny(ctx context.Context, hello Hello) (*Leg, error) {
	// A refusal of the client is an answer too, and ends the race.
	type answer struct {
		leg     *Leg
		refusal error
	}
	attempt := func(ctx context.Context, address target.Address) (answer, error) {
		leg, err := c.open(ctx, address, hello)
		if Refused(err) != nil {
			return answer{refusal: err}, nil
		}
		return answer{leg: leg}, err
	}
	first, err := extra.Race(ctx, c.Extra, c.candidates(), headStart, attempt, func(late answer) {
		if late.leg != nil {
			late.leg.Close()
		}
	})
	return first.leg, cmp.Or(err, first.refusal)
}

// Refused returns the refusal in err if it concerns the client, so that every
// other broker would say the same.
func Refused(err error) *wire.Refusal {
	if refusal, ok := errors.AsType[*wire.Refusal](err); ok && refusal.Code != wire.ServiceNotReady {
		return refusal
	}
	return nil
}

// Exchange sends a command of a handshake or a health check and returns the
// answer. The end of ctx closes the leg.
func (l *Leg) Exchange(ctx context.Context, cmd wire.Command) (wire.Command, error) {
	stop := context.AfterFunc(ctx, l.Close)
	l.Send(cmd)
	p, err := l.NextAnswer(ctx)
	defer l.Release()
	interrupted := !stop()
	switch {
	case interrupted:
		return wire.Command{}, context.Cause(ctx)
	case err != nil:
		return wire.Command{}, err
	case p.Type == wire.Error:
		return wire.Command{}, p.Refusal()
	}
	return p.Keep(), nil
}

// NextAnswer is Next for a leg without producers or consumers. It answers the
// broker's pings. On such a leg they are never liveness checks, so the first
// one gives away the broker's interval.
func (l *Leg) NextAnswer(ctx context.Context) (link.Packet, error) {
	for {
		p, err := l.Next(ctx)
		l.heard.Store(time.Now().UnixMilli())
		if err != nil || p.Type != wire.Ping {
			return p, err
		}
		l.Send(wire.Command{Type: wire.Pong})
		if !l.pinged && l.cluster.Ours(l.Address) {
			l.pinged = true
			l.cluster.interval.Store(int64(max(time.Since(l.opened).Truncate(time.Second/10), time.Second)))
		}
	}
}
