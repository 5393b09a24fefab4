package memnet

import (
	"math"
	"net"
	"net/netip"
	"sync"
	"time"
)

const never = math.MaxInt64

// Link is one connection as the network sees it.
type Link struct {
	// Client is the address of the end that dialled, Server that of the end that accepted.
	Client, Server netip.AddrPort
	// Up carries bytes from client to server, and Down carries them back.
	Up, Down *Stream

	client, server *conn
	latency        time.Duration
	bufferBytes    int64

	mu      sync.Mutex // It guards the fields below, both streams and both ends.
	frozen  bool
	dropped bool
	resetAt time.Time // This is when the ends learn of a reset; zero if there was none.
}

// Stream is one direction of a [Link].
type Stream struct {
	link    *Link
	changed *sync.Cond

	segments      []segment
	written, read int64
	stallAt       int64     // No byte from this offset on arrives.
	cutAt         int64     // Writing the byte at this offset resets the link.
	endAt         time.Time // This is when the writer's close arrives; zero while it is open.
	brokenAt      time.Time // This is when the writer learns that the reader is gone.
}

type segment struct {
	data    []byte
	arrival time.Time
}

func newLink(client, server netip.AddrPort, latency time.Duration, bufferBytes int) *Link {
	l := &Link{Client: client, Server: server, latency: latency, bufferBytes: int64(bufferBytes)}
	l.Up = &Stream{link: l, changed: sync.NewCond(&l.mu), stallAt: never, cutAt: never}
	l.Down = &Stream{link: l, changed: sync.NewCond(&l.mu), stallAt: never, cutAt: never}
	l.client = &conn{link: l, in: l.Down, out: l.Up, local: client}
	l.server = &conn{link: l, in: l.Up, out: l.Down, local: server}
	l.client.peer, l.server.peer = l.server, l.client
	return l
}

// LinkOf returns the link behind either end of a connection of this package.
func LinkOf(end net.Conn) *Link { return end.(*conn).link }

// Reset breaks the connection. Both ends get what was already written, then ECONNRESET.
func (l *Link) Reset() { l.update(l.reset) }

// Drop is a NAT forgetting the connection: nothing arrives any more, not even
// a close, and neither end is told.
func (l *Link) Drop() { l.update(func() { l.dropped = true }) }

// Freeze holds back everything in both directions until [Link.Thaw].
func (l *Link) Freeze() { l.update(func() { l.frozen = true }) }

// Thaw delivers what [Link.Freeze] or [Stream.StallAfter] held back.
func (l *Link) Thaw() {
	l.update(func() { l.frozen, l.Up.stallAt, l.Down.stallAt = false, never, never })
}

// ClientOpen reports whether the end that dialled has yet to call Close.
func (l *Link) ClientOpen() bool { return l.client.open() }

// ServerOpen reports whether the end that accepted has yet to call Close.
func (l *Link) ServerOpen() bool { return l.server.open() }

func (l *Link) update(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
	l.wake()
}

func (l *Link) wake() {
	l.Up.changed.Broadcast()
	l.Down.changed.Broadcast()
}

func (l *Link) reset() {
	if l.resetAt.IsZero() {
		l.resetAt = time.Now().Add(l.latency)
	}
}

// CutAfter lets n more bytes be written. The next one is lost and resets the
// link, although the write that holds it succeeds, as it would on a socket.
func (s *Stream) CutAfter(n int) { s.link.update(func() { s.cutAt = s.written + int64(n) }) }

// StallAfter lets n more bytes be written and holds back all that follows until [Link.Thaw].
func (s *Stream) StallAfter(n int) { s.link.update(func() { s.stallAt = s.written + int64(n) }) }

// Bytes counts what has been written to the stream.
func (s *Stream) Bytes() int64 {
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	return s.written
}

func (s *Stream) held() bool { return s.link.frozen || s.link.dropped || s.read >= s.stallAt }

// put queues p, as far as it lies before the cut.
func (s *Stream) put(p []byte) {
	if keep := s.cutAt - s.written; keep < int64(len(p)) {
		p = p[:keep]
		s.link.reset()
		s.link.wake()
	}
	if len(p) > 0 {
		s.segments = append(s.segments, segment{append([]byte(nil), p...), time.Now().Add(s.link.latency)})
		s.written += int64(len(p))
		s.changed.Broadcast()
	}
}

// take moves the bytes that have arrived into p.
func (s *Stream) take(p []byte) (total int) {
	for total < len(p) && len(s.segments) > 0 && !s.held() && passed(s.segments[0].arrival) {
		head := &s.segments[0]
		n := copy(p[total:], head.data[:min(int64(len(head.data)), s.stallAt-s.read)])
		total, s.read = total+n, s.read+int64(n)
		head.data = head.data[n:]
		if len(head.data) == 0 {
			head.data, s.segments = nil, s.segments[1:]
		}
		s.changed.Broadcast()
	}
	return total
}

func passed(t time.Time) bool { return !t.IsZero() && !time.Now().Before(t) }
