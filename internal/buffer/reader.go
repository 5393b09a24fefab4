package buffer

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync/atomic"
	"time"

	"culvert/internal/clock"
	"culvert/internal/memory"
	"culvert/internal/socket"
)

// SmallFrameBytes is the size up to which a frame never waits for the budget.
// Its owner bounds how many of them a connection holds, by Ledger.Exhausted.
const SmallFrameBytes = 64 << 10

// tinyFrameBytes takes its place under Reader.Swell.
const tinyFrameBytes = 1 << 10

// headBytes is how much of a large frame is read before it may have to wait. It
// is little, or many waiters would use up the room that is left for the light.
const headBytes = minChunkBytes

// ErrStalled means that the peer stopped in the middle of a frame, or stopped
// taking what we write.
var ErrStalled = errors.New("peer stalled in mid-frame")

// SizeError is a size prefix that is negative or beyond the limit.
type SizeError struct {
	Prefix   [PrefixBytes]byte
	MaxBytes int
}

// Error names what the peer most likely spoke instead.
func (e *SizeError) Error() string {
	size := int32(binary.BigEndian.Uint32(e.Prefix[:]))
	switch string(e.Prefix[:]) {
	case "GET ", "POST", "PUT ", "HEAD", "DELE", "OPTI", "PATC", "CONN", "PRI ", "HTTP":
		return "the peer speaks HTTP; check the port"
	case "SSH-":
		return "the peer speaks SSH; check the port"
	case "PROX", "\r\n\r\n":
		return "the peer sent a PROXY protocol header, but its network is not in --proxy-protocol-from"
	}
	switch {
	case (e.Prefix[0] == 0x15 || e.Prefix[0] == 0x16) && e.Prefix[1] == 3:
		return "the peer speaks TLS and Culvert does not; add --broker-tls for a broker, or --tls-cert and --tls-key for a client"
	case size < 0:
		return fmt.Sprintf("negative frame size %d; the peer speaks another protocol", size)
	}
	return fmt.Sprintf("frame of %d bytes exceeds the limit of %d", size, e.MaxBytes)
}

// Reader cuts a connection into frames. It holds no buffer while a served
// socket is idle, and takes memory only as bytes arrive. It owns the
// connection's read deadline. Its fields may be changed between calls to Next.
type Reader struct {
	// MaxBytes limits the announced size of a frame. Zero means no limit.
	MaxBytes int
	// Relent, if not nil, may raise MaxBytes for a frame that exceeds it. It is
	// never called for a small frame, and so never for one that is Buffered.
	Relent func()
	// Stall is how long the peer may pause inside a frame. Zero means for ever.
	Stall time.Duration
	// Ledger pays for the frames. Nil means that they are not counted.
	Ledger *memory.Ledger
	// Trusted reserves a frame's whole size at once, as suits a broker. Otherwise
	// the charge grows with the bytes that arrive, and a peer that hoards memory
	// in mid-frame is closed with memory.ErrHoarding.
	Trusted bool
	// Swell, if not zero, is for a Trusted peer whose frames are decoded. A large one
	// is charged at so many times its size. Only tiny ones never wait, since the
	// owner cannot tell from its requests how much will come.
	Swell int
	// Preview, if not nil, sees the head of a large frame from a
	// peer that is not Trusted, before memory is asked for the rest. It may wait.
	Preview func(start *Frame)
	// Skim, if not nil, is given each large frame from a plain socket on Linux while
	// that arrives, and Frame.At waits for its bytes. The long stretches that Skim
	// passes over stay in the kernel, unless somebody looks at them later. It is never
	// called for a frame that is Buffered.
	Skim func(arriving *Frame)

	conn   net.Conn
	socket *socket.Conn // It is nil unless conn is a plain socket.
	polled *socket.Conn // It is nil unless conn is such a socket, or TLS on one.

	passes func([]byte) bool // It is nil unless frames may form runs.

	chunk      *chunk
	start, end int // The bytes between them are read, but not yet in a frame.
	nextChunk  int // The size of the next chunk follows recent traffic.
	granted    int // So many of the bytes to come are paid for.
	deadline   clock.Instant
	upload     *uploadWatch // It is nil until the first large frame.

	received atomic.Int64
	paused   atomic.Bool

	spliceRefused bool
}

