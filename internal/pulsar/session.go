package pulsar

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"culvert/internal/memory"
	"culvert/internal/observe"
	"culvert/internal/pulsar/keepalive"
	"culvert/internal/pulsar/link"
	"culvert/internal/pulsar/target"
	"culvert/internal/pulsar/wire"
	"culvert/internal/transport"
)

const (
	// watchPrecision is how late a dead client may be noticed.
	watchPrecision = 500 * time.Millisecond
	// drainTimeout bounds the wait for the answers that a departing client is owed.
	drainTimeout = 5 * time.Second
	// farewellTimeout bounds each step of closing a connection in good order.
	farewellTimeout = 2 * time.Second
)

var errDrained = errors.New("the listener is draining")

// brokerError is the loss of, or the failure to reach, the broker that a session needs.
type brokerError struct {
	broker string
	err    error
}

func (e *brokerError) Error() string { return e.err.Error() }

// session is one client connection, of either kind.
type session struct {
	*Proxy
	peer     *transport.Client
	client   *link.Link
	observed *observe.Client
	account  *memory.Account
	log      *slog.Logger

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

	// Set by the handshake.
	version     string
	credentials *credentials
	watch       *keepalive.Watch
	cadence     *keepalive.Cadence // nil if the interval was stated
}

func newSession(ctx context.Context, p *Proxy, peer *transport.Client) *session {
	s := &session{
		Proxy: p, peer: peer, observed: p.options.Observer.Connect(peer.Source), account: p.options.Budgets.NewAccount(),
		log: p.log.With("client", peer.Source.String()), hungUp: make(chan struct{}),
	}
	// A client that takes nothing for this long is closed, even if it goes on sending.
	stall := 2 * p.longestInterval()
	// A client draws on the budget only once it has logged in. Until then transport.LoginBytes bounds it.
	s.client = link.New(peer.Conn, nil, s.observed, stall)
	s.ctx, s.free = context.WithCancel(ctx)
	s.active, s.cancel = context.WithCancelCause(s.ctx)
	context.AfterFunc(s.ctx, s.client.Close)
	return s
}

func (p *Proxy) longestInterval() time.Duration {
	return cmp.Or(p.options.KeepAlive.Max, keepalive.DefaultLongest)
}

// serve returns the reason why the connection ends.
func (s *session) serve() error {
	leg, relayed, err := s.handshake()
	if err != nil {
		return err
	}
	s.tasks.Go(func() { s.cancel(s.watch.Run(s.active)) })
	if !s.credentials.Expires().IsZero() {
		s.tasks.Go(func() { s.cancel(s.credentials.keepFresh(s.active)) })
	}
	if relayed {
		newRelay(s, leg).run()
	} else {
		newLookups(s, leg).run()
	}
	return context.Cause(s.active)
}

// read hands the client's commands to handle, until either fails.
func (s *session) read(handle func(link.Packet) error) {
	defer close(s.hungUp)
	defer s.client.Release()
	for {
		p, err := s.client.Next(s.ctx)
		if err == nil {
			err = s.dispatch(p, handle)
		}
		if err != nil {
			s.cancel(err)
			return
		}
	}
}

func (s *session) dispatch(p link.Packet, handle func(link.Packet) error) error {
	switch p.Type {
	case wire.Connect:
		return link.BadInput(errors.New("a second CONNECT"))
	case wire.AuthResponse:
		if err := s.credentials.answer(p.Keep()); err != nil {
			return err
		}
	case wire.Ping:
		s.observeCadence()
	default:
	}
	return handle(p)
}

func (s *session) observeCadence() {
	if s.cadence == nil {
		return
	}
	if interval, ok := s.cadence.Ping(time.Now(), s.client.Pauses()); ok {
		interval = s.options.KeepAlive.Clamp(interval)
		s.watch.SetInterval(interval)
		s.observed.SetKeepAlive(interval)
	}
}

// draining is closed when the client should leave.
func (s *session) draining() <-chan struct{} {
	if s.peer.Drain == nil {
		return nil
	}
	return s.peer.Drain.Done()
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
	s.client.Close()
	s.tasks.Wait()
	s.observed.Close()
}

// count reports an answered request.
func (s *session) count(request wire.Type, since time.Time, refusal *wire.Refusal) {
	r := observe.Request{API: request.String(), Broker: observe.NoBroker, Duration: time.Since(since)}
	if refusal != nil {
		r.Code = int16(refusal.Code)
		if r.Code == 0 {
			r.Code = -1 // Pulsar numbers UnknownError zero
		}
	}
	s.observed.Request(r)
}

// report logs and counts the reason why the connection ended.
func (s *session) report(err error) {
	fault := observe.Fault{Detail: err.Error()}
	broker, lost := errors.AsType[*brokerError](err)
	_, bad := errors.AsType[*link.InputError](err)
	_, refused := errors.AsType[*wire.Refusal](err)
	switch {
	case lost && errors.Is(broker.err, target.ErrForbidden):
		fault.Kind = observe.Surfaced
		s.log.Warn("refused to dial the broker that a client asked for", "error", err,
			"hint", "normal once after a restart; replicas behind one address need --allow-brokers")
	case lost:
		fault.Kind, fault.Broker = observe.Surfaced, broker.broker
		s.log.Warn("closed a client for want of its broker", "error", err)
	case bad:
		fault.Kind = observe.BadInput
		s.log.Warn("closed a client for bad input", "error", err)
	case refused:
		fault.Kind = observe.LoginRefused
		s.log.Warn("refused a login", "error", err)
	case errors.Is(err, keepalive.ErrGhost):
		fault.Kind = observe.GhostEvicted
		s.log.Info("evicted a ghost", "reason", err)
	case errors.Is(err, memory.ErrHoarding):
		fault.Kind = observe.Surfaced
		s.log.Warn("closed a client", "error", err)
	case errors.Is(err, keepalive.ErrExpired):
		fault.Kind = observe.KeepAliveExpired
		s.log.Info("closed a silent client", "keep_alive", s.watch.Interval())
	default:
		s.log.Debug("client left", "reason", err)
		return
	}
	s.observed.Fault(fault)
}
