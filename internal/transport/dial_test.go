package transport

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"testing"
)

func TestTarget(t *testing.T) {
	dialer := Dialer{Map: map[string]string{"kafka": "127.0.0.1", "kafka:9093": "[::1]:19093", "::2": "::1"}}
	for address, want := range map[string]string{
		"kafka:9092": "127.0.0.1:9092",
		"KAFKA:9093": "[::1]:19093",
		"[::2]:9092": "[::1]:9092",
		"other:9092": "other:9092",
	} {
		if got := dialer.Target(address); got != want {
			t.Errorf("%s goes to %s, want %s", address, got, want)
		}
	}
}

func TestOwnListeners(t *testing.T) {
	for _, test := range []struct {
		own, target string
		want        bool
	}{
		{"127.0.0.1:9092", "127.0.0.1:9092", true},
		{"127.0.0.1:9092", "[::ffff:127.0.0.1]:9092", true},
		{"127.0.0.1:9092", "0.0.0.0:9092", true},
		{"127.0.0.1:9092", "127.0.0.1:9093", false},
		{"127.0.0.1:9092", "127.0.0.2:9092", false},
		{"[::]:9092", "127.0.0.2:9092", true},
		{"[::]:9092", "203.0.113.9:9092", false},
	} {
		var own OwnListeners
		own.Set(net.TCPAddrFromAddrPort(netip.MustParseAddrPort(test.own)))
		if got := own.contains(unmap(netip.MustParseAddrPort(test.target))); got != test.want {
			t.Errorf("%s reaches %s: %v", test.target, test.own, got)
		}
	}
}

func TestDialJudgesTheResolvedAddress(t *testing.T) {
	service := newEcho()
	address := startLoopback(t, Options{Service: service})
	addr := netip.MustParseAddrPort(address)

	dialer := &Dialer{Own: new(OwnListeners), Map: map[string]string{"kafka.test:1": address}}
	dialer.Own.Set(net.TCPAddrFromAddrPort(addr))
	if err := reach(t.Context(), dialer, "kafka.test:1"); !errors.Is(err, ErrOwnListener) {
		t.Errorf("dialling ourselves: %v", err)
	}

	seen := make(chan netip.AddrPort, 10)
	ctx := WithAddressCheck(t.Context(), func(addr netip.AddrPort) error {
		seen <- addr
		return errors.New("not on the list")
	})
	wantError(t, reach(ctx, new(Dialer), fmt.Sprint("localhost:", addr.Port())), "not on the list")
	if got := <-seen; !got.Addr().IsLoopback() || got.Port() != addr.Port() {
		t.Errorf("checked %v", got)
	}
	if len(service.clients) != 0 {
		t.Error("a refused dial connected")
	}
}

// The mock proxies admit one user and one far-side name, and then echo.
const farSide = "kafka.test:9092"

func mockSOCKS(conn net.Conn) {
	for _, step := range [][2]string{
		{"\x05\x02\x00\x02", "\x05\x02"},
		{"\x01\x03ann\x02pw", "\x01\x00"},
		{"\x05\x01\x00\x03\x0akafka.test\x23\x84", "\x05\x00\x00\x01\x00\x00\x00\x00\x00\x00"},
	} {
		got := make([]byte, len(step[0]))
		if _, err := io.ReadFull(conn, got); err != nil || string(got) != step[0] {
			return
		}
		_, _ = io.WriteString(conn, step[1])
	}
	_, _ = io.Copy(conn, conn)
}

func mockHTTP(conn net.Conn) {
	request, err := http.ReadRequest(bufio.NewReader(conn))
	if err != nil || request.RequestURI != farSide || request.Header.Get("Proxy-Authorization") != "Basic YW5uOnB3" {
		_, _ = io.WriteString(conn, "HTTP/1.1 403 Forbidden\r\nContent-Length: 2\r\n\r\nno")
		return
	}
	_, _ = io.WriteString(conn, "HTTP/1.1 200 Connection established\r\n\r\n")
	_, _ = io.Copy(conn, conn)
}

func TestDialThroughProxy(t *testing.T) {
	through := func(t *testing.T, scheme string, mock func(net.Conn)) *Dialer {
		host := startLoopback(t, Options{Service: &handler{mock}})
		return &Dialer{Proxy: &url.URL{Scheme: scheme, User: url.UserPassword("ann", "pw"), Host: host}}
	}
	for scheme, test := range map[string]struct {
		mock    func(net.Conn)
		refusal string
	}{
		"socks5": {mockSOCKS, "the far side cannot resolve or reach the broker"},
		"http":   {mockHTTP, "403 Forbidden"},
	} {
		t.Run(scheme, func(t *testing.T) {
			dialer := through(t, scheme, test.mock)
			var checked netip.AddrPort
			conn := must(dialer.Dial(WithAddressCheck(t.Context(), func(addr netip.AddrPort) error {
				checked = addr
				return nil
			}), farSide))
			defer conn.Close()
			wantEcho(t, conn)
			if !isUnwrapped(conn) || checked.Addr().IsValid() || checked.Port() != 9092 {
				t.Errorf("got a %T after a check of %v", conn, checked)
			}
			wantError(t, reach(t.Context(), dialer, "other.test:9092"), test.refusal)
		})
		t.Run(scheme+" is silent", func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			dialer := through(t, scheme, func(conn net.Conn) {
				cancel()
				_, _ = io.Copy(io.Discard, conn)
			})
			if err := reach(ctx, dialer, farSide); !errors.Is(err, context.Canceled) {
				t.Errorf("error %v", err)
			}
		})
	}
}
