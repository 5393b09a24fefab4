// Package link is one Pulsar connection, to a client or to a broker, as a
// stream of commands. Payloads stay in the buffers they were read into.
package link

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"culvert/internal/buffer"
	"culvert/internal/memory"
	"culvert/internal/observe"
	"culvert/internal/pulsar/wire"
	"culvert/internal/socket"
)

const (
	// backlogBytes is how much may wait for a peer before its source is paused.
	backlogBytes = 256 << 10
	// The kernel holds as much again until the peer has taken provenBytes. For one that
	// does not read it would take megabytes, which directly nobody would have had to send.
	// To keep that limit would cost a busy link a quarter more time.
	provenBytes = 16 << 20
	// longPause is a pause in reading that distorts the timing of what follows.
	longPause = 100 * time.Millisecond
)

// InputError means that the peer broke the protocol.
type InputError struct{ error }

func (e *InputError) Unwrap() error { return e.error }

// BadInput marks err as the peer's breach of the protocol.
func BadInput(err error) error { return &InputError{err} }

// Packet is a command together with the frame it came in. Its Body is valid
// until the link's next call to Next, or the return of Serve's take.
type Packet struct {
	wire.Command
	frame *buffer.Frame
}

// Len returns the bytes that the packet took on the wire.
func (p Packet) Len() int { return p.frame.Len() }

// Keep returns the command with a body that outlives the frame.
func (p Packet) Keep() wire.Command {
	return wire.Command{Type: p.Type, Body: append(wire.Message{}, p.Body...)}
}

// Link is a connection with one reader, which alone calls Next, Serve,
// Release, Yield, Pause and the methods that set how it reads. Any goroutine may
// call the others, and no write ever blocks.
type Link struct {
	conn   net.Conn
	reader *buffer.Reader
	writer *buffer.Writer
	meter  *observe.Client
	frame  *buffer.Frame // The last packet lies in it.

	proven sync.Once
	paused atomic.Bool
	pauses atomic.Int64
	pongs  atomic.Int64

	mu               sync.Mutex // It guards the fields below.
	pingEnd, pongEnd int64      // Our last PING and PONG end at these offsets of the output.
	backlog          backlog
}

// New returns a link that reads within the limit for a login. Frames are paid
// from ledger and counted on meter; either may be nil. A peer that takes nothing
// for the length of stall, unless that is zero, is closed.
func New(conn net.Conn, ledger *memory.Ledger, meter *observe.Client, stall time.Duration) *Link {
	l := &Link{conn: conn, reader: buffer.NewReader(conn), writer: buffer.NewWriter(conn, stall), meter: meter}
	l.reader.Ledger, l.reader.MaxBytes = ledger, wire.MaxLoginFrameBytes
	socket.LimitUnsent(conn, backlogBytes)
	return l
}

// count reports traffic with a client. A link to a broker has no meter.
func (l *Link) count(in, out int) {
	if l.meter != nil {
		l.meter.Bytes(in, out)
	}
}

// Limit sets the largest frame that Next accepts.
func (l *Link) Limit(bytes int) { l.reader.MaxBytes = bytes }

// Charge makes further frames draw on ledger.
func (l *Link) Charge(ledger *memory.Ledger) { l.reader.Ledger = ledger }

// Trust lets a frame reserve its announced size before its bytes arrive.
func (l *Link) Trust() { l.reader.Trusted = true }

// Next releases the previous packet and returns the following one.
func (l *Link) Next(ctx context.Context) (Packet, error) {
	l.Release()
	frame, err := l.reader.Next(ctx)
	if err != nil {
		return Packet{}, blame(err)
	}
	return l.open(frame)
}

// Serve gives each packet to take, until that or reading fails. As under
// buffer.Reader.Serve, take may wait only in Pause and Throttle, or after StepAside.
func (l *Link) Serve(ctx context.Context, take func(Packet) error) error {
	l.Release()
	ended := make(chan error)
	l.reader.Serve(ctx, func(frame *buffer.Frame) error {
		p, err := l.open(frame)
		if err != nil {
			return err
		}
		defer l.Release()
		return take(p)
	}, func(err error) { ended <- err })
	return blame(<-ended)
}

// StepAside keeps a wait under Serve from holding up other connections.
func (l *Link) StepAside() { l.reader.StepAside() }

func blame(err error) error {
	if _, ok := errors.AsType[*buffer.SizeError](err); ok {
		return BadInput(err)
	}
	return err
}

