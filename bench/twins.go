package main

import (
	"bufio"
	"bytes"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"culvert/test/harness"
)

const (
	neighbourID = "neighbour"
	// widePartitions make an answer to Metadata about 1 MB.
	widePartitions = 25_000
)

// startTwins starts two embedded clusters behind one set of addresses. One serves
// the neighbours, and the other everybody else. A cluster has a single thread, so
// with one alone the neighbours' load on it would hide their effect on the path.
func startTwins(t *testing.T, exposed bool) cluster {
	var c cluster
	var calm, busy []net.Listener
	for broker := range brokers {
		listener, err := net.Listen("tcp", harness.Loopback(0))
		harness.Check(t, err)
		t.Cleanup(func() { _ = listener.Close() })
		advertised := listener.Addr()
		if !exposed {
			advertised, err = net.ResolveTCPAddr("tcp", harness.FreeAddr(t))
			harness.Check(t, err)
		}
		others, neighbours := newDoor(advertised), newDoor(advertised)
		go sortArrivals(listener, others, neighbours, broker == slowBroker)
		calm, busy = append(calm, others), append(busy, neighbours)
		c.advertised, c.bound = append(c.advertised, advertised.String()), append(c.bound, listener.Addr().String())
	}
	e := serving(brokers, brokers, goodBatch)
	e.serve(t, handOut(calm))
	e.serve(t, handOut(busy), kfake.SeedTopics(widePartitions, "wide"))
	c.direct = c.bound
	return c
}

func handOut(listeners []net.Listener) kfake.Opt {
	return kfake.ListenFn(func(string, string) (next net.Listener, _ error) {
		next, listeners = listeners[0], listeners[1:]
		return next, nil
	})
}

// sortArrivals goes by the client id in a connection's first request.
func sortArrivals(listener net.Listener, others, neighbours *door, slow bool) {
	const idAt = 14
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			peeked := peekedConn{conn, bufio.NewReader(conn)}
			head, _ := peeked.reader.Peek(idAt + len(neighbourID))
			switch {
			case !bytes.HasSuffix(head, []byte(neighbourID)):
				others.admit(peeked)
			case slow:
				shrinkBuffers(conn)
				neighbours.admit(slowConn{peeked})
			default:
				neighbours.admit(peeked)
			}
		}()
	}
}

// slowConn reads at slowRate.
type slowConn struct{ net.Conn }

func (c slowConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p[:min(len(p), slowRate)])
	time.Sleep(time.Duration(n) * time.Second / slowRate)
	return n, err
}

type peekedConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c peekedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

// A door is a listener for connections that were accepted elsewhere.
type door struct {
	addr   net.Addr
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func newDoor(addr net.Addr) *door {
	return &door{addr: addr, conns: make(chan net.Conn), closed: make(chan struct{})}
}

func (d *door) admit(conn net.Conn) {
	select {
	case d.conns <- conn:
	case <-d.closed:
		_ = conn.Close()
	}
}

func (d *door) Accept() (net.Conn, error) {
	select {
	case conn := <-d.conns:
		return conn, nil
	case <-d.closed:
		return nil, net.ErrClosed
	}
}

func (d *door) Addr() net.Addr { return d.addr }

func (d *door) Close() error {
	d.once.Do(func() { close(d.closed) })
	return nil
}
