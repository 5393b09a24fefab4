package kafka

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"time"

	"culvert/internal/buffer"
	"culvert/internal/kafka/api"
	"culvert/internal/kafka/auth"
	"culvert/internal/kafka/fetch"
	"culvert/internal/kafka/route"
	"culvert/internal/kafka/serial"
	"culvert/internal/kafka/share"
	"culvert/internal/kafka/upstream"
	"culvert/internal/memory"
	"culvert/internal/observe"
	"culvert/internal/transport"
)

const (
	// clientStall is how long a client may pause inside a request.
	clientStall = 30 * time.Second
	// unreadLimit is how long it may leave an answer unread. An application that
	// is busy between polls does that, and brokers allow it for as long. While
	// others wait for memory, it gets only what memory.Ledger.Hoards allows.
	unreadLimit = 10 * time.Minute
	// farewell bounds the last writes to a client that we close.
	farewell = time.Second
)

// session is one client connection. Its state, and that of its pool, engine,
// fetcher and sharer, is guarded by lock.
type session struct {
	proxy    *Proxy
	client   *transport.Client
	reader   *buffer.Reader
	writer   *buffer.Writer
	observer *observe.Client
	account  *memory.Account
	// ctx ends when the client is to be closed, with the reason as its cause.
	ctx   context.Context
	close context.CancelCauseFunc
	// cleanups run last to first, as deferred calls do.
	cleanups []func()

	lock    serial.Lock
	env     api.Env
	pool    *upstream.Pool
	engine  *route.Engine
	fetcher *fetch.Fetcher // nil until the first Fetch
	sharer  *share.Server  // nil until the first request of a share consumer
	answers answerQueue
	login   login

	clusterSeen  bool      // some broker has answered, so versions are known
	shared       bool      // the client sends group or Produce requests
	barrier      bool      // the latest request must be done before another starts
	producesByID bool      // the latest Produce named its topics by id
	handling     bool      // a request has been read and is not queued yet
	deafFrom     time.Time // during a drain, when new requests stop being taken
	stopped      bool      // the proxy is stopping, and waits for nothing
}

func newSession(p *Proxy, client *transport.Client) *session {
	s := &session{
		proxy: p, client: client, observer: p.options.Observer.Connect(client.Source), account: p.options.Budgets.NewAccount(),
		reader: buffer.NewReader(client.Conn), writer: buffer.NewWriter(client.Conn, unreadLimit),
		env: api.Env{Topology: p.topology, View: p.virtual.View(client.Destination), ReadOnly: p.options.ReadOnly},
	}
	s.reader.MaxBytes, s.reader.Stall, s.reader.Ledger = p.options.MaxFrameBytes, clientStall, &s.account.Requests
	s.pool = upstream.NewPool(upstream.Config{
		Lock: &s.lock, Topology: p.topology, Dial: p.options.Dial, Timeout: p.options.BrokerTimeout,
		Responses: &s.account.Responses, Observer: s.observer,
		Fatal: func(err error) { s.close(err) },
	})
	s.engine = route.New(s.pool, p.options.Resend)
	s.answers.sender, s.answers.watcher = s.lock.NewTask(s.sendAnswers), s.lock.NewTask(s.watchUnread)
	return s
}

// serve is the start of the session's life, which goes on in read and ends in end.
func (s *session) serve(ctx context.Context) {
	s.ctx, s.close = context.WithCancelCause(ctx)
	s.openLogin()
	hungUp := make(chan struct{})
	context.AfterFunc(s.ctx, func() { s.hangUp(); close(hungUp) })
	s.cleanups = []func(){
		s.client.Detach(), s.observer.Close, s.login.gate.Close,
		whenDone(ctx, func() { s.lock.Do(func() { s.stopped = true }) }),
		func() { <-hungUp },
	}
	if s.client.Drain != nil {
		s.cleanups = append(s.cleanups, whenDone(s.client.Drain, s.drain))
	}
	s.read()
}