// NewReader returns a Reader for conn.
func NewReader(conn net.Conn) *Reader {
	r := &Reader{conn: conn, socket: socket.Plain(conn), polled: socket.Plain(conn)}
	if under := batchingUnder(conn); under != nil {
		r.polled = under.socket
	}
	return r
}

// Unread hands back the few bytes that were taken from the connection to find
// out its protocol. It must come before the first Next.
func (r *Reader) Unread(first []byte) {
	r.chunk = newChunk(minChunkBytes)
	r.end = copy(r.chunk.bytes, first)
}

// Received returns the bytes read so far. Any goroutine may call it.
func (r *Reader) Received() int64 { return r.received.Load() }

// Paused reports whether Next waits for the budget, so that silence is not the
// peer's. Any goroutine may call it.
func (r *Reader) Paused() bool { return r.paused.Load() }

// Buffered reports whether Next can return a frame without waiting, so that a
// caller can gather several before it flushes.
func (r *Reader) Buffered() bool {
	if r.end-r.start < PrefixBytes {
		return false
	}
	size := int64(binary.BigEndian.Uint32(r.chunk.bytes[r.start:])) + PrefixBytes
	return size <= int64(min(r.end-r.start, r.unwaitedBytes()))
}

// unwaitedBytes is the size up to which a frame never waits for the budget.
func (r *Reader) unwaitedBytes() int {
	if r.Swell > 0 {
		return tinyFrameBytes
	}
	return SmallFrameBytes
}

// Next returns the next frame, which the caller must release. It returns
// io.EOF only between frames. ctx ends a wait for the budget; to end a read,
// close the connection. After an error the Reader is of no further use.
func (r *Reader) Next(ctx context.Context) (*Frame, error) {
	if r.polled != nil {
		r.polled.StepAsideIfLate()
	}
	f := NewFrame()
	if err := r.readFrame(ctx, f); err != nil {
		if f.size > 0 && errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		f.Release()
		r.dropChunk()
		return nil, err
	}
	return f, nil
}

func (r *Reader) readFrame(ctx context.Context, f *Frame) error {
	if err := r.readTo(f, PrefixBytes); err != nil {
		return err
	}
	prefix := [PrefixBytes]byte(f.Bytes(0, PrefixBytes))
	size := int(int32(binary.BigEndian.Uint32(prefix[:])))
	if !r.allows(size) && size > SmallFrameBytes && r.Relent != nil {
		r.Relent()
	}
	if !r.allows(size) {
		return &SizeError{Prefix: prefix, MaxBytes: r.MaxBytes}
	}
	size += PrefixBytes
	if r.Swell > 0 {
		return r.readSwelling(ctx, f, size)
	}
	if r.Trusted || size <= SmallFrameBytes {
		return r.readBody(ctx, f, size)
	}
	if r.upload == nil {
		r.upload = &uploadWatch{reader: r}
	}
	r.upload.start()
	err := r.readBody(ctx, f, size)
	return cmp.Or(r.upload.stop(), err)
}

func (r *Reader) readSwelling(ctx context.Context, f *Frame, size int) error {
	charge := size
	if size > SmallFrameBytes {
		charge *= r.Swell
	}
	if err := r.reserve(ctx, &f.hold, charge); err != nil {
		return err
	}
	r.nextChunk = max(r.nextChunk, size)
	return r.readTo(f, size)
}

// readBody reads the rest of a frame of so many bytes.
func (r *Reader) readBody(ctx context.Context, f *Frame, size int) error {
	if r.Preview != nil && size > SmallFrameBytes {
		if err := r.readPaid(ctx, f, headBytes, size); err != nil {
			return err
		}
		r.paused.Store(true)
		r.Preview(f)
		r.paused.Store(false)
	}
	if unread := size - f.size - (r.end - r.start); r.Skim != nil && r.socket != nil && unread >= minPipedBytes {
		return r.readSkimming(ctx, f, size)
	}
	return r.readAll(ctx, f, size)
}

// readAll reads the rest of a frame into chunks that grow with what is paid for.
func (r *Reader) readAll(ctx context.Context, f *Frame, size int) error {
	for f.size < size {
		if err := r.pay(ctx, f, size); err != nil {
			return err
		}
		r.nextChunk = max(r.nextChunk, f.hold.Bytes())
		if err := r.readTo(f, f.hold.Bytes()); err != nil {
			return err
		}
	}
	return nil
}

