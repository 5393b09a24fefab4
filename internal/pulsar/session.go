package pulsar

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"culvert/internal/memory"
	"culvert/internal/observe"
	"culvert/internal/pulsar/keepalive"
	"culvert/internal/pulsar/link"
	"culvert/internal/pulsar/login"
	"culvert/internal/pulsar/owners"
	"culvert/internal/pulsar/target"
	"culvert/internal/pulsar/wire"
	"culvert/internal/rule"
	"culvert/internal/transport"
)

const (
	// watchPrecision is how late a dead client may be noticed.
	watchPrecision = 500 * time.Millisecond
	// legPrecision is the same for a broker.
	legPrecision = 2 * time.Second
	// drainTimeout bounds the wait for the answers that a departing client is owed.
	drainTimeout = 5 * time.Second
	minPatience  = 2 * time.Minute
	// farewellTimeout bounds each step of closing a connection in good order.
	farewellTimeout = 2 * time.Second
)

var errDrained = errors.New("the listener is draining")

// brokerError says that the broker which a session needs is lost or cannot be reached.
type brokerError struct {
	broker string
	err    error
}

func (e *brokerError) Error() string { return e.err.Error() }

// Is lets only this cause through, so that a broker's hang-up is never taken for the client's.
func (e *brokerError) Is(err error) bool {
	return errors.Is(err, target.ErrForbidden) && errors.Is(e.err, err)
}

// session is one client connection.
type session struct {
	*Proxy
	peer     *transport.Client
	accepted time.Time
	// socket is peer.Conn as it was before Options.Intercept, and certificate the verified one of its client.
	socket      net.Conn
	certificate *x509.Certificate
	client      *link.Link // It is nil unless the client speaks the binary protocol.
	observed    *observe.Client
	account     *memory.Account
	log         *slog.Logger

	// active is done once the connection has been asked to end. cancel asks for
	// that, and its argument is the reason that is logged.
	active context.Context
	cancel context.CancelCauseFunc
	// ctx lasts until close has called free, and tasks are its goroutines.
	ctx   context.Context
	free  context.CancelFunc
	tasks sync.WaitGroup
	// hungUp is closed when reading from the client has ended.
	hungUp chan struct{}
	// answered gets a signal whenever a request has been answered.
	answered chan struct{}

	// The handshake sets the rest.
	process     owners.Client
	interval    atomic.Int64 // It is that of the keep-alive.
	ownInterval atomic.Int64 // The client itself goes by it, whatever the operator has set.
	credentials *credentials
	watch       *keepalive.Watch
	cadence     *keepalive.Cadence // It is nil if the interval was stated.
	lookups     *lookups
	relay       *relay
}

func newSession(ctx context.Context, p *Proxy, peer *transport.Client) *session {
	s := &session{
		Proxy: p, peer: peer, accepted: time.Now(), socket: peer.Conn, certificate: login.CertificateOf(peer.Conn),
		observed: p.options.Observer.Connect(peer.Source), account: p.options.Budgets.NewAccount(),
		log: p.log.With("client", peer.Source.String()), hungUp: make(chan struct{}), answered: make(chan struct{}, 1),
	}
	s.observed.SetAccount(s.account)
	s.ctx, s.free = context.WithCancel(ctx)
	s.active, s.cancel = context.WithCancelCause(s.ctx)
	context.AfterFunc(s.ctx, s.hangUp)
	return s
}

func (p *Proxy) longestInterval() time.Duration {
	return cmp.Or(p.options.KeepAlive.Max, keepalive.DefaultLongest)
}

// patience bounds a wait for a broker. A broker puts no limit on how long a
// client waits for it, so this only ends the waits that clients have given up.
func (p *Proxy) patience() time.Duration { return max(p.longestInterval(), minPatience) }

