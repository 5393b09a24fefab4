package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"time"

	"culvert/internal/memory"
	"culvert/internal/pulsar/keepalive"
	"culvert/internal/pulsar/link"
	"culvert/internal/pulsar/target"
	"culvert/internal/pulsar/wire"
	"culvert/internal/transport"
)

const (
	// openTimeout bounds a dial together with the broker's first answer.
	openTimeout = 8 * time.Second
	// headStart is how long one broker may take before the next is tried beside it.
	headStart = 100 * time.Millisecond
)

// Leg is a connection to a broker.
type Leg struct {
	*link.Link
	Address target.Address
	// Greeting is the broker's first answer.
	Greeting wire.Command
	// Fell is closed when the broker is next found to be down. It is nil for a
	// broker that is allowed but not monitored.
	Fell <-chan struct{}

	cluster *Cluster
	opened  time.Time
	pinged  bool
}

// Open dials a broker, if that is allowed, sends hello and awaits the answer.
// A refusal is returned as a *wire.Refusal. The ledger pays for the broker's frames.
func (c *Cluster) Open(ctx context.Context, address target.Address, hello wire.Command, ledger *memory.Ledger) (*Leg, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, openTimeout, fmt.Errorf("no answer within %v", openTimeout))
	defer cancel()
	leg := &Leg{Address: address, cluster: c}
	if err := leg.open(ctx, hello, ledger); err != nil {
		return nil, fmt.Errorf("broker %v: %w", address, err)
	}
	return leg, nil
}

func (l *Leg) open(ctx context.Context, hello wire.Command, ledger *memory.Ledger) error {
	approve, err := l.permit()
	if err != nil {
		return err
	}
	conn, err := l.cluster.Dial(transport.WithAddressCheck(ctx, approve), l.Address.String())
	if err != nil {
		return err
	}
	l.Link, l.opened = link.New(conn, ledger, nil, 0), time.Now()
	l.Trust()
	l.Greeting, err = l.Exchange(ctx, hello)
	if err != nil {
		l.Close()
	}
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("it hung up without an answer; if this is its TLS port, use pulsar+ssl:// (%w)", err)
	}
	return err
}

func (l *Leg) permit() (approve func(netip.AddrPort) error, err error) {
	c := l.cluster
	c.mu.Lock()
	defer c.mu.Unlock()
	b := c.brokers[l.Address]
	if b != nil {
		l.Fell = b.fell
	}
	switch {
	case b != nil && b.seed:
		return func(netip.AddrPort) error { return nil }, nil
	case b == nil && len(c.Allowed) == 0:
		return nil, target.ErrForbidden
	}
	return c.Allowed.Check(l.Address)
}

// OpenAny is Open for whichever broker answers first.
func (c *Cluster) OpenAny(ctx context.Context, hello wire.Command, ledger *memory.Ledger) (*Leg, error) {
	// A refusal of the client is an answer too, and ends the race.
	type answer struct {
		leg     *Leg
		refusal error
	}
	attempt := func(ctx context.Context, address target.Address) (answer, error) {
		leg, err := c.Open(ctx, address, hello, ledger)
		if Refused(err) != nil {
			return answer{refusal: err}, nil
		}
		return answer{leg: leg}, err
	}
	first, err := transport.Race(ctx, c.candidates(), headStart, attempt, func(late answer) {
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
		if err != nil || p.Type != wire.Ping {
			return p, err
		}
		l.Send(wire.Command{Type: wire.Pong})
		if !l.pinged {
			l.pinged = true
			l.cluster.interval.Store(int64(max(time.Since(l.opened).Truncate(time.Second/10), time.Second)))
		}
	}
}

// Watch returns once the broker has been silent for too long, or ctx ends.
func (l *Leg) Watch(ctx context.Context) error {
	interval := max(l.cluster.Interval(), keepalive.DefaultInterval)
	return keepalive.NewWatch(l.Link, interval, interval).Run(ctx)
}
