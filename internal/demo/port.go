package demo

import (
	"maps"
	"net"
	"slices"
	"sync"
)

// port is a broker's listener. It can hang up on everybody, or freeze as a
// stopped process does: connections are still accepted, and nothing moves.
type port struct {
	net.Listener

	mu     sync.Mutex
	thawed sync.Cond
	frozen bool
	open   map[*portConn]struct{}
}

func newPort(listener net.Listener) *port {
	p := &port{Listener: listener, open: make(map[*portConn]struct{})}
	p.thawed.L = &p.mu
	return p
}

func (p *port) Accept() (net.Conn, error) {
	socket, err := p.Listener.Accept()
	if err != nil {
		return nil, err
	}
	conn := &portConn{socket, p}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.open[conn] = struct{}{}
	return conn, nil
}

// hangUp closes every connection, and returns how many there were.
func (p *port) hangUp() int {
	p.mu.Lock()
	open := slices.Collect(maps.Keys(p.open))
	p.mu.Unlock()
	for _, conn := range open {
		_ = conn.Close()
	}
	return len(open)
}

func (p *port) freeze(frozen bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.frozen = frozen
	p.thawed.Broadcast()
}

func (p *port) awaitThaw() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.frozen {
		p.thawed.Wait()
	}
}

type portConn struct {
	net.Conn
	port *port
}

func (c *portConn) Read(b []byte) (int, error) {
	defer c.port.awaitThaw()
	return c.Conn.Read(b)
}

func (c *portConn) Write(b []byte) (int, error) {
	c.port.awaitThaw()
	return c.Conn.Write(b)
}

func (c *portConn) Close() error {
	c.port.mu.Lock()
	delete(c.port.open, c)
	c.port.mu.Unlock()
	return c.Conn.Close()
}
