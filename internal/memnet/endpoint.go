package memnet

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"
)

// DefaultBufferBytes is how much a connection holds in each direction before a write blocks.
const DefaultBufferBytes = 256 << 10

type condition int

const (
	healthy condition = iota
	refusing
	unreachable
	mute
	frozen
)

// Endpoint is one address. Its settings and faults outlive its listeners.
// It has one fault at a time, which lasts until [Endpoint.Restore].
type Endpoint struct {
	network *Network
	address netip.AddrPort
	changed *sync.Cond // It signals a link to accept, a close, or a new condition.

	listener    *listener
	condition   condition
	latency     time.Duration
	bufferBytes int
	onDial      func(*Link)
	links       []*Link
}

// SetLatency sets the one-way delay of new connections. A dial takes a round trip.
func (e *Endpoint) SetLatency(oneWay time.Duration) { e.update(func() { e.latency = oneWay }) }

// SetBufferBytes sets the socket buffers of new connections.
func (e *Endpoint) SetBufferBytes(n int) { e.update(func() { e.bufferBytes = n }) }

// OnDial calls f with each new connection before either end sees it. Nil removes the hook.
func (e *Endpoint) OnDial(f func(*Link)) { e.update(func() { e.onDial = f }) }

// Refuse makes new dials fail at once. Existing connections live on.
func (e *Endpoint) Refuse() { e.become(refusing) }

// Blackhole makes new dials wait for Restore or for the end of their context,
// as behind a firewall that drops packets. Existing connections live on.
func (e *Endpoint) Blackhole() { e.become(unreachable) }

// Mute makes new dials succeed without ever reaching the listener. Existing connections live on.
func (e *Endpoint) Mute() { e.become(mute) }

// Freeze is SIGSTOP for the server: dials still succeed, but nothing moves on
// any connection, old or new, and nothing is lost.
func (e *Endpoint) Freeze() { e.become(frozen) }

// Restore ends the endpoint's fault.
func (e *Endpoint) Restore() { e.become(healthy) }

// Links returns the connections to this address that their dialler has not closed, oldest first.
func (e *Endpoint) Links() []*Link {
	e.network.mu.Lock()
	defer e.network.mu.Unlock()
	e.links = slices.DeleteFunc(e.links, func(l *Link) bool { return !l.ClientOpen() && !l.ServerOpen() })
	return slices.DeleteFunc(slices.Clone(e.links), func(l *Link) bool { return !l.ClientOpen() })
}

func (e *Endpoint) update(change func()) {
	e.network.mu.Lock()
	defer e.network.mu.Unlock()
	change()
	e.changed.Broadcast()
}

func (e *Endpoint) become(next condition) {
	e.update(func() {
		if e.condition == frozen || next == frozen {
			for _, link := range e.links {
				link.update(func() { link.frozen = next == frozen })
			}
		}
		e.condition = next
	})
}

func (e *Endpoint) connect(ctx context.Context, source netip.Addr) (*Link, error) {
	n := e.network
	defer context.AfterFunc(ctx, func() { e.update(func() {}) })()
	n.mu.Lock()
	defer n.mu.Unlock()

	established := time.Now().Add(2 * e.latency)
	for ctx.Err() == nil && !passed(established) {
		waitUntil(e.changed, established)
	}
	for ctx.Err() == nil && e.condition == unreachable {
		e.changed.Wait()
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if e.condition == refusing || e.listener == nil && e.condition != mute {
		return nil, syscall.ECONNREFUSED
	}

	link := newLink(n.ephemeral(source), e.address, e.latency, e.bufferBytes)
	if hook := e.onDial; hook != nil {
		n.mu.Unlock()
		hook(link)
		n.mu.Lock()
	}
	n.links, e.links = append(n.links, link), append(e.links, link)
	switch e.condition {
	case mute:
		link.Drop()
	case frozen:
		link.Freeze()
	}
	if e.condition == mute || e.listener == nil {
		return link, link.server.Close()
	}
	e.listener.backlog = append(e.listener.backlog, link)
	e.changed.Broadcast()
	return link, nil
}

type listener struct {
	endpoint *Endpoint
	backlog  []*Link
}

func (l *listener) Addr() net.Addr { return net.TCPAddrFromAddrPort(l.endpoint.address) }

func (l *listener) Accept() (net.Conn, error) {
	e := l.endpoint
	e.network.mu.Lock()
	defer e.network.mu.Unlock()
	for e.listener == l {
		if len(l.backlog) > 0 && e.condition != frozen {
			link := l.backlog[0]
			l.backlog = l.backlog[1:]
			return link.server, nil
		}
		e.changed.Wait()
	}
	return nil, &net.OpError{Op: "accept", Net: "tcp", Addr: l.Addr(), Err: net.ErrClosed}
}

func (l *listener) Close() error {
	l.endpoint.update(func() {
		if l.endpoint.listener == l {
			l.endpoint.listener = nil
		}
		for _, link := range l.backlog {
			link.Reset()
			_ = link.server.Close()
		}
		l.backlog = nil
	})
	return nil
}

// waitUntil waits on cond, at most until the earliest of the given times that is not zero.
func waitUntil(cond *sync.Cond, times ...time.Time) {
	times = slices.DeleteFunc(times, time.Time.IsZero)
	if len(times) > 0 {
		timer := time.AfterFunc(time.Until(slices.MinFunc(times, time.Time.Compare)), func() {
			cond.L.Lock()
			defer cond.L.Unlock()
			cond.Broadcast()
		})
		defer timer.Stop()
	}
	cond.Wait()
}
