package link

import (
	"io"
	"net"
	"testing"
	"time"

	"culvert/internal/pulsar/wire"
)

// All that is sent here fits the socket's buffer, so only the kernel knows
// that the peer is still working through it.
func TestDrainedSeesIntoTheSocket(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	check(err)
	defer listener.Close()
	peer, err := new(net.Dialer).DialContext(t.Context(), "tcp", listener.Addr().String())
	check(err)
	defer peer.Close()
	check(peer.(*net.TCPConn).SetReadBuffer(32 << 10))
	conn, err := listener.Accept()
	check(err)
	check(conn.(*net.TCPConn).SetWriteBuffer(1 << 20))

	l := New(conn, nil, nil, 0)
	defer l.Close()
	const total = 300 << 10
	l.Send(wire.Command{Type: wire.Delivery, Body: make(wire.Message, total)})
	l.Flush(time.Minute)
	if _, unsent, known := socketProgress(conn); !known || !unsent {
		t.Skip("this kernel reports no backlog")
	}

	before := l.Signs().Drained
	_, err = io.CopyN(io.Discard, peer, total/2)
	check(err)
	for deadline := time.Now().Add(time.Minute); l.Signs().Drained == before; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the peer's reading went unnoticed")
		}
	}
}