func (s *session) end(err error) {
	if err = s.blameLogin(err); !errors.Is(err, io.EOF) {
		s.close(err)
	}
	s.lock.Do(s.finish)
	s.close(err)
	s.report(context.Cause(s.ctx))
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
}

// whenDone is context.AfterFunc with a stop function that waits for f.
func whenDone(ctx context.Context, f func()) (stop func()) {
	finished := make(chan struct{})
	cancel := context.AfterFunc(ctx, func() {
		defer close(finished)
		f()
	})
	return func() {
		if !cancel() {
			<-finished
		}
	}
}

// read handles requests until the connection ends. It reads on only while the
// client takes its answers, which is what bounds the memory of a connection.
// An idle client has no goroutine; read starts again when it speaks.
func (s *session) read() {
	for resume := s.read; ; {
		frame, err := s.reader.NextOrDoze(s.ctx, resume)
		if errors.Is(err, buffer.ErrDozing) {
			return
		}
		if err == nil {
			err = s.handleAll(frame)
		}
		if err != nil {
			s.end(err)
			return
		}
		// If writing has failed, the requests that did arrive are still read.
		_ = s.writer.WaitBelow(maxUnreadBytes)
	}
}

// handleAll takes a frame and those that came with it in one step.
func (s *session) handleAll(frame *buffer.Frame) (err error) {
	s.lock.Enter()
	defer s.lock.Leave()
	for err = s.handle(frame); err == nil && s.reader.Buffered() && s.hasRoom(); {
		if frame, err = s.reader.Next(s.ctx); err == nil {
			err = s.handle(frame)
		}
	}
	if err == nil {
		s.wait(s.hasRoom)
	}
	return err
}

// wait lets the session work until done reports true or the proxy stops.
func (s *session) wait(done func() bool) {
	if !done() {
		s.lock.Wait(func() bool { return s.stopped || done() })
	}
}

// finish delivers what the client sent before it left, and then ends everything.
func (s *session) finish() {
	if s.fetcher != nil {
		s.fetcher.Close()
	}
	s.hurryPolls()
	s.engine.Abandon()
	s.wait(s.idle)
	if s.sharer != nil {
		s.sharer.Close()
	}
	s.engine.Close()
	s.sendAnswers()
	s.lock.Stop()
	s.pool.Close()
}

// hangUp closes the connection behind the answers that are already queued.
func (s *session) hangUp() {
	impatience := time.AfterFunc(farewell, s.writer.Close)
	defer impatience.Stop()
	_ = s.writer.WaitBelow(0)
	s.writer.Close()
	s.reader.Wake()
}

// report logs why the connection ended, unless that is routine.
func (s *session) report(cause error) {
	var bad badInput
	var size *buffer.SizeError
	log := s.proxy.clientLog
	switch {
	case errors.As(cause, &bad), errors.As(cause, &size), errors.Is(cause, buffer.ErrStalled):
		log.Warn("closed a client for bad input", "client", s.client.Source, "cause", cause)
		s.observer.Fault(observe.Fault{Kind: observe.BadInput, Detail: cause.Error()})
	case auth.IsRefusal(cause):
		log.Warn("refused a login", "client", s.client.Source, "cause", cause)
		s.observer.Fault(observe.Fault{Kind: observe.LoginRefused, Detail: cause.Error()})
	case isRoutine(cause):
		log.Debug("client left", "client", s.client.Source, "cause", cause)
	default:
		log.Warn("closed a client", "client", s.client.Source, "cause", cause)
		s.observer.Fault(observe.Fault{Kind: observe.Surfaced, Detail: "connection closed: " + cause.Error()})
	}
}

// isRoutine reports whether the client ended the connection, or a shutdown did.
func isRoutine(cause error) bool {
	var network *net.OpError
	var call *os.SyscallError
	return errors.Is(cause, io.EOF) || errors.Is(cause, io.ErrUnexpectedEOF) || errors.Is(cause, context.Canceled) ||
		errors.Is(cause, net.ErrClosed) || errors.As(cause, &network) || errors.As(cause, &call)
}
