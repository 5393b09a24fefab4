//go:build linux && (amd64 || arm64)

package buffer

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"runtime"
	"slices"
	"testing"

	"culvert/internal/memory"
	"culvert/internal/socket"
	"culvert/internal/socket/sockettest"

	"golang.org/x/sys/unix"
)

// The first byte of a test frame says what becomes of it.
const (
	passed   = 'p'
	examined = 'e'
)

func passes(start []byte) bool { return len(start) > PrefixBytes && start[PrefixBytes] == passed }

func marked(mark byte, size int) []byte {
	body := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size), byte(size >> 8)}).Read(body)
	body[0] = mark
	return framed(body)
}

// hop is a Reader that relays to a Writer, with a peer on either side.
type hop struct {
	*Reader
	t        *testing.T
	sender   net.Conn
	writer   *Writer
	received chan []byte
}

func newHop(t *testing.T) *hop {
	sender, in := tcpPipe(t)
	out, receiver := tcpPipe(t)
	h := &hop{NewReader(in), t, sender, NewWriter(out, 0), make(chan []byte, 1)}
	h.limit(memory.DefaultBytes)
	h.RelayTo(h.writer, passes)
	go func() {
		all, _ := io.ReadAll(receiver)
		h.received <- all
	}()
	t.Cleanup(func() {
		h.writer.Close()
		_ = errors.Join(sender.Close(), in.Close(), receiver.Close())
		if used, held := h.Ledger.Held(), sockettest.PipesInUse(); used != 0 || held != 0 {
			t.Errorf("%d bytes of the budget and %d pipes are still held", used, held)
		}
	})
	return h
}

// limit gives the Reader a budget of so many bytes.
func (h *hop) limit(bytes int) { h.Ledger = &memory.NewBudgets(2 * int64(bytes)).NewAccount().Requests }

func piped(f *Frame) (bytes int) {
	for _, s := range f.segments {
		if s.Pipe != nil {
			bytes += s.Len()
		}
	}
	return bytes
}

func (h *hop) send(frames ...[]byte) {
	go h.sender.Write(slices.Concat(frames...)) //nolint:errcheck // what arrives is compared
}

// arrive returns once the frames wait in the Reader's socket.
func (h *hop) arrive(frames ...[]byte) {
	all := slices.Concat(frames...)
	_ = h.socket.Control(func(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, maxRunBytes) })
	for h.send(all); h.socket.Unread() < len(all); {
		runtime.Gosched()
	}
}

func (h *hop) next() *Frame {
	h.t.Helper()
	f, err := h.Next(h.t.Context())
	if err != nil {
		h.t.Fatal(err)
	}
	return f
}

func (h *hop) forward(f *Frame) {
	h.writer.Forward(f)
	f.Release()
	h.writer.Flush()
}

func (h *hop) expect(frames ...[]byte) {
	h.t.Helper()
	if err := h.writer.WaitBelow(0); err != nil {
		h.t.Fatal(err)
	}
	h.writer.Close()
	if got, want := <-h.received, slices.Concat(frames...); !bytes.Equal(got, want) || h.writer.Written() != int64(len(want)) {
		h.t.Errorf("got %d bytes, with %d counted as written, that are not the %d expected", len(got), h.writer.Written(), len(want))
	}
}

func TestPipedFramesKeepTheirBytesAndOrder(t *testing.T) {
	h, random := newHop(t), rand.New(rand.NewPCG(1, 2))
	var sent, want [][]byte
	for range 600 {
		frame := marked([]byte{passed, passed, passed, examined}[random.IntN(4)], 1+random.IntN(1<<(5+random.IntN(17))))
		sent = append(sent, frame)
		if !passes(frame) {
			frame = framed(frame) // which the relay below does too
		}
		want = append(want, frame)
	}
	h.send(sent...)
	inPipes := 0
	for left := len(slices.Concat(sent...)); left > 0; {
		f := h.next()
		left, inPipes = left-f.Len(), inPipes+piped(f)
		if passes(f.Bytes(0, PrefixBytes+1)) {
			h.forward(f)
			continue
		}
		m := NewMessage()
		m.B = append(m.B, framed(f.Copy(0, f.Len()))...)
		h.writer.Queue(m)
		f.Release()
	}
	h.expect(want...)
	if inPipes == 0 {
		t.Error("nothing went through a pipe")
	}
}

func TestARunTakesOnlyWholeFramesThatPass(t *testing.T) {
	large, small := marked(passed, 30<<10), marked(passed, 20)
	for name, end := range map[string][]byte{
		"nothing":            nil,
		"a frame to examine": marked(examined, 20),
		"part of a frame":    large[:len(large)-1],
		"part of a size":     large[:2],
		"a frame too large":  marked(passed, 32<<10),
		"a negative size":    {0xff, 0xff, 0xff, 0xfc, passed},
	} {
		t.Run("followed by "+name, func(t *testing.T) {
			h, run := newHop(t), slices.Concat(large, small, small, large, small)
			h.MaxBytes = 31 << 10
			h.arrive(run, end)
			f := h.next()
			if f.size-piped(f) > minChunkBytes || h.Received() != int64(len(run)) || h.Ledger.Held() != int64(len(run)) {
				t.Errorf("of %d bytes, %d are in memory, %d counted as received and %d paid for", len(run), f.size-piped(f), h.Received(), h.Ledger.Held())
			}
			h.forward(f)
			h.expect(run)
		})
	}
}

