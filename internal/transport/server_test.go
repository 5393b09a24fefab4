package transport

import (
	"bytes"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pires/go-proxyproto"

	"culvert/internal/memnet"
)

const front = "10.0.0.1:9092"

// startInMemory returns the server and a way to connect to it from any address.
func startInMemory(t *testing.T, options Options) (*Server, func(source string) net.Conn) {
	network := memnet.New()
	server := Start(must(network.Listen(front)), options)
	t.Cleanup(server.Close)
	return server, func(source string) net.Conn {
		conn := must(network.From(source)(t.Context(), front))
		t.Cleanup(func() { conn.Close() })
		synctest.Wait()
		return conn
	}
}

func TestLimits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, lines := newLog()
		server, connect := startInMemory(t, Options{Service: newEcho(), MaxConnections: 3, MaxPerSource: 2, Log: log})
		first := connect("10.1.0.1")
		wantEcho(t, first)
		wantEcho(t, connect("10.1.0.1"))
		wantClosed(t, connect("10.1.0.1"))
		lines.expect(t, "10.1.0.1", "raise --max-connections-per-source")
		wantEcho(t, connect("10.1.0.2"))
		wantClosed(t, connect("10.1.0.3"))
		lines.expect(t, "3 connections are open: raise --max-connections")

		if server.Refused(TooManyConnections) != 1 || server.Refused(TooManyFromSource) != 1 {
			t.Error("each refusal must be counted under its cause")
		}

		first.Close()
		synctest.Wait()
		wantEcho(t, connect("10.1.0.1"))

		server.Close()
		if server.connCounts.total != 0 || len(server.connCounts.bySource) != 0 {
			t.Errorf("still counted: %d, %v", server.connCounts.total, server.connCounts.bySource)
		}
	})
}

// failing is a listener that is out of file descriptors at first, and has an
// error of its own for being closed.
type failing struct {
	net.Listener
	failures int
}

func (l *failing) Accept() (net.Conn, error) {
	l.failures--
	if l.failures >= 0 {
		return nil, syscall.EMFILE
	}
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, io.ErrClosedPipe
	}
	return conn, nil
}

func TestAcceptOutlastsErrors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := memnet.New()
		log, lines := newLog()
		defer Start(&failing{must(network.Listen(front)), 3}, Options{Service: newEcho(), Log: log}).Close()
		conn := must(network.Dial(t.Context(), front))
		defer conn.Close()
		wantEcho(t, conn)
		lines.expect(t, "cannot accept")
	})
}

func proxyHeader(version byte, source string) []byte {
	tcp := func(addr string) net.Addr { return net.TCPAddrFromAddrPort(netip.MustParseAddrPort(addr)) }
	return must(proxyproto.HeaderProxyFromAddrs(version, tcp(source), tcp("203.0.113.1:9094")).Format())
}

func TestProxyHeaderLeavesABareSocket(t *testing.T) {
	service := newEcho()
	address := startLoopback(t, Options{Service: service, ProxyProtocolFrom: []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}})
	for name, test := range map[string]struct {
		header              []byte
		source, destination string
	}{
		"v1":         {proxyHeader(1, "198.51.100.7:4000"), "198.51.100.7:4000", "203.0.113.1:9094"},
		"v2":         {proxyHeader(2, "198.51.100.7:4000"), "198.51.100.7:4000", "203.0.113.1:9094"},
		"v1 unknown": {[]byte("PROXY UNKNOWN\r\n"), "127.0.0.1:", address},
		"v2 local":   {slices.Concat(proxyproto.SIGV2, []byte{0x20, 0, 0, 0}), "127.0.0.1:", address},
	} {
		t.Run(name, func(t *testing.T) {
			conn := must(net.Dial("tcp", address))
			defer conn.Close()
			must(conn.Write(append(test.header, "hello"...)))
			reply := make([]byte, 5)
			must(io.ReadFull(conn, reply))
			client := <-service.clients
			if !isUnwrapped(client.Conn) || string(reply) != "hello" {
				t.Errorf("the service read %q from a %T", reply, client.Conn)
			}
			if !strings.HasPrefix(client.Source.String(), test.source) || client.Destination.String() != test.destination {
				t.Errorf("from %v to %v, want from %s to %s", client.Source, client.Destination, test.source, test.destination)
			}
		})
	}
}

