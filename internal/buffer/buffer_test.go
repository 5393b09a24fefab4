package buffer

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"culvert/internal/certtest"
	"culvert/internal/memory"
	"culvert/internal/socket"
	"culvert/internal/socket/sockettest"
)

func framed(body []byte) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...)
}

func tcpPipe(t testing.TB) (net.Conn, net.Conn) {
	t.Helper()
	accepted, peer := sockettest.Pair(t)
	dialled := socket.Adopt(peer)
	t.Cleanup(func() { _ = dialled.Close() })
	return dialled, accepted
}

func tlsPipe(t testing.TB) (net.Conn, net.Conn) {
	t.Helper()
	ca := certtest.NewCA(t)
	a, b := tcpPipe(t)
	client := tls.Client(Batching(a), &tls.Config{RootCAs: ca.Pool(), ServerName: "peer"})
	server := tls.Server(Batching(b), &tls.Config{Certificates: []tls.Certificate{*ca.Issue(t, "peer", "peer").Pair()}, SessionTicketsDisabled: true})
	served := make(chan error)
	go func() { served <- server.Handshake() }()
	if err := errors.Join(client.Handshake(), <-served); err != nil {
		t.Fatal(err)
	}
	return client, server
}

// feed returns a Reader whose peer sends data and then stays silent.
func feed(t *testing.T, data []byte) *Reader {
	t.Helper()
	peer, conn := net.Pipe()
	t.Cleanup(func() { peer.Close() })
	go peer.Write(data) //nolint:errcheck // ends with the pipe
	return NewReader(conn)
}

func TestRelayKeepsEveryByte(t *testing.T) {
	pipes := map[string]func(testing.TB) (net.Conn, net.Conn){
		"socket": tcpPipe,
		"tls":    tlsPipe,
		"other":  func(testing.TB) (net.Conn, net.Conn) { return net.Pipe() },
	}
	for name, pipe := range pipes {
		t.Run(name, func(t *testing.T) {
			source := rand.NewChaCha8([32]byte{1})
			random := rand.New(source)
			var sent []byte
			for range 300 {
				body := make([]byte, random.IntN(1<<random.IntN(22)))
				_, _ = source.Read(body)
				sent = append(sent, framed(body)...)
			}
			sender, in := pipe(t)
			out, receiver := pipe(t)
			go func() {
				_, _ = sender.Write(sent)
				sender.Close()
			}()
			received := make(chan []byte)
			go func() {
				all, _ := io.ReadAll(receiver)
				received <- all
			}()

			budget := memory.NewBudgets(1 << 20)
			r, w := NewReader(in), NewWriter(out, time.Minute)
			r.Ledger, r.Stall = &budget.NewAccount().Requests, time.Minute
			for {
				f, err := r.Next(t.Context())
				if errors.Is(err, io.EOF) {
					break
				} else if err != nil {
					t.Fatal(err)
				}
				m, cut := NewMessage(), random.IntN(f.Len())
				m.AppendSpan(f, 0, cut)
				m.B = append(m.B, f.Bytes(cut, cut+1)...)
				m.AppendSpan(f, cut+1, f.Len())
				f.Release()
				w.Queue(m)
				if !r.Buffered() {
					w.Flush()
				}
			}
			if err := w.WaitBelow(0); err != nil {
				t.Fatal(err)
			}
			w.Close()
			if !bytes.Equal(<-received, sent) {
				t.Error("the bytes changed on the way")
			}
			if used := budget.Requests.Used(); used != 0 {
				t.Errorf("%d bytes of the budget were never returned", used)
			}
		})
	}
}

func TestBadSizesNameTheirCause(t *testing.T) {
	for input, want := range map[string]string{
		"GET / HTTP/1.1":   "HTTP",
		"\x16\x03\x01\x02": "TLS",
		"PROXY TCP4":       "PROXY protocol",
		"\xff\xff\xff\xff": "negative frame size -1",
		"\x00\x00\x04\x01": "1025 bytes exceeds the limit of 1024",
	} {
		r := feed(t, []byte(input))
		r.MaxBytes = 1024
		if _, err := r.Next(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", input, err, want)
		}
	}
}

func TestAnnouncedSizeCostsLittleAndAStallEndsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := memory.NewBudgets(0)
		r := feed(t, []byte{6, 0, 0, 0, 1, 2, 3})
		r.Ledger, r.Stall = &budget.NewAccount().Requests, time.Second
		go func() {
			synctest.Wait()
			if used := budget.Requests.Used(); used > SmallFrameBytes {
				t.Errorf("three bytes of a 96 MiB frame hold %d", used)
			}
		}()
		if _, err := r.Next(t.Context()); !errors.Is(err, ErrStalled) {
			t.Errorf("got %v, want a stall", err)
		}
	})
}

func TestSilenceBetweenFramesIsNoStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		peer, conn := net.Pipe()
		r := NewReader(conn)
		r.Stall = time.Second
		go func() {
			for range 2 {
				_, _ = peer.Write(framed(make([]byte, 10_000)))
				time.Sleep(time.Hour)
			}
			peer.Close()
		}()
		for _, want := range []error{nil, nil, io.EOF} {
			if _, err := r.Next(t.Context()); !errors.Is(err, want) {
				t.Fatalf("got %v, want %v", err, want)
			}
		}
	})
}

func TestOneFrameAtATimeExceedsTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := memory.NewBudgets(256 << 10)
		frames := make(chan *Frame, 5)
		for range cap(frames) {
			r := feed(t, framed(make([]byte, 1<<20)))
			r.Ledger, r.Stall = &budget.NewAccount().Requests, time.Second
			go func() {
				f, err := r.Next(t.Context())
				if err != nil {
					t.Error(err)
				}
				frames <- f
			}()
		}
		for range cap(frames) {
			time.Sleep(time.Minute) // our own pause is not the peer's stall
			if len(frames) != 1 {
				t.Fatalf("%d frames are whole, want 1", len(frames))
			}
			(<-frames).Release()
		}
	})
}

func TestATricklingUploadIsClosedOnlyWhenAnotherIsStarved(t *testing.T) {
	for name, test := range map[string]struct {
		bytesPerSecond int
		starve, closed bool
	}{
		"alone":                    {1, false, false},
		"beside a starved client":  {1, true, true},
		"slow, but making headway": {8 << 10, true, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				budgets := memory.NewBudgets(16 << 20)
				peer, conn := net.Pipe()
				upload := NewReader(conn)
				upload.Ledger = &budgets.NewAccount().Requests
				ended := make(chan error, 1)
				go func() {
					_, err := upload.Next(t.Context())
					ended <- err
				}()
				_, _ = peer.Write(framed(make([]byte, 8<<20))[:4<<20])

				// The upload has the overdraft, which only a frame as large needs too.
				size := 1 << 20
				if test.starve {
					size = 8 << 20
				}
				other := feed(t, framed(make([]byte, size)))
				other.Ledger = &budgets.NewAccount().Requests
				go other.Next(t.Context()) //nolint:errcheck // Received shows the result.
				for range 17 {
					time.Sleep(time.Second)
					_, _ = peer.Write(make([]byte, test.bytesPerSecond))
				}
				peer.Close()
				err, served := <-ended, !test.starve || test.closed
				if errors.Is(err, memory.ErrHoarding) != test.closed || served && other.Received() < int64(size) {
					t.Errorf("the upload ended with %v, and %d bytes of the other were read", err, other.Received())
				}
			})
		})
	}
}

func TestFramesThatWaitedAreReadWholeAndSideBySide(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budgets, began := memory.NewBudgets(32<<20), time.Now()
		var readers sync.WaitGroup
		data := framed(make([]byte, 1<<20))
		for range 100 {
			r := feed(t, data)
			r.Ledger = &budgets.NewAccount().Requests
			readers.Go(func() {
				f, err := r.Next(t.Context())
				if err != nil {
					t.Error(err)
					return
				}
				time.Sleep(time.Second)
				f.Release()
			})
		}
		readers.Wait()
		if took := time.Since(began); took > 15*time.Second {
			t.Errorf("100 frames, of which 16 fit, took %v at a second each", took)
		}
	})
}

func TestWriterGivesUpOnAPeerThatStopsReading(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn, peer := net.Pipe()
		w, m := NewWriter(conn, time.Second), NewMessage()
		m.B = append(m.B, "ten bytes!"...)
		w.Queue(m)
		go peer.Read(make([]byte, 4)) //nolint:errcheck // Written shows the result
		if err := w.WaitBelow(0); !errors.Is(err, ErrStalled) || w.Written() != 4 {
			t.Errorf("got %v after %d bytes, want a stall after 4", err, w.Written())
		}
	})
}

func FuzzReader(f *testing.F) {
	f.Add(append(framed([]byte("one")), framed(nil)...), uint8(3))
	f.Fuzz(func(t *testing.T, data []byte, step uint8) {
		peer, conn := net.Pipe()
		defer conn.Close()
		go func() {
			_, _ = io.CopyBuffer(peer, struct{ io.Reader }{bytes.NewReader(data)}, make([]byte, int(step)+1))
			peer.Close()
		}()
		r, rest := NewReader(conn), data
		for {
			frame, err := r.Next(context.Background())
			if err != nil {
				if errors.Is(err, io.EOF) != (len(rest) == 0) {
					t.Fatalf("%v with %d bytes left", err, len(rest))
				}
				return
			}
			if want := rest[:binary.BigEndian.Uint32(rest)+PrefixBytes]; !bytes.Equal(frame.Copy(0, frame.Len()), want) {
				t.Fatalf("frame differs from %x", want)
			}
			rest = rest[frame.Len():]
			frame.Release()
		}
	})
}
