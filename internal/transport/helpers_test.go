package transport

import (
	"context"
	"io"
	"log/slog"
	"net"
	"runtime"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"culvert/internal/socket"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const patience = 30 * time.Second

// echo returns what it reads. It leaves when asked, unless it is stubborn.
type echo struct {
	clients  chan *Client
	stopped  chan struct{}
	stubborn bool
}

func newEcho() *echo { return &echo{clients: make(chan *Client, 1000), stopped: make(chan struct{})} }

func (e *echo) Run(ctx context.Context) {
	<-ctx.Done()
	close(e.stopped)
}

func (e *echo) Serve(ctx context.Context, client *Client) {
	e.clients <- client
	if !e.stubborn {
		ctx = client.Drain
	}
	defer context.AfterFunc(ctx, func() { client.Conn.Close() })()
	_, _ = io.Copy(client.Conn, client.Conn)
}

// logLines is a log that a test can wait on.
type logLines chan string

func newLog() (*slog.Logger, logLines) {
	lines := make(logLines, 100)
	return slog.New(slog.NewTextHandler(lines, nil)), lines
}

func (l logLines) Write(p []byte) (int, error) {
	l <- string(p)
	return len(p), nil
}

func (l logLines) expect(t *testing.T, parts ...string) {
	t.Helper()
	select {
	case line := <-l:
		for _, part := range parts {
			if !strings.Contains(line, part) {
				t.Errorf("logged %q, want %q in it", line, part)
			}
		}
	case <-time.After(patience):
		t.Fatalf("nothing logged, want %q", parts)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// startLoopback serves options on a real socket, with an echo by default.
func startLoopback(t *testing.T, options Options) string {
	if options.Service == nil {
		options.Service = newEcho()
	}
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(Start(listener, options).Close)
	return listener.Addr().String()
}

// handler is a Service made of one function.
type handler struct{ serve func(net.Conn) }

func (*handler) Run(context.Context) {}

func (h *handler) Serve(ctx context.Context, client *Client) {
	defer context.AfterFunc(ctx, func() { client.Conn.Close() })()
	h.serve(client.Conn)
}

// roundTrip reports whether an echo answers on conn.
func roundTrip(conn net.Conn) error {
	_ = conn.SetDeadline(time.Now().Add(patience))
	// A failed write shows in the read, which also has the peer's reason.
	_, _ = conn.Write([]byte("\x00\x00\x00\x04ping"))
	reply := make([]byte, 8)
	if _, err := io.ReadFull(conn, reply); err != nil {
		return err
	}
	if string(reply[4:]) != "ping" {
		return io.ErrNoProgress
	}
	return conn.SetDeadline(time.Time{})
}

func wantEcho(t *testing.T, conn net.Conn) {
	t.Helper()
	if err := roundTrip(conn); err != nil {
		t.Fatalf("no echo: %v", err)
	}
}

func wantClosed(t *testing.T, conn net.Conn) {
	t.Helper()
	if roundTrip(conn) == nil {
		t.Fatal("the connection is served")
	}
}

// reach dials and echoes once.
func reach(ctx context.Context, dialer *Dialer, address string) error {
	conn, err := dialer.Dial(ctx, address)
	if err != nil {
		return err
	}
	defer conn.Close()
	return roundTrip(conn)
}

// wantError wants no error if want is empty.
func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Fatalf("error %v, want %q", err, want)
	}
}

// isUnwrapped reports whether a connection can take the fast path, where the system has one.
func isUnwrapped(conn net.Conn) bool {
	_, ordinary := conn.(*net.TCPConn)
	return socket.Plain(conn) != nil || ordinary && runtime.GOOS != "linux"
}
