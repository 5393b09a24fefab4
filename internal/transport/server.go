package transport

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"culvert/internal/rule"
)

// acceptPause is the wait after a failed accept, which usually means that the
// process is out of file descriptors.
const acceptPause = 100 * time.Millisecond

// Options configure a Server. Only Service is required.
type Options struct {
	// Service must be comparable, as a pointer is.
	Service Service
	// TLS makes clients speak TLS. Nil means plaintext.
	TLS *Keyring
	// ProxyProtocolFrom lists the networks whose connections begin with a PROXY
	// header. Nobody else's header is read.
	ProxyProtocolFrom []netip.Prefix
	// MaxConnections and MaxPerSource limit open connections, overall and for
	// one client address. Zero means no limit.
	MaxConnections, MaxPerSource int
	// Rules may be nil.
	Rules *rule.Live
	// Pacer makes newcomers queue while the process is overloaded. It may be nil,
	// and Update does not change it.
	Pacer *Pacer
	// Dials lets the Pacer tell that the brokers are behind. The same holds for it.
	Dials *Dials
	// DrainTimeout is how long clients that were asked to leave may stay.
	DrainTimeout time.Duration
	// Refused is told of each client that the Service never sees. It may be nil.
	Refused func(source netip.AddrPort, cause error)
	// Log gets a line for each refused client, so it should limit their rate.
	// It may be nil.
	Log *slog.Logger
}

// Server accepts clients for a Service.
type Server struct {
	listener     net.Listener
	ctx          context.Context // It is the parent of every generation.
	abort        context.CancelFunc
	accepting    context.Context
	endAccepting context.CancelFunc
	acceptors    sync.WaitGroup
	work         sync.WaitGroup
	lobby        chan net.Conn // These are accepted, and wait for their turn.
	pacer        *Pacer
	connCounts   connCounts
	refused      [Refusals]atomic.Uint64

	mu         sync.Mutex // It guards the fields below.
	options    Options
	generation *generation
	others     []net.Listener
}

// Start runs the service and accepts its clients until Drain or Close. The
// Server owns the listener.
func Start(listener net.Listener, options Options) *Server {
	s := &Server{listener: listener, pacer: options.Pacer}
	s.ctx, s.abort = context.WithCancel(context.Background())
	s.Update(options)
	s.accepting, s.endAccepting = context.WithCancel(s.ctx)
	s.lobby = make(chan net.Conn, options.Pacer.lobbySize())
	s.acceptors.Go(func() { s.usher(s.accepting, options.Dials) })
	s.acceptors.Go(func() { s.accept(s.accepting, listener) })
	return s
}

// AcceptAlso makes these the listeners beside the first, and closes any earlier
// ones that are not among them. It must not be called once Drain or Close has been.
func (s *Server) AcceptAlso(listeners ...net.Listener) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, old := range s.others {
		if !slices.Contains(listeners, old) {
			_ = old.Close()
		}
	}
	for _, listener := range listeners {
		if !slices.Contains(s.others, listener) {
			s.acceptors.Go(func() { s.accept(s.accepting, listener) })
		}
	}
	s.others = listeners
}

// Update applies options to the connections still to come. If it brings a new
// Service, the clients of the old one are drained in the background. It must
// not be called once Drain or Close has been.
func (s *Server) Update(options Options) {
	if options.Log == nil {
		options.Log = slog.New(slog.DiscardHandler)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if old := s.generation; old == nil || s.options.Service != options.Service {
		next := newGeneration(s.ctx)
		s.generation = next
		s.work.Go(func() { options.Service.Run(next.ctx) })
		if old != nil {
			s.work.Go(func() { old.drain(options.DrainTimeout) })
		}
	}
	s.options = options
}

// Drain stops accepting, asks clients to leave one after another, and closes
// those that remain after DrainTimeout. It returns when all work has ended.
func (s *Server) Drain() {
	s.stopAccepting()
	s.mu.Lock()
	current, timeout := s.generation, s.options.DrainTimeout
	s.mu.Unlock()
	current.drain(timeout)
	s.work.Wait()
}

// Close ends every connection at once, also in the middle of a Drain, and
// returns when all work has ended.
func (s *Server) Close() {
	s.abort()
	s.stopAccepting()
	s.work.Wait()
}

func (s *Server) stopAccepting() {
	s.endAccepting()
	_ = s.listener.Close()
	s.AcceptAlso()
	s.acceptors.Wait()
	s.emptyLobby()
}

// accept fills the lobby.
func (s *Server) accept(ctx context.Context, listener net.Listener) {
	for {
		conn, err := listener.Accept()
		switch {
		case err == nil:
			s.enterLobby(ctx, conn)
		case ctx.Err() != nil || errors.Is(err, net.ErrClosed):
			return
		default:
			s.mu.Lock()
			log := s.options.Log
			s.mu.Unlock()
			log.Warn("cannot accept a client", "error", err)
			time.Sleep(acceptPause)
		}
	}
}

func (s *Server) enterLobby(ctx context.Context, conn net.Conn) {
	select {
	case s.lobby <- conn:
		s.pacer.count(1)
	case <-ctx.Done():
		_ = conn.Close()
	}
}

// usher serves those in the lobby in order, as fast as the Pacer allows.
func (s *Server) usher(ctx context.Context, dials *Dials) {
	for s.pacer.wait(ctx, dials); ctx.Err() == nil; s.pacer.wait(ctx, dials) {
		select {
		case conn := <-s.lobby:
			s.pacer.count(-1)
			s.mu.Lock()
			options, v := s.options, &visit{server: s, ticket: ticket{connCounts: &s.connCounts}}
			v.member.join(s.generation)
			s.work.Add(1)
			s.mu.Unlock()
			go v.serve(conn, &options)
		case <-ctx.Done():
		}
	}
}

// emptyLobby must follow the end of accept and usher. Calls may overlap.
func (s *Server) emptyLobby() {
	for {
		select {
		case conn := <-s.lobby:
			s.pacer.count(-1)
			_ = conn.Close()
		default:
			return
		}
	}
}
