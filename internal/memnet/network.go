// Package memnet is an in-memory network for tests that run under
// testing/synctest. Its connections behave like TCP where a proxy can tell the
// difference: socket buffers fill, a close takes time to arrive, and the first
// write after a peer's close succeeds. Faults are set on an [Endpoint], which
// is an address, or on a [Link], which is one connection.
//
//	network := memnet.New()
//	listener, _ := network.Listen("10.0.0.1:9092")
//	network.At("10.0.0.1:9092").SetLatency(20 * time.Millisecond)
//	conn, _ := network.Dial(ctx, "10.0.0.1:9092")
//	memnet.LinkOf(conn).Down.CutAfter(7)
//
// Bandwidth is unlimited and no packet is ever reordered.
package memnet

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"
)

// DefaultSource is the IP address that [Network.Dial] connects from.
const DefaultSource = "192.0.2.1"

// Network is a set of addresses. Create it inside the synctest bubble.
type Network struct {
	mu        sync.Mutex // It guards the fields below and those of every Endpoint.
	names     map[string]netip.Addr
	endpoints map[netip.AddrPort]*Endpoint
	dials     []Attempt
	links     []*Link
	lastPort  uint16
}

// Attempt is an entry in the log of dials.
type Attempt struct {
	At      time.Time
	Source  string // IP address
	Address string // It is as the caller spelled it.
}

// New returns an empty network, in which only localhost resolves.
func New() *Network {
	return &Network{
		names:     map[string]netip.Addr{"localhost": netip.MustParseAddr("127.0.0.1")},
		endpoints: map[netip.AddrPort]*Endpoint{},
	}
}

// SetName makes a host name resolve to ip from now on.
func (n *Network) SetName(name, ip string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.names[name] = netip.MustParseAddr(ip)
}

// At returns the endpoint at host:port, whether or not anything listens there.
// It panics if the address does not resolve.
func (n *Network) At(address string) *Endpoint {
	n.mu.Lock()
	defer n.mu.Unlock()
	endpoint, err := n.resolve(address)
	if err != nil {
		panic(err)
	}
	return endpoint
}

// Listen accepts connections at host:port. Port 0 picks a free one.
func (n *Network) Listen(address string) (net.Listener, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	endpoint, err := n.resolve(address)
	if err == nil && endpoint.address.Port() == 0 {
		endpoint = n.endpoint(n.ephemeral(endpoint.address.Addr()))
	}
	if err == nil && endpoint.listener != nil {
		err = syscall.EADDRINUSE
	}
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: "tcp", Err: err}
	}
	endpoint.listener = &listener{endpoint: endpoint}
	return endpoint.listener, nil
}

// Dial connects from [DefaultSource]. It has the shape of a transport.Dial.
func (n *Network) Dial(ctx context.Context, address string) (net.Conn, error) {
	return n.From(DefaultSource)(ctx, address)
}

// From returns a dial function that connects from the given IP address, which
// tells the parties of a test apart in [Network.Dials] and [Network.Links].
func (n *Network) From(ip string) func(ctx context.Context, address string) (net.Conn, error) {
	source := netip.MustParseAddr(ip)
	return func(ctx context.Context, address string) (net.Conn, error) {
		n.mu.Lock()
		n.dials = append(n.dials, Attempt{At: time.Now(), Source: ip, Address: address})
		endpoint, err := n.resolve(address)
		n.mu.Unlock()
		if err != nil {
			return nil, &net.OpError{Op: "dial", Net: "tcp", Err: err}
		}
		link, err := endpoint.connect(ctx, source)
		if err != nil {
			return nil, &net.OpError{Op: "dial", Net: "tcp", Addr: net.TCPAddrFromAddrPort(endpoint.address), Err: err}
		}
		return link.client, nil
	}
}

// Dials returns every dial so far, failed ones included, oldest first.
func (n *Network) Dials() []Attempt {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.dials)
}

// Links returns every connection made so far, closed ones included, oldest first.
func (n *Network) Links() []*Link {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.links)
}

// Open counts the connections of which at least one end has not been closed.
func (n *Network) Open() int {
	return len(slices.DeleteFunc(n.Links(), func(l *Link) bool { return !l.ClientOpen() && !l.ServerOpen() }))
}

func (n *Network) resolve(address string) (*Endpoint, error) {
	host, service, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	port, err := strconv.ParseUint(service, 10, 16)
	if err != nil {
		return nil, &net.AddrError{Err: "invalid port", Addr: address}
	}
	ip, named := n.names[host]
	if !named {
		ip, err = netip.ParseAddr(host)
		if err != nil {
			return nil, &net.DNSError{Err: "no such host", Name: host, IsNotFound: true}
		}
	}
	return n.endpoint(netip.AddrPortFrom(ip, uint16(port))), nil
}

func (n *Network) endpoint(address netip.AddrPort) *Endpoint {
	if n.endpoints[address] == nil {
		n.endpoints[address] = &Endpoint{
			network:     n,
			address:     address,
			bufferBytes: DefaultBufferBytes,
			changed:     sync.NewCond(&n.mu),
		}
	}
	return n.endpoints[address]
}

func (n *Network) ephemeral(ip netip.Addr) netip.AddrPort {
	n.lastPort++
	return netip.AddrPortFrom(ip, n.lastPort|1<<15)
}
