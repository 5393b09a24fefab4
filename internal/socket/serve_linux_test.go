//go:build linux && (amd64 || arm64)

package socket

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/net/nettest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func connected(t *testing.T) (conn *Conn, peer net.Conn) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer listener.Close()
	peer, err = net.Dial("tcp", listener.Addr().String())
	check(t, err)
	accepted, err := listener.Accept()
	check(t, err)
	conn = Plain(Adopt(accepted))
	t.Cleanup(func() { _, _ = conn.Close(), peer.Close() })
	return conn, peer
}

// serve gives take each first byte of a message, and returns the channel of Serve's result.
func serve(conn *Conn, take func(first byte) error) <-chan error {
	ended := make(chan error, 1)
	conn.Serve(func() error {
		for {
			var first [1]byte
			conn.StepAsideIfLate()
			conn.SetWaiting(false)
			_, err := conn.Read(first[:])
			conn.SetWaiting(true)
			if err == nil {
				err = take(first[0])
			}
			if err != nil {
				return err
			}
		}
	}, func(err error) { ended <- err })
	return ended
}

// echo serves messages whose first byte is the length of the rest, and sends that rest back.
func echo(conn *Conn) <-chan error {
	return serve(conn, func(length byte) error {
		rest := make([]byte, length)
		_, err := io.ReadFull(conn, rest)
		if err == nil {
			_, err = conn.Write(rest)
		}
		return err
	})
}

func say(t *testing.T, peer net.Conn, message ...byte) {
	t.Helper()
	_, err := peer.Write(message)
	check(t, err)
}

func expect(t *testing.T, peer net.Conn, want ...byte) {
	t.Helper()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(peer, got); err != nil || !bytes.Equal(got, want) {
		t.Errorf("got %v and %v, want %v", got, err, want)
	}
}

func TestAConnBehavesLikeAnyOther(t *testing.T) {
	nettest.TestConn(t, func() (net.Conn, net.Conn, func(), error) {
		conn, peer := connected(t)
		peer = Adopt(peer)
		return conn, peer, func() { _, _ = conn.Close(), peer.Close() }, nil
	})
}

func TestServeEndsWithItsConnection(t *testing.T) {
	for name, c := range map[string]struct {
		sent  []byte
		event func(conn *Conn, peer net.Conn) error
		want  error
	}{
		"the peer closes":                  {nil, func(_ *Conn, peer net.Conn) error { return peer.Close() }, io.EOF},
		"we close":                         {nil, func(conn *Conn, _ net.Conn) error { return conn.Close() }, net.ErrClosed},
		"the peer closes within a message": {[]byte{2, 0}, func(_ *Conn, peer net.Conn) error { return peer.Close() }, io.ErrUnexpectedEOF},
		"we close within a message":        {[]byte{2, 0}, func(conn *Conn, _ net.Conn) error { return conn.Close() }, net.ErrClosed},
		"a deadline passes within a message": {
			[]byte{2, 0}, func(conn *Conn, _ net.Conn) error { return conn.SetReadDeadline(time.Now().Add(time.Millisecond)) }, os.ErrDeadlineExceeded,
		},
	} {
		t.Run(name, func(t *testing.T) {
			conn, peer := connected(t)
			ended := echo(conn)
			say(t, peer, append([]byte{1, 7}, c.sent...)...)
			expect(t, peer, 7)
			check(t, c.event(conn, peer))
			if err := <-ended; !errors.Is(err, c.want) {
				t.Errorf("it ended with %v, want %v", err, c.want)
			}
		})
	}
}

// The kernel reports the last bytes and the close as one event, and no other follows.
func TestACloseBehindAShortReadIsSeen(t *testing.T) {
	conn, peer := connected(t)
	say(t, peer, 1, 2, 3)
	check(t, peer.Close())
	for !conn.in.ending.Load() {
		runtime.Gosched()
	}
	if got, err := io.ReadAll(conn); err != nil || len(got) != 3 {
		t.Errorf("read %v and %v", got, err)
	}
}

// withoutOverseer leaves a test only what readers do for each other.
func withoutOverseer(conn *Conn) {
	pollerMu.Lock()
	defer pollerMu.Unlock()
	conn.poller.overseen = true
}

func TestAReaderThatWaitsHoldsUpNoOther(t *testing.T) {
	for name, c := range map[string]struct {
		overseen bool
		wait     func(conn *Conn, released <-chan struct{}) error
	}{
		"for its input": {false, func(conn *Conn, _ <-chan struct{}) error {
			_, err := conn.Read(make([]byte, 1))
			return err
		}},
		"after it has stepped aside": {false, func(conn *Conn, released <-chan struct{}) error {
			conn.StepAside()
			<-released
			return nil
		}},
		"without having said so": {true, func(_ *Conn, released <-chan struct{}) error {
			<-released
			return nil
		}},
	} {
		t.Run(name, func(t *testing.T) {
			good, goodPeer := connected(t)
			if !c.overseen {
				withoutOverseer(good)
			}
			echo(good)
			waiting, released := make(chan struct{}), make(chan struct{})
			defer close(released)
			for range runtime.GOMAXPROCS(0) + 1 {
				slow, slowPeer := connected(t)
				serve(slow, func(byte) error {
					waiting <- struct{}{}
					return c.wait(slow, released)
				})
				say(t, slowPeer, 0)
				<-waiting
				say(t, goodPeer, 1, 7)
				expect(t, goodPeer, 7)
			}
		})
	}
}

func TestAPeerThatNeverPausesHoldsUpNoOther(t *testing.T) {
	good, goodPeer := connected(t)
	withoutOverseer(good)
	echo(good)
	greedy, greedyPeer := connected(t)
	began := make(chan struct{})
	begin := sync.OnceFunc(func() { close(began) })
	// The peer stops when it is told to. A close would reset it in the middle of a write.
	feeding, stop := context.WithCancel(t.Context())
	ended := serve(greedy, func(byte) error {
		begin()
		_, err := greedyPeer.Write([]byte{0})
		return cmp.Or(err, feeding.Err())
	})
	say(t, greedyPeer, 0, 0, 0)
	<-began
	say(t, goodPeer, 1, 7)
	expect(t, goodPeer, 7)
	stop()
	if err := <-ended; !errors.Is(err, context.Canceled) {
		t.Errorf("the peer stopped early, with %v", err)
	}
}

func TestNoInputIsMissedHoweverItIsCut(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(4))
	var peers sync.WaitGroup
	defer peers.Wait()
	for seed := range uint64(64) {
		conn, peer := connected(t)
		echo(conn)
		peers.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			for range 100 {
				message := bytes.Repeat([]byte{byte(random.Uint32())}, 2+random.IntN(200))
				message[0] = byte(len(message) - 1)
				for rest := message; len(rest) > 0; {
					n, err := peer.Write(rest[:1+random.IntN(len(rest))])
					if err != nil {
						t.Error(err)
						return
					}
					rest = rest[n:]
					if random.IntN(8) == 0 {
						conn.StepAside()
					}
				}
				expect(t, peer, message[1:]...)
			}
		})
	}
}
