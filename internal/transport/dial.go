package transport

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strings"
	"syscall"
	"time"

	"culvert/internal/socket"
)

// keepAlive holds NAT mappings open, and finds a vanished peer in a minute.
var keepAlive = net.KeepAliveConfig{Enable: true, Idle: 30 * time.Second, Interval: 10 * time.Second, Count: 3}

// Dialer opens connections to brokers. It resolves names anew on each dial.
// The zero value dials plain TCP.
type Dialer struct {
	// TLS is nil for plaintext.
	TLS *BrokerTLS
	// Proxy is a socks5:// or http:// proxy, which also resolves names.
	Proxy *url.URL
	// Map redirects a host:port, or else a host, in lower case. A target
	// without a port keeps the broker's. TLS still verifies the broker's name.
	Map map[string]string
	// Own holds addresses that must not be dialled. It may be nil.
	Own *OwnListeners
}

// Keys returns what the Dialer shows and trusts in TLS. It may be nil.
func (d *Dialer) Keys() *Keyring {
	if d.TLS == nil {
		return nil
	}
	return d.TLS.Keys
}

type checkKey struct{}

// WithAddressCheck makes a dial under the returned context ask check about
// each address just before it connects to it. A name that a proxy resolves is
// given as an invalid address with the right port.
func WithAddressCheck(ctx context.Context, check func(netip.AddrPort) error) context.Context {
	return context.WithValue(ctx, checkKey{}, check)
}

func checkAddress(ctx context.Context, addr netip.AddrPort) error {
	if check, ok := ctx.Value(checkKey{}).(func(netip.AddrPort) error); ok {
		return check(unmap(addr))
	}
	return nil
}

// Dial is Connect followed by Secure.
func (d *Dialer) Dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := d.Connect(ctx, address)
	if err != nil {
		return nil, err
	}
	return d.Secure(ctx, conn, address)
}

// Target is where a dial to address goes once Map is applied.
func (d *Dialer) Target(address string) string {
	host, port, err := ParseHostPort(strings.ToLower(address))
	if err != nil {
		return address
	}
	target, ok := d.Map[JoinHostPort(host, port)]
	if !ok {
		target, ok = d.Map[host]
	}
	if !ok {
		return address
	}
	if _, _, err := net.SplitHostPort(target); err != nil {
		return JoinHostPort(target, port)
	}
	return target
}

// Connect opens a TCP connection to the broker at address, without TLS.
func (d *Dialer) Connect(ctx context.Context, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	target := d.Target(address)
	if d.Proxy != nil {
		return d.connectThroughProxy(ctx, target)
	}
	conn, err := d.connect(ctx, target, checkAddress)
	if dns, ok := errors.AsType[*net.DNSError](err); ok && dns.IsNotFound {
		err = fmt.Errorf("%w (if the name exists only inside the cluster's network, add --dial-map or --dial-proxy)", err)
	}
	return conn, err
}

// connect judges the very address that it is about to connect to, so that a
// name cannot resolve one way for the check and another for the dial.
func (d *Dialer) connect(ctx context.Context, target string, check func(context.Context, netip.AddrPort) error) (net.Conn, error) {
	dialer := net.Dialer{
		KeepAliveConfig: keepAlive,
		ControlContext: func(ctx context.Context, _, resolved string, _ syscall.RawConn) error {
			addr, err := netip.ParseAddrPort(resolved)
			switch {
			case err != nil:
				return err
			case d.Own.contains(unmap(addr)):
				return ErrOwnListener
			case check != nil:
				return check(ctx, addr)
			}
			return nil
		},
	}
	conn, err := dialer.DialContext(ctx, "tcp", target)
	if err != nil {
		return nil, err
	}
	return socket.Adopt(conn), nil
}

func (d *Dialer) connectThroughProxy(ctx context.Context, target string) (net.Conn, error) {
	host, port, err := ParseHostPort(target)
	if err != nil {
		return nil, fmt.Errorf("broker address %w", err)
	}
	ip, _ := netip.ParseAddr(host)
	if err := checkAddress(ctx, netip.AddrPortFrom(ip, port)); err != nil {
		return nil, fmt.Errorf("dial %s: %w", target, err)
	}
	conn, err := d.connect(ctx, d.Proxy.Host, nil)
	if err != nil {
		return nil, fmt.Errorf("cannot reach --dial-proxy (is the tunnel up?): %w", err)
	}
	tunnel := tunnelSOCKS
	if d.Proxy.Scheme == "http" {
		tunnel = tunnelHTTP
	}
	if err := interruptible(ctx, conn, func() error { return tunnel(conn, d.Proxy, target) }); err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("--dial-proxy %s did not connect to %s: %w", d.Proxy.Host, target, err)
	}
	return conn, nil
}
