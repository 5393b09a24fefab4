package buffer

import (
	"sync"

	"culvert/internal/memory"
	"culvert/internal/socket"
)

// Message is outgoing data: bytes of our own with spans of frames in
// between. It holds those frames until it is written or released.
type Message struct {
	// B is our own bytes. Append to it freely; a span lands at its current end.
	B []byte
	// Memory pays for B, and is released with the message.
	Memory memory.Hold

	frames    []*Frame
	spans     []span
	spanBytes int
}

// span is bytes of a frame. If they are in a pipe, that is the message's own.
type span struct {
	socket.Piece
	at int // The span comes before this offset of B.
}

const (
	// maxPooledBytes keeps the rare huge message out of the pool.
	maxPooledBytes = 1 << 20
	// A message of up to copiedBytes costs less to copy together than to hand to the kernel in pieces.
	copiedBytes = 512
)

var messagePool = sync.Pool{New: func() any { return new(Message) }}

// NewMessage returns an empty Message.
func NewMessage() *Message { return messagePool.Get().(*Message) }

// Len returns the bytes that the message puts on the wire.
func (m *Message) Len() int { return len(m.B) + m.spanBytes }

// AppendSpan appends the bytes [from, to) of f. It copies them only into a short message.
func (m *Message) AppendSpan(f *Frame, from, to int) {
	if from < to && len(m.B)+to-from <= copiedBytes {
		m.B = append(m.B, f.Bytes(from, to)...)
		return
	}
	for from < to {
		var piece socket.Piece
		if s := &f.segments[f.segmentAt(from)]; s.Pipe != nil && s.offset == from && from+s.Len() <= to {
			piece.Pipe = s.Pipe.Clone() // The frame keeps its own, since it may have to be sent again.
		}
		if piece.Pipe == nil {
			piece.Bytes = f.At(from)
			piece.Bytes = piece.Bytes[:min(len(piece.Bytes), to-from)]
		}
		m.appendPiece(f, piece)
		from += piece.Len()
	}
}

func (m *Message) appendPiece(of *Frame, piece socket.Piece) {
	if n := len(m.frames); n == 0 || m.frames[n-1] != of {
		of.Retain()
		m.frames = append(m.frames, of)
	}
	m.spanBytes += piece.Len()
	if n := len(m.spans); n > 0 && m.spans[n-1].at == len(m.B) && follows(m.spans[n-1].Piece, piece) {
		last := &m.spans[n-1]
		last.Bytes = last.Bytes[:len(last.Bytes)+len(piece.Bytes)]
	} else {
		m.spans = append(m.spans, span{piece, len(m.B)})
	}
}

// follows reports whether next lies directly behind last in memory, as frames from one read do.
func follows(last, next socket.Piece) bool {
	joined := len(last.Bytes) + len(next.Bytes)
	return next.Pipe == nil && joined <= cap(last.Bytes) && &last.Bytes[:joined][len(last.Bytes)] == &next.Bytes[0]
}

// Pieces appends the message's bytes to dst, in order and without copying.
func (m *Message) Pieces(dst []socket.Piece) []socket.Piece {
	at := 0
	for _, s := range m.spans {
		dst, at = joinPiece(joinPiece(dst, socket.Piece{Bytes: m.B[at:s.at]}), s.Piece), s.at
	}
	return joinPiece(dst, socket.Piece{Bytes: m.B[at:]})
}

func joinPiece(dst []socket.Piece, piece socket.Piece) []socket.Piece {
	if piece.Len() == 0 {
		return dst
	}
	if n := len(dst); n > 0 && follows(dst[n-1], piece) {
		dst[n-1].Bytes = dst[n-1].Bytes[:len(dst[n-1].Bytes)+len(piece.Bytes)]
		return dst
	}
	return append(dst, piece)
}

// unpipe moves the message's bytes from their pipes into memory.
func (m *Message) unpipe() {
	for i := range m.spans {
		if s := &m.spans[i]; s.Pipe != nil {
			s.Bytes = make([]byte, s.Pipe.Len())
			for n := 0; n < len(s.Bytes); {
				n += s.Pipe.Take(s.Bytes[n:])
			}
			s.Pipe.Release()
			s.Pipe = nil
		}
	}
}

// Release gives up a message that will not be queued.
func (m *Message) Release() {
	for _, s := range m.spans {
		if s.Pipe != nil {
			s.Pipe.Release()
		}
	}
	for _, f := range m.frames {
		f.Release()
	}
	clear(m.spans)
	clear(m.frames)
	m.Memory.Release()
	m.B, m.frames, m.spans, m.spanBytes = m.B[:0], m.frames[:0], m.spans[:0], 0
	if cap(m.B) > maxPooledBytes {
		m.B = nil
	}
	messagePool.Put(m)
}
