package buffer

import (
	"errors"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"culvert/internal/socket"
)

// Writer sends messages in the order they were queued. Queue and Flush never
// block: Flush writes from the caller's goroutine what the socket takes at
// once, and leaves the rest to a goroutine that lives only until the queue is
// empty. The queue's owner bounds it, with Pending or WaitBelow. Any goroutine
// may call any method. The Writer owns the connection's write deadline.
//
// A failed write discards the queue. It closes the connection only on a stall,
// since otherwise the reader finds out by itself, after the bytes that are
// still there to read.
type Writer struct {
	conn   net.Conn
	socket *socket.Conn // It is nil unless conn is a plain socket.
	under  *batching    // It is nil unless conn is TLS on Batching.
	stall  time.Duration

	written atomic.Int64

	mu       sync.Mutex // It guards what follows, and is never held during a write.
	progress *sync.Cond // It is nil until somebody waits.
	queue    []*Message
	queued   int64 // This counts all bytes ever queued.
	err      error
	load     *load // It is nil unless some goroutine is writing, which then owns it.
}

// load is the messages that are being written.
type load struct {
	messages []*Message
	pieces   []socket.Piece
	next     int // The pieces from this index on are unwritten.
}

var loadPool = sync.Pool{New: func() any { return new(load) }}

func (l *load) unwritten() []socket.Piece { return l.pieces[l.next:] }

// NewWriter returns a Writer for conn that gives up when the peer takes nothing
// for the length of stall. Zero means never.
func NewWriter(conn net.Conn, stall time.Duration) *Writer {
	return &Writer{conn: conn, socket: socket.Plain(conn), under: batchingUnder(conn), stall: stall}
}

// Splices reports whether bytes that are in a pipe can leave without a copy.
func (w *Writer) Splices() bool { return w.socket != nil }

// Queue takes over m. It returns the value that Written will have once the
// last byte of m has left.
func (w *Writer) Queue(m *Message) int64 {
	if !w.Splices() {
		m.unpipe()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.queued += int64(m.Len())
	if w.err != nil {
		m.Release()
	} else {
		w.queue = append(w.queue, m)
	}
	return w.queued
}

// Written returns the bytes that the connection has accepted.
func (w *Writer) Written() int64 { return w.written.Load() }

// Err returns the reason why the Writer has ended, or nil.
func (w *Writer) Err() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.err
}

// Pending returns the bytes that are queued and still to be written.
func (w *Writer) Pending() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err != nil {
		return 0
	}
	return int(w.queued - w.written.Load())
}

// WaitBelow flushes, then waits until at most so many bytes are pending or the
// Writer has ended.
func (w *Writer) WaitBelow(bytes int) error {
	w.Flush()
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.err == nil && w.queued-w.written.Load() > int64(bytes) {
		w.awaitProgress()
	}
	return w.err
}

func (w *Writer) awaitProgress() {
	if w.progress == nil {
		w.progress = sync.NewCond(&w.mu)
	}
	w.progress.Wait()
}

func (w *Writer) noteProgress() {
	if w.progress != nil {
		w.progress.Broadcast()
	}
}

// Flush starts writing what is queued.
func (w *Writer) Flush() {
	w.mu.Lock()
	mine := false
	if w.load == nil {
		w.takeLoad()
		mine = w.load != nil
	}
	w.mu.Unlock()
	if !mine {
		return
	}

	for more := true; more; {
		written, batched, err := w.writeAtOnce()
		if written == 0 && err == nil {
			go w.drain(batched)
			return
		}
		more = w.advance(written, err)
	}
}

// writeAtOnce writes as much of the pieces as needs no wait. Under TLS they may
// stay behind in an open batch.
func (w *Writer) writeAtOnce() (written, batched int, err error) {
	if w.socket != nil {
		written, err = w.socket.Send(w.load.unwritten(), false)
		return written, 0, err
	}
	begun := w.Pending() <= recordBytes && w.under.tryBegin()
	if !begun {
		return 0, 0, nil
	}
	n, err := w.writeRecords(w.load.unwritten(), recordBytes)
	if err != nil {
		w.under.abandon()
		return n, 0, err
	}
	ended := w.under.tryEnd()
	if ended {
		return n, 0, nil
	}
	return 0, n, nil
}

// Close closes the connection, discards the queue and waits for a write in
// progress. From then on Written is final.
func (w *Writer) Close() {
	Hangup(w.conn)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.end(net.ErrClosed)
	for w.load != nil {
		w.awaitProgress()
	}
}

// Hangup closes conn without the farewell of TLS, which can block.
func Hangup(conn net.Conn) {
	_ = socket.Bare(conn).Close() // Nothing is left to do with a connection that fails to close.
}

