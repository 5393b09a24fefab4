package memnet_test

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/nettest"

	"culvert/internal/memnet"
)

const (
	address = "10.0.0.1:9092"
	latency = 20 * time.Millisecond
)

type pair struct {
	*testing.T
	network        *memnet.Network
	listener       net.Listener
	client, server net.Conn
}

func connect(t *testing.T, oneWay time.Duration) pair {
	t.Helper()
	p := pair{T: t, network: memnet.New()}
	p.network.At(address).SetLatency(oneWay)
	var err error
	p.listener, err = p.network.Listen(address)
	p.want(err, nil)
	p.client, err = p.network.Dial(t.Context(), address)
	p.want(err, nil)
	p.server, err = p.listener.Accept()
	p.want(err, nil)
	return p
}

func (p pair) want(got, want error) {
	p.Helper()
	if !errors.Is(got, want) {
		p.Fatalf("got error %v, want %v", got, want)
	}
}

func (p pair) write(conn net.Conn, text string, want error) {
	p.Helper()
	_, err := io.WriteString(conn, text)
	p.want(err, want)
}

// drain reads for up to a minute and checks what came and how it ended; nil is a clean end.
func (p pair) drain(conn net.Conn, text string, want error) {
	p.Helper()
	p.want(conn.SetReadDeadline(time.Now().Add(time.Minute)), nil)
	got, err := io.ReadAll(conn)
	p.want(err, want)
	if string(got) != text {
		p.Fatalf("read %q, want %q", got, text)
	}
}

func TestConnContract(t *testing.T) {
	nettest.TestConn(t, func() (net.Conn, net.Conn, func(), error) {
		p := connect(t, 0)
		return p.client, p.server, func() { _, _ = p.client.Close(), p.server.Close() }, nil
	})
}

func TestFaults(t *testing.T) {
	for name, test := range map[string]func(p pair){
		"a close and a write cross": func(p pair) {
			start := time.Now()
			p.want(p.server.Close(), nil)
			p.write(p.client, "late", nil)
			p.drain(p.client, "", nil)
			if took := time.Since(start); took != latency {
				p.Errorf("the close took %v", took)
			}
			time.Sleep(latency)
			p.write(p.client, "later", syscall.EPIPE)
		},
		"half-close": func(p pair) {
			p.write(p.client, "ask", nil)
			p.want(p.client.(interface{ CloseWrite() error }).CloseWrite(), nil)
			p.drain(p.server, "ask", nil)
			p.write(p.server, "answer", nil)
			p.want(p.server.Close(), nil)
			p.drain(p.client, "answer", nil)
		},
		"a full buffer blocks": func(p pair) {
			p.want(p.client.SetWriteDeadline(time.Now().Add(time.Minute)), nil)
			n, err := p.client.Write(make([]byte, 2*memnet.DefaultBufferBytes))
			p.want(err, os.ErrDeadlineExceeded)
			if n != memnet.DefaultBufferBytes {
				p.Errorf("wrote %d bytes", n)
			}
		},
		"cut": func(p pair) {
			memnet.LinkOf(p.client).Up.CutAfter(3)
			p.write(p.client, "abcdef", nil)
			p.drain(p.server, "abc", syscall.ECONNRESET)
			p.drain(p.client, "", syscall.ECONNRESET)
		},
		"stall": func(p pair) {
			memnet.LinkOf(p.client).Down.StallAfter(2)
			p.write(p.server, "abcdef", nil)
			p.want(p.server.Close(), nil)
			p.drain(p.client, "ab", os.ErrDeadlineExceeded)
			memnet.LinkOf(p.client).Thaw()
			p.drain(p.client, "cdef", nil)
		},
		"drop": func(p pair) {
			memnet.LinkOf(p.client).Drop()
			p.want(p.server.Close(), nil)
			for range 2 {
				p.write(p.client, "lost", nil)
				p.drain(p.client, "", os.ErrDeadlineExceeded)
			}
		},
		"freeze": func(p pair) {
			p.network.At(address).Freeze()
			p.write(p.client, "kept", nil)
			p.drain(p.server, "", os.ErrDeadlineExceeded)
			p.network.At(address).Restore()
			p.drain(p.server, "kept", os.ErrDeadlineExceeded)
		},
		"failing dials": func(p pair) {
			p.network.At(address).Refuse()
			_, err := p.network.Dial(p.Context(), address)
			p.want(err, syscall.ECONNREFUSED)

			p.network.At(address).Mute()
			conn, err := p.network.Dial(p.Context(), address)
			p.want(err, nil)
			p.drain(conn, "", os.ErrDeadlineExceeded)

			p.network.At(address).Blackhole()
			ctx, cancel := context.WithTimeout(p.Context(), time.Minute)
			defer cancel()
			_, err = p.network.Dial(ctx, address)
			p.want(err, context.DeadlineExceeded)
		},
		"names and accounts": func(p pair) {
			p.network.SetName("broker", "10.0.0.1")
			conn, err := p.network.From("10.9.9.9")(p.Context(), "broker:9092")
			p.want(err, nil)
			if last := p.network.Dials()[1]; last.Source != "10.9.9.9" || last.Address != "broker:9092" || p.network.Open() != 2 {
				p.Errorf("last dial %v, %d open", last, p.network.Open())
			}
			p.want(errors.Join(conn.Close(), p.listener.Close(), p.client.Close(), p.server.Close()), nil)
			if open := p.network.Open(); open != 0 {
				p.Errorf("%d open", open)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(connect(t, latency)) })
		})
	}
}
