// Package pulsartest is a scripted Pulsar cluster and a bare client, for tests
// in virtual time. The brokers refuse, ping and check liveness as Pulsar 4.0's
// do, and store nothing. The client never retries.
package pulsartest

import (
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"culvert/internal/pulsar/wire"
)

// Received is a command and the time at which it came.
type Received struct {
	wire.Command
	At time.Time
}

// Peer is either end of a connection.
type Peer struct {
	Conn net.Conn
	// Deaf stops the answers to pings, while reading goes on.
	Deaf atomic.Bool
	// Closed is closed when the connection has ended.
	Closed chan struct{}

	out chan []byte

	mu       sync.Mutex
	received []Received
	arrived  chan struct{} // It is closed and replaced for each command.
}

// NewPeer starts reading conn. handle, unless nil, sees each command.
func NewPeer(conn net.Conn, handle func(*Peer, wire.Command)) *Peer {
	p := &Peer{Conn: conn, Closed: make(chan struct{}), out: make(chan []byte, 1<<10), arrived: make(chan struct{})}
	go p.read(handle)
	go p.write()
	return p
}

func (p *Peer) read(handle func(*Peer, wire.Command)) {
	defer close(p.Closed)
	defer p.Close()
	for {
		cmd, err := Read(p.Conn, 64<<20)
		if err != nil {
			return
		}
		p.mu.Lock()
		p.received = append(p.received, Received{cmd, time.Now()})
		close(p.arrived)
		p.arrived = make(chan struct{})
		p.mu.Unlock()
		if cmd.Type == wire.Ping && !p.Deaf.Load() {
			p.Send(wire.Command{Type: wire.Pong})
		}
		if handle != nil {
			handle(p, cmd)
		}
	}
}

func (p *Peer) write() {
	for {
		select {
		case frame := <-p.out:
			if frame == nil {
				p.Close()
			}
			_, _ = p.Conn.Write(frame) // The reader notices a broken connection.
		case <-p.Closed:
			return
		}
	}
}

// Send queues a command.
func (p *Peer) Send(cmd wire.Command) { p.SendRaw(cmd.Frame()) }

// SendRaw queues bytes. Nil closes the connection once all before it is written.
func (p *Peer) SendRaw(frame []byte) {
	select {
	case p.out <- frame:
	case <-p.Closed:
	}
}

// Close closes the connection at once.
func (p *Peer) Close() { _ = p.Conn.Close() }

// Open reports whether the connection has yet to end.
func (p *Peer) Open() bool {
	select {
	case <-p.Closed:
		return false
	default:
		return true
	}
}

// All returns the commands of a type that have come so far.
func (p *Peer) All(t wire.Type) []Received {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.received), func(r Received) bool { return r.Type != t })
}

// Await returns the first command that matches. It returns the zero Command if
// the connection ends first, or an hour passes.
func (p *Peer) Await(match func(wire.Command) bool) wire.Command {
	timeout := time.After(time.Hour)
	for open := true; ; {
		p.mu.Lock()
		received, arrived := p.received, p.arrived
		p.mu.Unlock()
		if i := slices.IndexFunc(received, func(r Received) bool { return match(r.Command) }); i >= 0 {
			return received[i].Command
		}
		if !open {
			return wire.Command{}
		}
		select {
		case <-arrived:
		case <-p.Closed:
			open = false
		case <-timeout:
			open = false
		}
	}
}

// First is Await for a type.
func (p *Peer) First(t wire.Type) wire.Command {
	return p.Await(func(cmd wire.Command) bool { return cmd.Type == t })
}

var requestIDs atomic.Uint64

// Start sends a request under a new id. The function that it returns awaits the reply.
func (p *Peer) Start(request wire.Command) func() wire.Command {
	return p.StartAs(requestIDs.Add(1), request)
}

// StartAs is Start under the given id, as for a process that counts its own.
func (p *Peer) StartAs(id uint64, request wire.Command) func() wire.Command {
	p.Send(request.WithID(id))
	return func() wire.Command {
		return p.Await(func(cmd wire.Command) bool { return cmd.Type.ReplyField() != 0 && cmd.ReplyID() == id })
	}
}

// Call sends a request and awaits the reply.
func (p *Peer) Call(request wire.Command) wire.Command { return p.Start(request)() }