// open makes a frame the link's last packet.
func (l *Link) open(frame *buffer.Frame) (Packet, error) {
	l.count(frame.Len(), 0)

	end := int64(2 * wire.SizeBytes)
	if int64(frame.Len()) >= end {
		end += int64(binary.BigEndian.Uint32(frame.Bytes(wire.SizeBytes, int(end))))
	}
	cmd, err := wire.Parse(frame.Bytes(wire.SizeBytes, int(min(end, int64(frame.Len())))))
	if err != nil {
		frame.Release()
		return Packet{}, BadInput(err)
	}
	if cmd.Type == wire.Pong {
		l.pongs.Add(1)
	}
	l.frame = frame
	return Packet{cmd, frame}, nil
}

// RelayTo promises that packets of bulk data are relayed to no link but this
// one, and unread. One packet may then stand for several of them in a row.
func (l *Link) RelayTo(to *Link) {
	l.reader.RelayTo(to.writer, func(start []byte) bool {
		cmd, err := wire.Parse(start[min(wire.SizeBytes, len(start)):])
		return err == nil && cmd.Type.Bulk()
	})
}

// StopRelaying takes that promise back.
func (l *Link) StopRelaying() { l.reader.StopRelaying() }

// Release gives up the last packet. A reader that stops before Next has failed calls it.
func (l *Link) Release() {
	if l.frame != nil {
		l.frame.Release()
		l.frame = nil
	}
}

// Relay queues a packet of another link as the bytes that came in.
func (l *Link) Relay(p Packet) {
	l.count(0, p.Len())
	l.writer.Forward(p.frame)
}

// Unread hands back the bytes that were taken from the connection before the first Next.
func (l *Link) Unread(first []byte) { l.reader.Unread(first) }

// Buffered reports whether Next would return without waiting. Packets that are
// relayed are gathered until it is false, and then sent together with Yield.
func (l *Link) Buffered() bool { return l.reader.Buffered() }

// Push starts to write what has been relayed to this link.
func (l *Link) Push() {
	if l.Written() >= provenBytes {
		l.proven.Do(func() { socket.LimitUnsent(l.conn, 0) })
	}
	l.writer.Flush()
}

// Pending returns the bytes that are queued and still to be written.
func (l *Link) Pending() int { return l.writer.Pending() }

// Yield sends what has been relayed to another link, and pauses reading for as
// long as that is behind.
func (l *Link) Yield(to *Link) {
	l.Release()
	to.Push()
	pending, allowed := to.Pending(), backlogBytes
	if pending > 0 && l.reader.Ledger.Exhausted() {
		allowed = 0 // Small frames never wait for memory, so it is the backlog that bounds them.
	}
	if pending > allowed {
		l.Pause(func() { _ = to.writer.WaitBelow(allowed) }) // Its own reader reports a broken connection.
	}
}

// Pause runs a wait during which the peer is not read, so that its silence is not held against it.
func (l *Link) Pause(wait func()) {
	start := time.Now()
	l.StepAside()
	l.paused.Store(true)
	wait()
	l.paused.Store(false)
	if time.Since(start) > longPause {
		l.pauses.Add(1)
	}
}

// Throttle waits until the peer has taken most of what is queued for it.
func (l *Link) Throttle() { l.reader.WaitBelow(l.writer, backlogBytes) }

// Send writes a command of our own behind whatever is queued.
func (l *Link) Send(cmd wire.Command) { l.send(cmd) }

func (l *Link) send(cmd wire.Command) (end int64) {
	m := buffer.NewMessage()
	m.B = append(m.B, cmd.Frame()...)
	l.count(0, len(m.B))
	end = l.writer.Queue(m)
	l.writer.Flush()
	return end
}

// Written returns the bytes that the connection has accepted.
func (l *Link) Written() int64 { return l.writer.Written() }

// Flush waits until all that is queued has been written, but closes the link
// when that takes longer than the timeout.
func (l *Link) Flush(timeout time.Duration) {
	defer time.AfterFunc(timeout, l.Close).Stop()
	_ = l.writer.WaitBelow(0) // A peer that has gone needs nothing more.
}

// Abort is Close with a reset, which the peer sees ahead of any data that it has yet to read.
func (l *Link) Abort() {
	if tcp, ok := socket.Bare(l.conn).(interface{ SetLinger(int) error }); ok {
		_ = tcp.SetLinger(0) // It fails only on a closed socket.
	}
	l.Close()
}

// Close ends the connection at once. It may be called twice.
func (l *Link) Close() { l.writer.Close() }