func TestProxyHeaderCountsOnlyFromListedNetworks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, lines := newLog()
		service := newEcho()
		_, connect := startInMemory(t, Options{
			Service: service, MaxPerSource: 1, Log: log,
			ProxyProtocolFrom: []netip.Prefix{netip.MustParsePrefix("10.9.0.0/16")},
		})
		claim := func(from, source string) net.Conn {
			conn := connect(from)
			must(conn.Write(proxyHeader(2, source)))
			return conn
		}

		claim("10.1.0.1", "198.51.100.7:1")
		if source := (<-service.clients).Source.String(); !strings.HasPrefix(source, "10.1.0.1:") {
			t.Errorf("a stranger passed as %s", source)
		}

		wantEcho(t, claim("10.9.0.1", "198.51.100.7:1"))
		wantEcho(t, claim("10.9.0.1", "198.51.100.8:1"))
		wantClosed(t, claim("10.9.0.2", "198.51.100.8:2"))
		lines.expect(t, "198.51.100.8:2", "--max-connections-per-source")

		connect("10.9.0.1").Close() // a health check, which is not worth a line
		wantClosed(t, connect("10.9.0.3"))
		lines.expect(t, "10.9.0.3", "no valid PROXY header")

		start := time.Now()
		_, _ = io.ReadAll(connect("10.9.0.4"))
		lines.expect(t, "10.9.0.4", "did not finish")
		if waited := time.Since(start); waited != clientHandshakeTime {
			t.Errorf("a silent client was closed after %v", waited)
		}
	})
}

func FuzzProxyHeader(f *testing.F) {
	f.Add(proxyHeader(1, "198.51.100.7:4000"))
	f.Add(proxyHeader(2, "198.51.100.7:4000"))
	f.Fuzz(func(t *testing.T, input []byte) {
		reader := bytes.NewReader(input)
		if _, err := parseProxyHeader(reader); err != nil {
			return
		}
		header := input[:len(input)-reader.Len()]
		if _, err := parseProxyHeader(bytes.NewReader(header[:len(header)-1])); err == nil {
			t.Errorf("read past the end of the header in %q", header)
		}
	})
}

func TestDrainClosesClientsGradually(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const clients, timeout = 200, 4 * time.Second
		service := newEcho()
		server, connect := startInMemory(t, Options{Service: service, DrainTimeout: timeout})
		start := time.Now()
		closed := make(chan time.Duration, clients)
		for range clients {
			conn := connect("10.1.0.1")
			go func() {
				_, _ = io.ReadAll(conn)
				closed <- time.Since(start)
			}()
		}
		server.Drain()
		<-service.stopped
		perSecond := map[time.Duration]int{}
		for range clients {
			perSecond[<-closed/time.Second]++
		}
		if perSecond[0] != clients/2 || perSecond[1] != clients/2 || time.Since(start) > timeout/2 {
			t.Errorf("closes per second: %v, done after %v", perSecond, time.Since(start))
		}
	})
}

func TestDrainEndsAtItsDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		service := newEcho()
		service.stubborn = true
		server, connect := startInMemory(t, Options{Service: service, DrainTimeout: time.Minute})
		conn := connect("10.1.0.1")
		go server.Drain()
		time.Sleep(time.Minute - time.Millisecond)
		wantEcho(t, conn)
		time.Sleep(2 * time.Millisecond)
		wantClosed(t, conn)
		<-service.stopped
	})
}

func TestUpdateDrainsOnlyForANewService(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old, next := newEcho(), newEcho()
		server, connect := startInMemory(t, Options{Service: old})
		conn := connect("10.1.0.1")

		server.Update(Options{Service: old, MaxConnections: 1})
		wantClosed(t, connect("10.1.0.1"))
		wantEcho(t, conn)

		server.Update(Options{Service: next, DrainTimeout: time.Minute})
		<-old.stopped
		wantClosed(t, conn)
		wantEcho(t, connect("10.1.0.1"))
		if len(next.clients) != 1 {
			t.Errorf("the new service has %d clients", len(next.clients))
		}
	})
}
