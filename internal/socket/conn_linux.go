//go:build linux && (amd64 || arm64)

package socket

import (
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"culvert/internal/clock"
)

// Conn is a TCP connection whose socket is watched by our own poller, and not by
// Go's. It is a net.Conn for any goroutine. Beyond that it can splice, and Serve
// reads it without a goroutine. It must be closed, since no finalizer does that.
type Conn struct {
	poller        *poller
	local, remote netip.AddrPort

	inUse sync.RWMutex // Each system call holds it for reading, so that Close cannot free fd under one.
	fd    int32        // It is closedFD after Close.
	// parked tells that it is served, waits for input, and nobody runs it. The poller's lock guards this.
	parked bool
	// impatient tells that reads do not wait. It belongs to the reader.
	impatient bool

	in, out direction
	service
}

const closedFD = -1

// direction is the input or the output of a Conn.
type direction struct {
	mu sync.Mutex // It admits one call at a time.
	// ready is cleared before each attempt, and set by whatever makes another worth while.
	ready atomic.Bool
	// ending is set once input has anything but plain bytes to report, such as the peer's close.
	ending   atomic.Bool
	deadline clock.Atomic  // It is zero if there is none.
	waiter   chan struct{} // A goroutine waits for its close. The poller's lock guards it.
}

// Adopt takes over a TCP connection, and returns the Conn that replaces it. Any other
// connection is returned as it is, and so is one for which there is no descriptor to spare.
// This package then does nothing for it, as on another system.
func Adopt(conn net.Conn) net.Conn {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return conn
	}
	local, _ := tcp.LocalAddr().(*net.TCPAddr)
	remote, _ := tcp.RemoteAddr().(*net.TCPAddr)
	c := &Conn{local: local.AddrPort(), remote: remote.AddrPort()}
	c.in.ready.Store(true)
	fd, err := duplicate(tcp)
	if err != nil {
		return conn
	}
	c.fd = int32(fd)
	if err := enrol(c); err != nil {
		_ = unix.Close(fd)
		return conn
	}
	_ = tcp.Close() // This takes the socket out of Go's poller, and the duplicate keeps it open.
	return c
}

func duplicate(tcp *net.TCPConn) (fd int, err error) {
	raw, err := tcp.SyscallConn()
	if err != nil {
		return 0, err
	}
	if closed := raw.Control(func(old uintptr) { fd, err = unix.FcntlInt(old, unix.F_DUPFD_CLOEXEC, 0) }); closed != nil {
		return 0, closed
	}
	return fd, err
}

// call makes one system call on the socket.
func (c *Conn) call(f func(fd uintptr) (int, syscall.Errno)) (int, error) {
	c.inUse.RLock()
	defer c.inUse.RUnlock()
	if c.fd == closedFD {
		return 0, net.ErrClosed
	}
	n, errno := f(uintptr(c.fd))
	if errno != 0 {
		return 0, errno
	}
	return n, nil
}

// Control runs f with the socket's descriptor, unless the connection is closed.
func (c *Conn) Control(f func(fd int) error) (err error) {
	_, closed := c.call(func(fd uintptr) (int, syscall.Errno) {
		err = f(int(fd))
		return 0, 0
	})
	if closed != nil {
		return closed
	}
	return err
}

// failure gives an error the form that package net would.
func (c *Conn) failure(op string, err error) error {
	if err == nil {
		return nil
	}
	if errno, ok := err.(syscall.Errno); ok { //nolint:errorlint // Nothing has wrapped it yet.
		err = os.NewSyscallError(op, errno)
	}
	return &net.OpError{Op: op, Net: "tcp", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: err}
}

// Read implements net.Conn.
func (c *Conn) Read(into []byte) (int, error) {
	if len(into) == 0 {
		return 0, nil
	}
	// A read that leaves room has emptied the socket, which spares the call that would find that out.
	return c.take(len(into), func(fd uintptr) (int, syscall.Errno) { return receive(fd, into, 0) })
}

// Splice is Read into a pipe, of up to limit bytes. ENOSPC means that the pipe is full.
func (c *Conn) Splice(into *Pipe, limit int) (int, error) {
	return c.take(1, func(fd uintptr) (int, syscall.Errno) { return into.fill(fd, limit) })
}

// take repeats an attempt until it brings bytes or fails. One that brings fewer than full has left none behind.
func (c *Conn) take(full int, attempt func(fd uintptr) (int, syscall.Errno)) (int, error) {
	c.in.mu.Lock()
	defer c.in.mu.Unlock()
	for {
		if !c.impatient && c.in.isOverdue() {
			return 0, c.failure("read", os.ErrDeadlineExceeded)
		}
		switch ready := c.in.ready.Swap(false); {
		case !ready && c.impatient:
			return 0, ErrIdle
		case !ready:
			c.await(&c.in)
			continue
		case !c.impatient:
			c.StepAsideIfLate()
		}
		n, err := c.call(attempt)
		if err == syscall.EAGAIN { //nolint:errorlint // Nothing has wrapped it yet.
			continue
		}
		if n == 0 || n >= full || c.in.ending.Load() {
			c.in.ready.Store(true)
		}
		if n == 0 && err == nil {
			return 0, io.EOF
		}
		return n, c.failure("read", err)
	}
}

