package transport

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"syscall"
	"time"
)

const (
	// handshakeTimeout bounds each step of a dial.
	handshakeTimeout = 10 * time.Second
	// clientHandshakeTime bounds a client's PROXY header and TLS handshake together. One
	// in a crowd can be slow, and a broker would wait for as long as it does itself.
	clientHandshakeTime = LoginTime
)

// interruptible runs an exchange on conn that the end of ctx cuts short.
func interruptible(ctx context.Context, conn net.Conn, exchange func() error) error {
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	err := exchange()
	inTime := stop()
	if !inTime {
		return fmt.Errorf("the handshake did not finish: %w", ctx.Err())
	}
	return err
}

// hungUp reports whether the peer left, as health checks do, without having
// said anything wrong.
func hungUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET)
}

// addrPort is the zero value for an address that is not an IP and a port.
func addrPort(addr net.Addr) netip.AddrPort {
	tcp, _ := addr.(*net.TCPAddr)
	at := tcp.AddrPort()
	return netip.AddrPortFrom(at.Addr().Unmap(), at.Port())
}

func unmap(addr netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(addr.Addr().Unmap().WithZone(""), addr.Port())
}

// readThrough appends to read up to and including the delimiter. It takes one
// byte at a time, so that what follows stays in the socket and the connection
// needs no wrapper.
func readThrough(r io.Reader, read []byte, delimiter string, limit int) ([]byte, error) {
	var next [1]byte
	for !bytes.HasSuffix(read, []byte(delimiter)) {
		if len(read) >= limit {
			return nil, fmt.Errorf("it is longer than %d bytes", limit)
		}
		if _, err := io.ReadFull(r, next[:]); err != nil {
			return nil, err
		}
		read = append(read, next[0])
	}
	return read, nil
}
