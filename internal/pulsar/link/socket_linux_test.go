//go:build linux && (amd64 || arm64)

package link

import (
	"io"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"culvert/internal/pulsar/pulsartest"
	"culvert/internal/pulsar/wire"
	"culvert/internal/socket"
	"culvert/internal/socket/sockettest"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestCommandsBetweenLargeMessagesAreSeenOneByOne(t *testing.T) {
	in, sender := sockettest.Connected(t)
	out, _ := sockettest.Connected(t)
	l := New(in, nil, nil, 0)
	l.RelayTo(New(out, nil, nil, 0))
	defer l.Release()

	message := pulsartest.FrameWith(wire.Command{Type: wire.Delivery}, make([]byte, 30<<10))
	for _, want := range []wire.Type{wire.Ping, wire.Pong, wire.CloseProducer, wire.Subscribe, wire.Error} {
		command := wire.Command{Type: want}.Frame()
		_, err := sender.Write(slices.Concat(message, command))
		check(t, err)
		first, err := l.Next(t.Context())
		if check(t, err); first.Len() != len(message) {
			t.Fatalf("%v went with the message before it", want)
		}
		second, err := l.Next(t.Context())
		if check(t, err); second.Type != want {
			t.Errorf("got %v, want %v", second.Type, want)
		}
	}
}

// All that is sent here fits the socket's buffer, so only the kernel knows
// that the peer is still working through it.
func TestDrainedSeesIntoTheSocket(t *testing.T) {
	conn, peer := sockettest.Connected(t)
	check(t, peer.SetReadBuffer(32<<10))
	check(t, conn.Control(func(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, 1<<20) }))

	l := New(conn, nil, nil, 0)
	defer l.Close()
	const total = 300 << 10
	l.Send(wire.Command{Type: wire.Delivery, Body: make(wire.Message, total)})
	l.Flush(time.Minute)
	if _, unsent, known := socket.Progress(conn); !known || !unsent {
		t.Skip("this kernel reports no backlog")
	}

	before := l.Signs().Drained
	_, err := io.CopyN(io.Discard, peer, total/2)
	check(t, err)
	for deadline := time.Now().Add(time.Minute); l.Signs().Drained == before; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the peer's reading went unnoticed")
		}
	}
}

func TestTheKernelHoldsLittleForAPeerUntilThatHasShownThatItReads(t *testing.T) {
	conn, peer := sockettest.Connected(t)
	l := New(conn, nil, nil, 0)
	defer l.Close()
	limit := func() (bytes int) {
		l.Push()
		check(t, conn.Control(func(fd int) (err error) {
			bytes, err = unix.GetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT)
			return err
		}))
		return bytes
	}
	l.Send(wire.Command{Type: wire.Delivery, Body: make([]byte, provenBytes)})
	if got := limit(); got != backlogBytes {
		t.Errorf("the limit is %d for a peer that has read nothing", got)
	}
	go func() { _, _ = io.Copy(io.Discard, peer) }()
	l.Flush(time.Minute)
	if got := limit(); got != 0 {
		t.Errorf("the limit is still %d", got)
	}
}

func TestAPausedLinkHoldsNoWorker(t *testing.T) {
	conn, peer := sockettest.Connected(t)
	l, held := New(conn, nil, nil, 0), make(chan bool)
	go l.Serve(t.Context(), func(Packet) error { //nolint:errcheck // it ends with the test
		if !conn.HoldsWorker() { // Serve itself has made this turn.
			held <- false
			return nil
		}
		l.Pause(func() {
			if conn.HoldsWorker() {
				t.Error("the pause holds up other connections")
			}
		})
		held <- true
		return nil
	})
	for tried := false; !tried; tried = <-held {
		_, err := peer.Write(wire.Command{Type: wire.Ping}.Frame())
		check(t, err)
	}
}
