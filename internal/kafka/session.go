package kafka

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"time"

	"culvert/internal/buffer"
	"culvert/internal/clock"
	"culvert/internal/kafka/api"
	"culvert/internal/kafka/auth"
	"culvert/internal/kafka/fetch"
	"culvert/internal/kafka/filter"
	"culvert/internal/kafka/relay"
	"culvert/internal/kafka/route"
	"culvert/internal/kafka/serial"
	"culvert/internal/kafka/share"
	"culvert/internal/kafka/upstream"
	"culvert/internal/kafka/view"
	"culvert/internal/kafka/wire"
	"culvert/internal/memory"
	"culvert/internal/observe"
	"culvert/internal/rule"
	"culvert/internal/transport"
)

const (
	// clientStall is how long a client may pause inside a request.
	clientStall = 30 * time.Second
	// unreadLimit is how long it may leave an answer unread. An application that
	// is busy between polls does that, and brokers allow it for as long.
	unreadLimit = 10 * time.Minute
	// farewell bounds the last writes to a client that we close.
	farewell = time.Second
)

// session is one client connection. Its state, and that of its pool, engine,
// fetcher and sharer, is guarded by lock.
type session struct {
	proxy    *Proxy
	conn     *transport.Client
	reader   *buffer.Reader
	writer   *buffer.Writer
	account  *memory.Account
	observer *observe.Client
	// ctx ends when the connection is asked to end at once, with the reason as its cause.
	ctx  context.Context
	life life

	lock      serial.Lock
	client    api.Client
	intro     introduction
	phase     phase
	owner     view.Owner // The client has dialled this broker's address.
	departure *departure // It is nil in the phase serving.
	login     login
	filters   filter.Chain
	pool      *upstream.Pool
	engine    *route.Engine
	fetcher   *fetch.Fetcher // It is nil until the first Fetch.
	sharer    *share.Server  // It is nil until the first request of a share consumer.
	relay     *relay.Relay   // It is nil unless the client is pinned, and then takes the place of those three.
	answers   answerQueue
	borrowing *borrowing // It is nil until the connection first ties up much memory.

	mutedUntil clock.Instant // A throttle lasts until then.
	silence    func() bool   // It is set once a filter has silenced the connection.

	handling bool // A request has been read and is not in line yet.
	stopped  bool // The listener is stopping, and waits for nothing.

	// What earlier requests mean for the next.
	clusterSeen   bool // Some broker has answered.
	pinnable      bool // The client's view lets it do with one lane.
	viewFixed     bool // The client may have been told about brokers.
	crowded       bool // The client sends urgent requests.
	behindBarrier bool // The latest request must be done before another starts.
	writesByID    bool // The latest write named its topics by id.
}

func newSession(ctx context.Context, p *Proxy, conn *transport.Client) *session {
	s := &session{
		proxy: p, conn: conn, observer: p.options.Observer.Connect(conn.Source), account: p.options.Budgets.NewAccount(),
		reader: buffer.NewReader(conn.Conn), writer: buffer.NewWriter(conn.Conn, unreadLimit), client: api.Client{Source: &conn.Source},
	}
	s.ctx, s.life.cancel = context.WithCancelCause(ctx)
	s.reader.MaxBytes, s.reader.Stall, s.reader.Ledger = p.options.MaxFrameBytes, clientStall, &s.account.Requests
	s.reader.Preview, s.lock.Turnstile = s.previewFrame, p.turnstile
	s.owner = p.views.OwnerOf(conn.Destination.Port(), conn.ServerName)
	s.introduce(stranger)
	s.observer.SetAccount(s.account)
	s.filters = filter.NewChain(p.options.Filters, filter.Connection{
		Source: conn.SourceIP(), Directory: directory{p.topology}, Observer: s.observer, Log: p.clientLog,
	})
	s.pool = upstream.NewPool(upstream.Config{
		Lock: &s.lock, Topology: p.topology, Dial: p.options.Dial, Timeout: p.options.BrokerTimeout,
		Extra: p.options.Extra.Connections, Client: connection{s},
		Responses: &s.account.Responses, Splices: s.writer.Splices(), Observer: s.observer, Identity: &s.client.Identity,
	})
	s.engine = route.New(route.Config{
		Lock: &s.lock, Topology: p.topology, Pool: s.pool, Observer: s.observer, Client: &s.client, Extra: p.options.Extra.Requests,
		Holds: &p.holds,
	}, p.options.Resend, connection{s})
	s.openAnswers()
	s.openLogin()
	return s
}

// serve is the start of the session's life, which goes on in receive and ends in close.
func (s *session) serve() {
	s.conn.Detach()
	s.life.watch(&s.life.onStop, s.conn.Stop, s.stop)
	s.life.watch(&s.life.onDrain, s.conn.Drain, s.drain)
	s.reader.Serve(s.ctx, s.receive, s.close)
}

// cancel asks the connection to end at once. Any goroutine may call it.
func (s *session) cancel(cause error) {
	s.life.cancel(cause)
	s.life.ending.Do(func() { s.life.helpers.Go(s.disconnect) })
}

// stop follows the end of the listener.
func (s *session) stop() {
	s.cancel(context.Canceled)
	s.lock.Do(func() { s.stopped = true })
}

