package link

import (
	"culvert/internal/pulsar/wire"
	"culvert/internal/socket"
)

// Signs is what a link shows of its peer's life. The numbers only grow.
type Signs struct {
	Received int64 // The unit is bytes.
	Pongs    int64
	// Drained grows while the peer takes in data that had to wait for it. A
	// PING behind that data cannot have been answered yet.
	Drained int64
	// Paused is set while we are not reading, so silence is not the peer's.
	Paused bool
	// Behind is set while we hold data that the peer has yet to take.
	Behind bool
}

// backlog follows the data that waits for the peer.
type backlog struct {
	waiting        bool
	written, taken int64
	drained        int64
}

// Signs samples the link.
func (l *Link) Signs() Signs {
	l.mu.Lock()
	defer l.mu.Unlock()
	b, written, pending := &l.backlog, l.writer.Written(), l.writer.Pending() > 0
	if b.waiting || pending || written != b.written {
		taken, unsent, known := socket.Progress(l.conn)
		if !known {
			taken = written
		}
		waiting := pending || unsent
		if b.waiting && waiting { // Data that waits at only one sample may be a write that has just begun.
			b.drained += taken - b.taken
		}
		b.waiting, b.written, b.taken = waiting, written, taken
	}
	return Signs{
		Received: l.reader.Received(), Pongs: l.pongs.Load(), Drained: b.drained,
		Paused: l.paused.Load() || l.reader.Paused(), Behind: pending,
	}
}

// Pauses counts the times that reading stopped for long.
func (l *Link) Pauses() int64 { return l.pauses.Load() }

// State is how far a connection has ended.
type State int

// The states.
const (
	Open   State = iota
	HungUp       // The peer has closed it in good order.
	Broken       // The peer has reset it, or we have closed it.
)

// State needs no read, so it also tells of a peer whose data is held back.
func (l *Link) State() State {
	closed, reset := socket.Hangup(l.conn)
	switch {
	case reset || l.writer.Err() != nil:
		return Broken
	case closed:
		return HungUp
	}
	return Open
}

// BackedUp reports whether data waits for the peer, here or in the socket.
func (l *Link) BackedUp() bool {
	_, unsent, _ := socket.Progress(l.conn)
	return unsent || l.writer.Pending() > 0
}

// Ping sends a PING, unless the last one has yet to leave.
func (l *Link) Ping() { l.sendOnce(wire.Ping, &l.pingEnd) }

// Pong does the same for a PONG.
func (l *Link) Pong() { l.sendOnce(wire.Pong, &l.pongEnd) }

func (l *Link) sendOnce(t wire.Type, end *int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.writer.Written() >= *end {
		*end = l.send(wire.Command{Type: t})
	}
}