// readPaid extends f, which will have size bytes, to so many, as fast as memory is granted.
func (r *Reader) readPaid(ctx context.Context, f *Frame, bytes, size int) error {
	for f.size < bytes {
		if err := r.pay(ctx, f, size); err != nil {
			return err
		}
		if err := r.readTo(f, min(bytes, f.hold.Bytes())); err != nil {
			return err
		}
	}
	return nil
}

// pay sees to it that at least the next byte of f is paid for.
func (r *Reader) pay(ctx context.Context, f *Frame, size int) error {
	if f.hold.Bytes() > f.size {
		return nil
	}
	return r.reserve(ctx, &f.hold, size)
}

func (r *Reader) allows(size int) bool { return size >= 0 && (r.MaxBytes == 0 || size <= r.MaxBytes) }

// reserve makes h grow towards size. A frame goes on only while there is room
// for all of it, and one that has had to wait gets all of it. Otherwise the
// budget would fill with half-read frames that wait for each other.
func (r *Reader) reserve(ctx context.Context, h *memory.Hold, size int) error {
	rest := size - h.Bytes()
	step := rest
	switch {
	case r.Trusted || size <= SmallFrameBytes:
	case h.Bytes() == 0:
		r.Ledger.Charge(h, headBytes)
		return nil
	default:
		step = min(rest, max(h.Bytes(), SmallFrameBytes-headBytes))
	}
	if size <= r.unwaitedBytes() || r.Ledger.HasRoom(h, rest) {
		r.Ledger.Charge(h, step)
		return nil
	}
	r.paused.Store(true)
	defer r.paused.Store(false)
	r.StepAside()
	return r.Ledger.Reserve(ctx, h, rest)
}

// readTo extends f until it has so many bytes.
func (r *Reader) readTo(f *Frame, bytes int) error {
	for r.cut(f, bytes); f.size < bytes; r.cut(f, bytes) {
		r.granted = bytes - f.size
		if f.size == 0 {
			r.shrinkChunk()
		}
		if err := r.fill(f.size > 0); err != nil {
			return err
		}
	}
	return nil
}

// cut extends f towards so many bytes with those that have been read.
func (r *Reader) cut(f *Frame, bytes int) {
	if n := min(bytes-f.size, r.end-r.start); n > 0 {
		f.Extend(r.chunk.bytes[r.start:r.start+n], r.chunk)
		r.start += n
	}
}

// fill reads at least one byte into the chunk.
func (r *Reader) fill(inFrame bool) error {
	n, err := r.await(inFrame, func() (int, error) { return r.conn.Read(r.room()) })
	r.end += n
	if !inFrame && n > 0 {
		r.nextChunk = max(n+1, r.nextChunk/2)
	}
	return err
}

// await repeats take until it brings bytes or fails.
func (r *Reader) await(inFrame bool, take func() (int, error)) (int, error) {
	for {
		if inFrame && r.Stall > 0 && clock.Until(r.deadline) < r.Stall {
			// The slack lets one deadline serve many reads.
			r.setDeadline(time.Now().Add(r.Stall + r.Stall/8))
		}
		n, err := take()
		switch {
		case n > 0:
			r.received.Add(int64(n))
			return n, nil
		case err == nil:
		case !errors.Is(err, os.ErrDeadlineExceeded):
			return 0, err
		case inFrame && r.Stall > 0:
			return 0, ErrStalled
		default:
			r.setDeadline(time.Time{})
		}
	}
}

// shrinkChunk comes before a read that may wait for long with the chunk in its hands.
func (r *Reader) shrinkChunk() {
	if r.chunk == nil || r.chunk.class > 0 || r.end == minChunkBytes {
		r.dropChunk()
		r.chunk = newChunk(minChunkBytes)
	}
}

// room returns where the next bytes go.
func (r *Reader) room() []byte {
	if r.chunk == nil || r.end == len(r.chunk.bytes) {
		r.dropChunk()
		size := r.nextChunk
		if size > scarceChunkBytes && r.Ledger.Scarce() {
			size = min(size, max(r.granted/2, scarceChunkBytes))
		}
		r.chunk = newChunk(size)
	}
	return r.chunk.bytes[r.end:]
}

func (r *Reader) dropChunk() {
	r.chunk.release()
	r.chunk, r.start, r.end = nil, 0, 0
}

func (r *Reader) setDeadline(t time.Time) {
	r.deadline = clock.At(t)
	_ = r.conn.SetReadDeadline(t) // It fails only on a closed connection, which the read reports.
}
