package harness

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// Relay forwards TCP connections, as a port mapping, a tunnel or a NAT does.
type Relay struct {
	// Addr is where it listens.
	Addr string
	// Accepted counts connections, Sent the bytes towards the target and
	// Received the bytes from it.
	Accepted, Sent, Received atomic.Int64

	delay  atomic.Int64
	mu     sync.Mutex
	target string
	links  map[*link]struct{}
}

// link is one relayed connection.
type link struct {
	client, server net.Conn
	// lost is set once nothing passes any more, not even a close.
	lost atomic.Bool
}

// NewRelay relays a free port to target, which need not listen yet.
func NewRelay(t testing.TB, target string) *Relay {
	t.Helper()
	return NewRelayAt(t, FreeAddr(t), target)
}

// NewRelayAt relays addr to target until the test ends.
func NewRelayAt(t testing.TB, addr, target string) *Relay {
	t.Helper()
	r := &Relay{Addr: addr, target: target, links: map[*link]struct{}{}}
	ctx := t.Context()
	serve(t, addr, func(client net.Conn) { r.relay(ctx, client) })
	return r
}

// SetDelay holds back bytes and closes by d in each direction, without
// limiting throughput below 16 MiB per delay.
func (r *Relay) SetDelay(d time.Duration) { r.delay.Store(int64(d)) }

// Retarget sends new connections to another address, as a load balancer may.
func (r *Relay) Retarget(target string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.target = target
}

// Cut closes both ends of every current connection.
func (r *Relay) Cut() { r.each((*link).close) }

// Blackhole makes every current connection fall silent: both ends stay open,
// their buffers fill, and no close arrives.
func (r *Relay) Blackhole() { r.each(func(l *link) { l.lost.Store(true) }) }

// Strand is Blackhole, except that the clients see a close and so reconnect,
// while the target still holds their old connections.
func (r *Relay) Strand() {
	r.each(func(l *link) {
		l.lost.Store(true)
		_ = l.client.Close()
	})
}

func (r *Relay) each(f func(*link)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for l := range r.links {
		f(l)
	}
}

func (r *Relay) relay(ctx context.Context, client net.Conn) {
	r.Accepted.Add(1)
	r.mu.Lock()
	target := r.target
	r.mu.Unlock()
	server, err := new(net.Dialer).DialContext(ctx, "tcp", target)
	if err != nil {
		_ = client.Close()
		return
	}
	l := &link{client: client, server: server}
	defer l.close()
	defer context.AfterFunc(ctx, l.close)()
	r.mu.Lock()
	r.links[l] = struct{}{}
	r.mu.Unlock()

	var pumps sync.WaitGroup
	pumps.Go(func() { r.pump(l, server, client, &r.Sent) })
	r.pump(l, client, server, &r.Received)
	pumps.Wait()
	if l.lost.Load() {
		<-ctx.Done()
	}
	r.mu.Lock()
	delete(r.links, l)
	r.mu.Unlock()
}

type chunk struct {
	data *[64 << 10]byte
	size int
	due  time.Time
}

var chunkPool = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// pump copies one direction. A chunk without bytes stands for the close.
func (r *Relay) pump(l *link, to, from net.Conn, count *atomic.Int64) {
	queue := make(chan chunk, 256)
	go func() {
		defer close(queue)
		for size := 1; size > 0 && !l.lost.Load(); {
			data := chunkPool.Get().(*[64 << 10]byte)
			size, _ = from.Read(data[:])
			queue <- chunk{data, size, time.Now().Add(time.Duration(r.delay.Load()))}
		}
	}()
	for c := range queue {
		time.Sleep(time.Until(c.due))
		switch {
		case l.lost.Load():
		case c.size == 0:
			_ = to.Close()
		default:
			count.Add(int64(c.size))
			_, _ = to.Write(c.data[:c.size]) // The other pump notices a dead peer.
		}
		chunkPool.Put(c.data)
	}
}

func (l *link) close() {
	_ = l.client.Close()
	_ = l.server.Close()
}
