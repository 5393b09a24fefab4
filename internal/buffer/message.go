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

	spans     []span
	spanBytes int
	tail      *socket.Pipe // It holds the end of a forwarded frame.
}

type span struct {
	at       int // The span comes before this offset of B.
	frame    *Frame
	from, to int
}

// maxPooledBytes keeps the rare huge message out of the pool.
const maxPooledBytes = 1 << 20

var messagePool = sync.Pool{New: func() any { return new(Message) }}

// NewMessage returns an empty Message.
func NewMessage() *Message { return messagePool.Get().(*Message) }

// Len returns the bytes that the message puts on the wire.
func (m *Message) Len() int { return len(m.B) + m.spanBytes }

// AppendSpan appends the bytes [from, to) of f without copying it.
func (m *Message) AppendSpan(f *Frame, from, to int) {
	if from == to {
		return
	}
	m.spanBytes += to - from
	if n := len(m.spans); n > 0 {
		if last := &m.spans[n-1]; last.frame == f && last.to == from && last.at == len(m.B) {
			last.to = to
			return
		}
	}
	f.Retain()
	m.spans = append(m.spans, span{at: len(m.B), frame: f, from: from, to: to})
}

// Pieces appends the message's bytes to dst, in order and without copying.
func (m *Message) Pieces(dst [][]byte) [][]byte {
	at := 0
	for _, s := range m.spans {
		dst = appendPiece(dst, m.B[at:s.at])
		at = s.at
		for offset := s.from; offset < s.to; {
			piece := s.frame.At(offset)
			piece = piece[:min(len(piece), s.to-offset)]
			dst = appendPiece(dst, piece)
			offset += len(piece)
		}
	}
	return appendPiece(dst, m.B[at:])
}

// appendPiece joins pieces that are neighbours in memory, as frames from one
// read are.
func appendPiece(dst [][]byte, piece []byte) [][]byte {
	if len(piece) == 0 {
		return dst
	}
	if len(dst) > 0 {
		last := dst[len(dst)-1]
		if joined := len(last) + len(piece); joined <= cap(last) && &last[:joined][len(last)] == &piece[0] {
			dst[len(dst)-1] = last[:joined]
			return dst
		}
	}
	return append(dst, piece)
}

// Release gives up a message that will not be queued.
func (m *Message) Release() {
	for _, s := range m.spans {
		s.frame.Release()
	}
	clear(m.spans)
	m.Memory.Release()
	m.B, m.spans, m.spanBytes, m.tail = m.B[:0], m.spans[:0], 0, nil
	if cap(m.B) > maxPooledBytes {
		m.B = nil
	}
	messagePool.Put(m)
}