// serveBinary speaks Pulsar's own protocol, and returns the reason why the connection ends.
func (s *session) serveBinary(sniffed []byte) error {
	s.client = s.newLink(sniffed)
	defer s.client.Close()
	context.AfterFunc(s.ctx, s.client.Close)
	first, named, err := s.handshake()
	if err != nil {
		return err
	}
	s.lookups, s.relay = newLookups(s), newRelay(s)
	if named {
		s.relay.adopt(first)
	} else {
		s.lookups.adopt(first)
	}
	s.tasks.Go(func() { s.cancel(s.watch.Run(s.active)) })
	if !s.credentials.Expires().IsZero() {
		s.tasks.Go(func() { s.cancel(s.credentials.keepFresh(s.active)) })
	}
	s.tasks.Go(func() { s.cancel(s.read()) })

	select {
	case <-s.active.Done():
	case <-s.peer.Drain.Done():
		await(s.active, drainTimeout, s.answered, func() bool { return s.relay.idle() && s.lookups.idle() })
		s.cancel(errDrained)
	}

	// A client that is still there is owed what the brokers have sent.
	cause := context.Cause(s.active)
	_, lost := errors.AsType[*brokerError](cause)
	present := lost || errors.Is(cause, errDrained)
	if !present {
		s.relay.closeUnread()
		s.client.Close()
	}
	s.relay.close()
	if present {
		s.farewell()
	}
	return cause
}

// read handles the client's commands until either that or reading fails.
func (s *session) read() error {
	defer close(s.hungUp)
	bytes := 0
	return s.client.Serve(s.ctx, func(p link.Packet) error {
		bytes += p.Len()
		err := s.obeyRules()
		if err == nil {
			err = s.dispatch(p)
		}
		if err == nil && !s.client.Buffered() {
			s.relay.flush()
			s.pace(s.client, rule.In, bytes)
			bytes = 0
		}
		return err
	})
}

func (s *session) dispatch(p link.Packet) error {
	switch p.Type {
	case wire.Connect:
		return link.BadInput(errors.New("a second CONNECT"))
	case wire.AuthResponse:
		if p.Len() > wire.MaxLoginFrameBytes { // The credential is kept for as long as the connection lasts.
			return link.BadInput(fmt.Errorf("an AUTH_RESPONSE of %d bytes exceeds the limit of %d", p.Len(), wire.MaxLoginFrameBytes))
		}
		return s.credentials.answer(p.Keep())
	case wire.Ping:
		s.observeCadence()
	case wire.Lookup, wire.PartitionedMetadata, wire.GetTopics, wire.GetSchema, wire.WatchTopics, wire.WatchTopicsClose:
		if !s.relay.hasNamed() {
			s.lookups.accept(p.Keep())
			return nil
		}
	default:
	}
	return s.relay.fromClient(p)
}

func (s *session) observeCadence() {
	if s.cadence == nil {
		return
	}
	interval, known := s.cadence.Ping(time.Now(), s.client.Pauses())
	if known {
		s.ownInterval.Store(int64(interval))
		s.setInterval(s.options.KeepAlive.Clamp(interval))
	}
}

func (s *session) setInterval(interval time.Duration) {
	s.interval.Store(int64(interval))
	s.observed.SetKeepAlive(interval)
}

func (s *session) clientInterval() time.Duration { return time.Duration(s.interval.Load()) }

// routedInterval is the interval by which Culvert watches a broker on the client's
// behalf. An operator's short one is for finding dead clients, and must not make
// Culvert leave a paused broker sooner than the client would.
func (s *session) routedInterval() time.Duration {
	return max(s.clientInterval(), min(time.Duration(s.ownInterval.Load()), s.patience()))
}

// brokerInterval is the interval by which a leg is watched. The most patient
// clients give a silent broker three of their intervals, and a watch gives two.
func (s *session) brokerInterval() time.Duration {
	return max(s.clientInterval(), s.cluster.Interval(), keepalive.DefaultInterval) * 3 / 2
}

// hungUp reports whether a connection ended because its client closed or reset it.
func hungUp(cause error) bool {
	_, failed := errors.AsType[*net.OpError](cause)
	_, reset := errors.AsType[syscall.Errno](cause)
	return failed || reset || errors.Is(cause, io.EOF) || errors.Is(cause, io.ErrUnexpectedEOF) || errors.Is(cause, keepalive.ErrLeft)
}

// await waits until done reports true, looking again at each signal.
func await(ctx context.Context, timeout time.Duration, signal <-chan struct{}, done func() bool) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for !done() && ctx.Err() == nil {
		select {
		case <-signal:
		case <-ctx.Done():
		}
	}
}

// notify leaves a signal on a channel that has room for one.
func notify(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

// farewell lets the client read all it was sent.
func (s *session) farewell() {
	s.client.Flush(farewellTimeout)
	s.peer.HalfClose(s.hungUp, farewellTimeout)
}

// close frees the connection and waits for its goroutines.
func (s *session) close() {
	s.free()
	s.hangUp()
	s.tasks.Wait()
	if s.relay != nil {
		s.relay.release()
	}
	s.observed.Close()
}
