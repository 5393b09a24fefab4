package memnet

import (
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"
)

// conn is one end of a Link, whose lock guards it.
type conn struct {
	link    *Link
	peer    *conn
	in, out *Stream
	local   netip.AddrPort

	closed        bool
	writing       bool // Concurrent writes take turns, as on a socket.
	readDeadline  time.Time
	writeDeadline time.Time
}

func (c *conn) Read(p []byte) (int, error) {
	c.link.mu.Lock()
	defer c.link.mu.Unlock()
	for in := c.in; ; {
		if err := c.interrupted("read", c.readDeadline); err != nil {
			return 0, err
		}
		n := in.take(p)
		if n > 0 || len(p) == 0 {
			return n, nil
		}
		switch {
		case in.held():
			waitUntil(in.changed, c.readDeadline)
		case len(in.segments) > 0:
			waitUntil(in.changed, c.readDeadline, in.segments[0].arrival)
		case passed(c.link.resetAt):
			return 0, c.failure("read", syscall.ECONNRESET)
		case passed(in.endAt):
			return 0, io.EOF
		default:
			waitUntil(in.changed, c.readDeadline, c.link.resetAt, in.endAt)
		}
	}
}

func (c *conn) Write(p []byte) (int, error) {
	c.link.mu.Lock()
	defer c.link.mu.Unlock()
	for c.writing {
		c.out.changed.Wait()
	}
	c.writing = true
	defer func() {
		c.writing = false
		c.out.changed.Broadcast()
	}()

	for link, out, sent := c.link, c.out, 0; ; {
		if err := c.interrupted("write", c.writeDeadline); err != nil {
			return sent, err
		}
		audible := !link.frozen && !link.dropped
		if !out.endAt.IsZero() || audible && (passed(link.resetAt) || passed(out.brokenAt)) {
			return sent, c.failure("write", syscall.EPIPE)
		}
		if c.peer.closed && out.brokenAt.IsZero() {
			out.brokenAt = time.Now().Add(2 * link.latency)
		}
		n := int(min(int64(len(p)-sent), link.bufferBytes-(out.written-out.read)))
		if link.resetAt.IsZero() {
			out.put(p[sent : sent+n])
		}
		sent += n
		if sent == len(p) {
			return sent, nil
		}
		switch {
		case n > 0:
		case audible:
			waitUntil(out.changed, c.writeDeadline, link.resetAt, out.brokenAt)
		default:
			waitUntil(out.changed, c.writeDeadline)
		}
	}
}

// CloseWrite ends this side's stream and leaves the other open.
func (c *conn) CloseWrite() error {
	c.link.update(c.endStream)
	return nil
}

func (c *conn) Close() (err error) {
	c.link.update(func() {
		err = c.interrupted("close", time.Time{})
		c.closed, c.in.segments = true, nil
		c.endStream()
	})
	return err
}

func (c *conn) LocalAddr() net.Addr  { return net.TCPAddrFromAddrPort(c.local) }
func (c *conn) RemoteAddr() net.Addr { return c.peer.LocalAddr() }

func (c *conn) SetDeadline(t time.Time) error {
	c.link.update(func() { c.readDeadline, c.writeDeadline = t, t })
	return nil
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.link.update(func() { c.readDeadline = t })
	return nil
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	c.link.update(func() { c.writeDeadline = t })
	return nil
}

func (c *conn) open() bool {
	c.link.mu.Lock()
	defer c.link.mu.Unlock()
	return !c.closed
}

func (c *conn) endStream() {
	if c.out.endAt.IsZero() {
		c.out.endAt = time.Now().Add(c.link.latency)
	}
}

func (c *conn) interrupted(op string, deadline time.Time) error {
	switch {
	case c.closed:
		return c.failure(op, net.ErrClosed)
	case passed(deadline):
		return c.failure(op, os.ErrDeadlineExceeded)
	}
	return nil
}

func (c *conn) failure(op string, cause error) error {
	return &net.OpError{Op: op, Net: "tcp", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: cause}
}