// receive handles a request. The next is read only once the client has taken enough
// of its answers, which is what bounds the memory of a connection.
func (s *session) receive(frame *buffer.Frame) error {
	err := s.takeAll(frame)
	if err == nil {
		s.awaitReading()
	}
	return err
}

// takeAll takes a frame and those that came with it in one step.
func (s *session) takeAll(frame *buffer.Frame) (err error) {
	s.lock.EnterFrom(s.reader)
	defer s.lock.Leave()
	for err = s.take(frame); err == nil && s.reader.Buffered() && s.hasRoom(); {
		frame, err = s.reader.Next(s.ctx)
		if err == nil {
			err = s.take(frame)
		}
	}
	if err == nil {
		s.wait(s.hasRoom)
	}
	return err
}

func (s *session) take(frame *buffer.Frame) (err error) {
	defer frame.Release()
	s.observer.Bytes(frame.Len(), 0)
	s.handling = true
	if s.isBareLogin(frame) {
		err = s.relayBareLogin(frame)
	} else {
		err = s.handle(frame)
	}
	s.handling = false
	s.noteTaken()
	if s.reader.Skim == nil && s.pool.Splices() {
		s.reader.Skim = wire.SkimRequest
	}
	s.meterLogin(frame.Len())
	if s.phase == halfClosed {
		s.departure.until = s.lock.Now().Add(farewell)
	}
	if s.phase != serving {
		s.departure.task.RunSoon()
	}
	return err
}

// wait lets the session work until done reports true or the listener stops.
func (s *session) wait(done func() bool) {
	if !done() {
		s.lock.Wait(func() bool { return s.stopped || done() })
	}
}

// pause reads nothing for so long, or until the connection ends or sooner is closed.
func (s *session) pause(length time.Duration, sooner <-chan struct{}) {
	s.lock.Outside(func() {
		select {
		case <-time.After(length):
		case <-sooner:
		case <-s.ctx.Done():
		}
	})
}

// close delivers what the client sent before it left, and then frees everything.
func (s *session) close(err error) {
	err = s.blameLogin(err)
	if !errors.Is(err, io.EOF) { // Otherwise the client may still be reading.
		s.cancel(err)
	}
	var asked error
	s.lock.Do(func() {
		if s.phase != serving {
			asked = s.departure.cause
		}
		s.finishRequests()
	})
	s.cancel(err)
	if cause := context.Cause(s.ctx); asked == nil || !isRoutine(cause) {
		asked = cause
	}
	s.logClose(asked)
	s.life.unwatch()
	s.life.helpers.Wait()
	s.login.gate.Close()
	s.observer.Close()
	s.conn.Done()
}

func (s *session) finishRequests() {
	if s.fetcher != nil {
		s.fetcher.Close()
	}
	s.hurryPolls(0)
	s.engine.ClientLeft()
	if s.relay != nil {
		s.relay.ClientLeft()
	}
	s.wait(s.answers.idle)
	if s.sharer != nil {
		s.sharer.Close()
	}
	s.engine.Close()
	if s.relay != nil {
		s.relay.Close()
	}
	s.answerDue()
	s.lock.Stop()
	s.pool.Close()
}

// disconnect closes the socket behind the answers that are already queued.
func (s *session) disconnect() {
	impatience := time.AfterFunc(farewell, s.writer.Close)
	defer impatience.Stop()
	_ = s.writer.WaitBelow(0)
	s.writer.Close()
}

// logClose logs why the connection ended, unless that is routine.
func (s *session) logClose(cause error) {
	_, isBad := errors.AsType[badInput](cause)
	_, isTooLarge := errors.AsType[*buffer.SizeError](cause)
	_, isRuledOut := errors.AsType[*rule.Refusal](cause)
	switch log := s.proxy.clientLog; {
	case isBad, isTooLarge, errors.Is(cause, buffer.ErrStalled):
		log.Warn("closed a client for bad input", "client", s.conn.Source, "cause", cause)
		s.observer.Fault(observe.Fault{Kind: observe.BadInput, Detail: cause.Error()})
	case auth.IsRefusal(cause):
		log.Warn("refused a login", "client", s.conn.Source, "cause", cause)
		s.observer.Fault(observe.Fault{Kind: observe.LoginRefused, Detail: cause.Error()})
	case isRuledOut:
		log.Warn("refused a client", "client", s.conn.Source, "client_id", s.client.ClientID, "principal", s.client.Principal, "cause", cause)
		s.observer.Fault(observe.Fault{Kind: observe.ConnectionRefused, Detail: cause.Error()})
	case isRoutine(cause):
		log.Debug("client left", "client", s.conn.Source, "cause", cause)
	default:
		log.Warn("closed a client", "client", s.conn.Source, "client_id", s.client.ClientID, "cause", cause)
		s.observer.Fault(observe.Fault{Kind: observe.Surfaced, Detail: "connection closed: " + cause.Error()})
	}
}

// isRoutine reports whether the client ended the connection, or a shutdown did.
func isRoutine(cause error) bool {
	_, isNetwork := errors.AsType[*net.OpError](cause)
	_, isCall := errors.AsType[*os.SyscallError](cause)
	return errors.Is(cause, io.EOF) || errors.Is(cause, io.ErrUnexpectedEOF) || errors.Is(cause, context.Canceled) ||
		errors.Is(cause, net.ErrClosed) || isNetwork || isCall
}
