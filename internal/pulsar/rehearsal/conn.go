// Package rehearsal injects the faults of a listener's rules into Pulsar
// connections. It stands between a client's socket and the proxy, so the proxy's
// own path has no trace of it:
//
//	options.Intercept = rehearsal.Interceptor(rules, log)
package rehearsal

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"net"
	"sync/atomic"
	"time"

	"culvert/internal/observe"
	"culvert/internal/pulsar/wire"
	"culvert/internal/rule"
	"culvert/internal/socket"
)

const (
	// sizesBytes are a frame's size and that of its command.
	sizesBytes = 2 * wire.SizeBytes
	// maxHeadBytes bounds those two and the command. A larger one passes unread.
	maxHeadBytes = 32 << 10
)

// Interceptor returns the function that puts a connection under the rules. Its
// context ends with the connection.
func Interceptor(rules *rule.Live, log *slog.Logger) func(context.Context, net.Conn, *observe.Client) net.Conn {
	return func(ctx context.Context, client net.Conn, observer *observe.Client) net.Conn {
		return &conn{
			Conn: client, in: bufio.NewReaderSize(client, maxHeadBytes), closed: ctx.Done(),
			judge: judge{rules: rules, observer: observer, log: log},
		}
	}
}

// conn reads the command at the head of each frame, and passes the rest on as it comes.
type conn struct {
	net.Conn
	judge
	closed <-chan struct{}
	// silencedBy is set once a rule has silenced the connection.
	silencedBy atomic.Pointer[rule.RequestRule]

	in     *bufio.Reader
	unread int // So many bytes of the client's present frame are left.

	head      []byte // This is the start of a frame for the client, until its command is whole.
	unwritten int    // So many bytes of that frame follow its head.
}

// measure returns the sizes of a frame and of its head, from its first bytes.
func measure(sizes []byte) (frame, head int) {
	frame = wire.SizeBytes + int(binary.BigEndian.Uint32(sizes)&(1<<30-1))
	head = sizesBytes + int(binary.BigEndian.Uint32(sizes[wire.SizeBytes:])&(1<<30-1))
	if head > min(frame, maxHeadBytes) {
		head = sizesBytes
	}
	return max(frame, head), head
}

// commandOf returns no type for what is too large or malformed, which is for the proxy to judge.
func commandOf(head []byte) wire.Command {
	cmd, _ := wire.Parse(head[wire.SizeBytes:])
	return cmd
}

func (c *conn) Read(p []byte) (int, error) {
	if c.unread == 0 && c.silencedBy.Load() == nil {
		err := c.beginFrame()
		if err != nil {
			return 0, err
		}
	}
	if c.silencedBy.Load() != nil {
		_, err := io.Copy(io.Discard, c.in)
		if err == nil {
			err = io.EOF
		}
		return 0, err
	}
	n, err := c.in.Read(p[:min(len(p), c.unread)])
	c.unread -= n
	return n, err
}

// beginFrame applies the faults of the client's next command.
func (c *conn) beginFrame() error {
	sizes, err := c.in.Peek(sizesBytes)
	if err != nil {
		return err
	}
	frameBytes, headBytes := measure(sizes)
	head, err := c.in.Peek(headBytes)
	if err != nil {
		return err
	}
	c.unread = frameBytes
	for _, by := range c.strikeCommand(commandOf(head)) {
		c.sleep(by.Fault.Delay)
		switch {
		case by.Fault.Close:
			return c.cut()
		case by.Fault.Silence:
			c.silencedBy.Store(by)
			go c.endSilence(by)
		}
	}
	return nil
}

func (c *conn) Write(p []byte) (int, error) {
	if c.silencedBy.Load() != nil {
		return len(p), nil
	}
	var out []byte
	for rest := p; len(rest) > 0; {
		n := min(len(rest), c.unwritten)
		out, rest, c.unwritten = append(out, rest[:n]...), rest[n:], c.unwritten-n
		head, left := c.gatherHead(rest)
		rest = left
		if head == nil {
			continue
		}
		lost := c.strikeAnswer(commandOf(head))
		if len(lost) > 0 {
			_, _ = c.Conn.Write(out) // The connection ends either way.
			c.sleep(lost[0].Fault.Delay)
			return 0, c.cut()
		}
		out = append(out, head...)
	}
	_, err := c.Conn.Write(out)
	if err != nil {
		return 0, err
	}
	return len(p), nil
}

// gatherHead takes bytes until it has a frame's head, which it then returns.
func (c *conn) gatherHead(p []byte) (head, rest []byte) {
	fill := func(size int) bool {
		n := min(max(size-len(c.head), 0), len(p))
		c.head, p = append(c.head, p[:n]...), p[n:]
		return len(c.head) >= size
	}
	whole := fill(sizesBytes)
	if !whole {
		return nil, p
	}
	frameBytes, headBytes := measure(c.head)
	whole = fill(headBytes)
	if !whole {
		return nil, p
	}
	head, c.head, c.unwritten = c.head, c.head[:0], frameBytes-headBytes
	return head, p
}

func (c *conn) sleep(d time.Duration) {
	select {
	case <-time.After(d):
	case <-c.closed:
	}
}

// endSilence closes the connection once its rule is over, since bytes are missing from it.
func (c *conn) endSilence(by *rule.RequestRule) {
	for ticks := time.Tick(time.Second); c.rules.Holds(by); {
		select {
		case <-ticks:
		case <-c.closed:
			return
		}
	}
	_ = c.cut()
}

// cut closes the connection, and returns the error of one that the client has reset.
func (c *conn) cut() error {
	_ = socket.Bare(c.Conn).Close()
	return &net.OpError{Op: "rehearsal", Net: "tcp", Err: net.ErrClosed}
}

// NetConn implements socket.Wrapper.
func (c *conn) NetConn() net.Conn { return c.Conn }

func (c *conn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}