// SetWaiting decides whether reads wait. One that does not fails with ErrIdle, and
// has no deadline. Only the connection's reader may call it.
func (c *Conn) SetWaiting(waits bool) { c.impatient = !waits }

// Drained reports whether a read would wait.
func (c *Conn) Drained() bool { return !c.in.ready.Load() }

// Unread returns how many bytes have arrived and wait in the socket. Like Peek, it
// takes a failure for an empty socket, since the next read reports it.
func (c *Conn) Unread() int {
	n, _ := c.call(unread)
	return n
}

// Peek returns the first bytes that wait in the socket, and leaves them there.
func (c *Conn) Peek(into []byte) []byte {
	n, _ := c.call(func(fd uintptr) (int, syscall.Errno) { return receive(fd, into, syscall.MSG_PEEK) })
	return into[:n]
}

// Write implements net.Conn.
func (c *Conn) Write(b []byte) (written int, _ error) {
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	for written < len(b) {
		n, err := c.give([]Piece{{Bytes: b[written:]}}, true)
		if err != nil {
			return written, err
		}
		written += n
	}
	return written, nil
}

// Send writes some of the first piece, and of those behind it if all lie in memory.
// Unless it may wait, that can be nothing.
func (c *Conn) Send(pieces []Piece, wait bool) (int, error) {
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	return c.give(pieces, wait)
}

func (c *Conn) give(pieces []Piece, wait bool) (int, error) {
	for !c.out.isOverdue() {
		c.out.ready.Store(false)
		n, err := c.call(func(fd uintptr) (int, syscall.Errno) { return send(fd, pieces) })
		switch {
		case err != syscall.EAGAIN: //nolint:errorlint // Nothing has wrapped it yet.
			return n, c.failure("write", err)
		case !wait:
			return 0, nil
		}
		c.await(&c.out)
	}
	return 0, c.failure("write", os.ErrDeadlineExceeded)
}

func (d *direction) isOverdue() bool {
	deadline := d.deadline.Load()
	return !deadline.IsZero() && !clock.Now().Before(deadline)
}

// await returns once d is ready, or its deadline has passed.
func (c *Conn) await(d *direction) {
	if deadline := d.deadline.Load(); !deadline.IsZero() {
		defer time.AfterFunc(clock.Until(deadline), func() { c.poller.rouse(c, d) }).Stop()
	}
	if d == &c.in && c.strand != nil {
		c.strand.suspend()
	} else {
		c.poller.sleep(d)
	}
}

// Close implements net.Conn.
func (c *Conn) Close() error {
	c.inUse.Lock()
	fd := c.fd
	c.fd = closedFD
	c.inUse.Unlock()
	if fd == closedFD {
		return c.failure("close", net.ErrClosed)
	}
	c.poller.rouse(c, &c.in)
	c.poller.rouse(c, &c.out)
	c.poller.dismiss(fd)
	return c.failure("close", unix.Close(int(fd)))
}

// CloseWrite tells the peer that nothing more will come.
func (c *Conn) CloseWrite() error {
	return c.failure("close", c.Control(func(fd int) error { return unix.Shutdown(fd, unix.SHUT_WR) }))
}

// SetLinger is that of net.TCPConn, for a number of seconds that is not negative.
func (c *Conn) SetLinger(seconds int) error {
	return c.failure("set", c.Control(func(fd int) error {
		return unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1, Linger: int32(seconds)})
	}))
}

// LocalAddr implements net.Conn.
func (c *Conn) LocalAddr() net.Addr { return net.TCPAddrFromAddrPort(c.local) }

// RemoteAddr implements net.Conn.
func (c *Conn) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(c.remote) }

// SetDeadline implements net.Conn.
func (c *Conn) SetDeadline(t time.Time) error {
	c.setDeadline(&c.in, t)
	return c.SetWriteDeadline(t)
}

// SetReadDeadline implements net.Conn.
func (c *Conn) SetReadDeadline(t time.Time) error {
	c.setDeadline(&c.in, t)
	return nil
}

// SetWriteDeadline implements net.Conn.
func (c *Conn) SetWriteDeadline(t time.Time) error {
	c.setDeadline(&c.out, t)
	return nil
}

func (c *Conn) setDeadline(d *direction, t time.Time) {
	d.deadline.Store(clock.At(t))
	c.poller.rouse(c, d) // A call that waits has to look at it.
}
