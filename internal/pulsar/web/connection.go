package web

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"culvert/internal/memory"
	"culvert/internal/observe"
	"culvert/internal/rule"
	"culvert/internal/socket"
	"culvert/internal/transport"
)

const (
	// headerTimeout is what a broker's web server allows. idleTimeout is longer
	// than any client keeps an unused connection, so that none is closed under a request.
	headerTimeout  = 30 * time.Second
	idleTimeout    = 5 * time.Minute
	maxHeaderBytes = 256 << 10
)

// Client is a connection that has begun with HTTP.
type Client struct {
	*transport.Client
	// First holds the bytes that have already been read from it.
	First    []byte
	Observed *observe.Client
	// Memory pays for the uploads that are kept for a redirect.
	Memory *memory.Ledger
	// These two hear of the questions that come before a new producer or consumer:
	// the first once it is answered, and the second both at its start and then.
	AskedPartitions func(topic string)
	LookingUp       func(topic string) (answered func())
}

// connection is one client's connection. It is also the listener of an
// http.Server that serves nothing else.
type connection struct {
	*Proxy
	net.Conn
	client   Client
	observed *observe.Client
	log      *slog.Logger

	input    io.Reader
	accepted bool
	closed   chan struct{}
	closing  sync.Once
}

// Serve handles a client until its connection is closed.
func (p *Proxy) Serve(ctx context.Context, client Client) {
	c := &connection{
		Proxy: p, Conn: client.Conn, client: client, observed: client.Observed, log: p.options.Log.With("client", client.Source.String()),
		input: io.MultiReader(bytes.NewReader(client.First), client.Conn), closed: make(chan struct{}),
	}
	var handling sync.Mutex // It is held while a request is served.
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			handling.Lock()
			defer handling.Unlock()
			if isWebSocket(r) {
				defer context.AfterFunc(client.Drain, c.hangUp)() // A WebSocket has no last answer to wait for.
			}
			c.ServeHTTP(w, r)
		}),
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes,
		ErrorLog: slog.NewLogLogger(c.log.Handler(), slog.LevelWarn),
	}
	defer context.AfterFunc(ctx, c.hangUp)()
	defer context.AfterFunc(client.Drain, func() { server.SetKeepAlivesEnabled(false) })()
	_ = server.Serve(listener{c}) // It ends with the connection.
	handling.Lock()
	defer handling.Unlock()
}

func (c *connection) Read(p []byte) (int, error) {
	n, err := c.input.Read(p)
	c.observed.Bytes(n, 0)
	c.pace(rule.In, n)
	return n, err
}

func (c *connection) Write(p []byte) (int, error) {
	_ = c.SetWriteDeadline(time.Now().Add(c.options.Stall)) // It fails only on a closed connection, which the write reports.
	n, err := c.Conn.Write(p)
	c.observed.Bytes(0, n)
	c.pace(rule.Out, n)
	return n, err
}

// pace waits for as long as a rule's rate demands after so many bytes.
func (c *connection) pace(direction rule.Direction, bytes int) {
	pause := c.client.Pass.Charge(direction, bytes)
	if pause > 0 {
		select {
		case <-time.After(pause):
		case <-c.closed:
		}
	}
}

// CloseWrite lets the server end an early answer without a reset.
func (c *connection) CloseWrite() error { return closeWrite(c.Conn) }

func closeWrite(conn net.Conn) error {
	if conn, ok := conn.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return nil
}

func (c *connection) Close() error {
	defer c.closing.Do(func() { close(c.closed) })
	return c.Conn.Close()
}

// hangUp is Close without the farewell of TLS, which can block.
func (c *connection) hangUp() {
	_ = socket.Bare(c.Conn).Close()
	_ = c.Close()
}

func (c *connection) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(c.client.Source) }

// boundBody closes a client that stalls in a request's body. The server lifts the deadline at its end.
func (c *connection) boundBody(r *http.Request) {
	if r.ContentLength == 0 {
		return
	}
	extend := func() { _ = c.SetReadDeadline(time.Now().Add(c.options.Stall)) }
	extend()
	r.Body = progressBody{r.Body, extend}
}

type progressBody struct {
	io.ReadCloser
	progress func()
}

func (b progressBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err == nil {
		b.progress()
	}
	return n, err
}

// listener hands out its one connection, and then waits for that to end.
type listener struct{ *connection }

func (l listener) Accept() (net.Conn, error) {
	if !l.accepted {
		l.accepted = true
		return l.connection, nil
	}
	<-l.closed
	return nil, net.ErrClosed
}

func (l listener) Addr() net.Addr { return net.TCPAddrFromAddrPort(l.client.Destination) }