// drain writes with blocking calls until the queue is empty. It begins with so
// many bytes in an open batch.
func (w *Writer) drain(batched int) {
	for more := true; more; batched = 0 {
		w.setDeadline(w.stall)
		n, err := w.writeBlocking(batched)
		w.setDeadline(0)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			err = ErrStalled
			Hangup(w.conn)
		}
		more = w.advance(n, err)
	}
}

func (w *Writer) setDeadline(after time.Duration) {
	if w.stall == 0 {
		return
	}
	var t time.Time
	if after > 0 {
		t = time.Now().Add(after)
	}
	_ = w.conn.SetWriteDeadline(t) // It fails only on a closed connection, which the write reports.
}

const (
	recordBytes = 16 << 10 // This is the largest record of TLS.
	// batchBytes of records fit a chunk with their headers.
	batchBytes = maxChunkBytes - recordBytes
)

// writeBlocking writes some of the pieces. Its count may include bytes that a
// failed batch did not deliver, which errs towards "may have been sent".
func (w *Writer) writeBlocking(batched int) (n int, err error) {
	pieces := w.load.unwritten()
	if batched > 0 {
		return batched, w.under.end()
	}
	if w.socket != nil {
		return w.socket.Send(pieces, true)
	}
	if w.under == nil {
		return w.writeRecords(pieces, SmallFrameBytes)
	}
	limit := batchBytes
	if w.Pending() <= recordBytes {
		limit = recordBytes
	}
	w.under.begin(limit)
	n, err = w.writeRecords(pieces, limit)
	return n, errors.Join(err, w.under.end())
}

// writeRecords writes up to limit bytes. Short pieces are gathered, or each
// would cost a record of its own.
func (w *Writer) writeRecords(pieces []socket.Piece, limit int) (total int, err error) {
	c := newChunk(recordBytes)
	defer c.release()
	var rest []byte // This is what remains of the piece at hand.
	for total < limit && len(rest)+len(pieces) > 0 && err == nil {
		out := c.bytes[:0]
		if whole := min(len(rest), limit-total) / recordBytes * recordBytes; whole > 0 {
			out, rest = rest[:whole], rest[whole:]
		}
		for len(out) < recordBytes && len(rest)+len(pieces) > 0 {
			if len(rest) == 0 {
				rest, pieces = pieces[0].Bytes, pieces[1:]
			}
			n := min(len(rest), recordBytes-len(out))
			out, rest = append(out, rest[:n]...), rest[n:]
		}
		var n int
		n, err = w.conn.Write(out)
		total += n
	}
	return total, err
}

// advance records the result of a write and reports whether more is to be
// written. If not, the caller has stopped being the one that writes.
func (w *Writer) advance(n int, err error) (more bool) {
	w.written.Add(int64(n))
	for l := w.load; n > 0; l.next++ {
		piece := &l.pieces[l.next]
		taken := min(n, len(piece.Bytes))
		if piece.Pipe != nil { // It is written by itself, and has counted what left it.
			n = 0
		}
		piece.Bytes, n = piece.Bytes[taken:], n-taken
		if piece.Len() > 0 {
			break
		}
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	w.noteProgress()
	if err != nil {
		w.end(err)
	}
	if w.err == nil && len(w.load.unwritten()) > 0 {
		return true
	}
	w.releaseLoad()
	w.takeLoad()
	return w.load != nil
}

// takeLoad makes a load of the queue, as far as the first message with a pipe, so
// that this is soon free again. It makes none if there is nothing to write.
func (w *Writer) takeLoad() {
	if len(w.queue) == 0 {
		return
	}
	l := loadPool.Get().(*load)
	for _, m := range w.queue {
		l.messages, l.pieces = append(l.messages, m), m.Pieces(l.pieces)
		if slices.ContainsFunc(m.spans, func(s span) bool { return s.Pipe != nil }) {
			break
		}
	}
	w.queue, w.load = slices.Delete(w.queue, 0, len(l.messages)), l
	if len(l.pieces) == 0 {
		w.releaseLoad()
	}
}

func (w *Writer) releaseLoad() {
	l := w.load
	clear(l.pieces)
	l.messages, l.pieces, l.next, w.load = releaseAll(l.messages), l.pieces[:0], 0, nil
	loadPool.Put(l)
}

func (w *Writer) end(err error) {
	if w.err == nil {
		w.err = err
	}
	w.queue = releaseAll(w.queue)
	w.noteProgress()
}

func releaseAll(messages []*Message) []*Message {
	for _, m := range messages {
		m.Release()
	}
	clear(messages)
	return messages[:0]
}