func TestARunEndsWithTheBudget(t *testing.T) {
	h, large := newHop(t), marked(passed, 30<<10)
	h.limit(4 * len(large)) // One ledger may borrow half.
	h.arrive(large, large, large)
	h.forward(h.next())
	h.expect(large, large)
}

func TestAFrameThatOverdrawsStartsNoRun(t *testing.T) {
	h, large := newHop(t), marked(passed, 70<<10)
	h.limit(1 << 10)
	h.arrive(large, large)
	h.forward(h.next())
	h.expect(large)
}

func TestNothingIsPipedBeforeItIsPaidFor(t *testing.T) {
	h, large := newHop(t), marked(passed, 130<<10)
	h.limit(1 << 10)
	var overdraft memory.Hold
	if err := h.Ledger.Reserve(t.Context(), &overdraft, 2<<10); err != nil {
		t.Fatal(err)
	}
	defer overdraft.Release()
	h.arrive(large)
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := h.Next(gone); !errors.Is(err, context.Canceled) || h.Received() > SmallFrameBytes {
		t.Errorf("got %v after %d bytes, of which %d were free", err, h.Received(), SmallFrameBytes)
	}
}

func TestNothingLeavesOfAFrameThatIsCutOff(t *testing.T) {
	h, large := newHop(t), marked(passed, 30<<10)
	h.arrive(large, large[:len(large)-1])
	h.sender.Close()
	h.forward(h.next())
	if _, err := h.Next(t.Context()); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("got %v", err)
	}
	h.expect(large)
}

func TestADroppedFrameLeavesNothingForTheNext(t *testing.T) {
	h, large := newHop(t), marked(passed, 30<<10)
	for range socket.MaxPipes() + 1 {
		h.send(marked(passed, 31<<10))
		h.next().Release()
	}
	h.send(large)
	f := h.next()
	if piped(f) == 0 {
		t.Error("the pipes are used up")
	}
	h.forward(f)
	h.expect(large)
}

func TestFramesGoThroughMemoryWhileAllPipesAreTaken(t *testing.T) {
	h, large := newHop(t), marked(passed, 30<<10)
	var held []*Frame
	for i := range socket.MaxPipes() + 2 {
		h.send(large)
		held = append(held, h.next())
		if (piped(held[i]) > 0) != (i < socket.MaxPipes()) {
			t.Errorf("frame %d has %d bytes in a pipe", i, piped(held[i]))
		}
	}
	for _, f := range held {
		h.forward(f)
	}
	h.expect(slices.Repeat(large, len(held)))
}

// useOnly leaves the pool with one pipe, which spoil has had, until the test ends.
func useOnly(t *testing.T, spoil func(*socket.Pipe) error) {
	sockettest.PipesInUse()
	t.Cleanup(func() { sockettest.PipesInUse() })
	p := socket.NewPipe()
	if err := spoil(p); err != nil {
		t.Fatal(err)
	}
	p.Release()
}

func narrow(bytes int) func(*socket.Pipe) error {
	return func(p *socket.Pipe) error {
		_, err := unix.FcntlInt(uintptr(p.In), unix.F_SETPIPE_SZ, bytes)
		return err
	}
}

func TestFramesGoThroughMemoryWhereSpliceIsRefused(t *testing.T) {
	useOnly(t, func(p *socket.Pipe) error {
		_, other := tcpPipe(t) // splice between two sockets is EINVAL
		return socket.Plain(other).Control(func(fd int) error { return unix.Dup3(fd, p.In, unix.O_CLOEXEC) })
	})
	h, large := newHop(t), marked(passed, 30<<10)
	for range 2 {
		h.arrive(large)
		h.forward(h.next())
	}
	h.expect(large, large)
}

func TestAFrameGoesOnBeyondAFullPipe(t *testing.T) {
	for _, room := range []int{1, 16 << 10} {
		useOnly(t, narrow(room))
		h, large := newHop(t), marked(passed, 900<<10)
		h.send(large)
		f := h.next()
		if len(f.segments) < 3 || len(f.segments) > 20 {
			t.Errorf("%d bytes are in %d pieces", len(large), len(f.segments))
		}
		h.forward(f)
		h.expect(large)
	}
}

func FuzzPassing(f *testing.F) {
	f.Add(slices.Concat(marked(passed, 3), marked(passed, 1), marked(examined, 2)), 100)
	f.Add(marked(passed, 500)[:9], 1000)
	f.Fuzz(func(t *testing.T, ahead []byte, limit int) {
		n, at := (&Reader{passes: passes}).passing(ahead, limit), 0
		for at < n && passes(ahead[at:]) {
			at += PrefixBytes + int(binary.BigEndian.Uint32(ahead[at:]))
		}
		if at != n || n > max(limit, 0) {
			t.Errorf("took %d bytes with a limit of %d, and passing frames end at %d", n, limit, at)
		}
	})
}
