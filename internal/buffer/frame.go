// Package buffer moves size-prefixed frames between sockets without copying them.
//
// A Reader fills pooled chunks and cuts them into Frames. A Message joins bytes
// of our own with stretches of Frames, and a Writer sends Messages in vectored
// writes. Frames count against a memory.Ledger until they are released:
//
//	frame, err := reader.Next(ctx)
//	...
//	out := buffer.NewMessage()
//	out.AppendSpan(frame, 0, frame.Len())
//	frame.Release()
//	writer.Queue(out)
//	writer.Flush()
//
// The package knows only that a frame starts with a big-endian 32-bit size.
package buffer

import (
	"sort"
	"sync"
	"sync/atomic"

	"culvert/internal/memory"
	"culvert/internal/socket"
)

// PrefixBytes is the length of the size that starts every frame.
const PrefixBytes = 4

// Frame is one frame as it was read, size prefix included, or under
// Reader.RelayTo a run of them. It is immutable and counted: its bytes stay valid
// until the last holder calls Release.
type Frame struct {
	segments []segment
	size     int // This counts the segments only.
	holders  atomic.Int32

	// Only under Reader.RelayTo can the bytes behind the segments be in a pipe.
	pipe  *socket.Pipe
	piped int

	hold memory.Hold
}

// segment is the part of a frame that lies in one chunk.
type segment struct {
	offset int // It counts from the start of the frame.
	bytes  []byte
	chunk  *chunk // It is nil when the bytes are not pooled.
}

var framePool = sync.Pool{New: func() any { return new(Frame) }}

// NewFrame returns an empty frame, whose maker extends it before anyone else sees it.
func NewFrame() *Frame {
	f := framePool.Get().(*Frame)
	f.holders.Store(1)
	return f
}

// Extend appends b, which lies in c directly behind any earlier bytes from c.
// A nil chunk stands for memory that is not pooled.
func (f *Frame) Extend(b []byte, c *chunk) {
	if len(b) == 0 {
		return
	}
	if n := len(f.segments); c != nil && n > 0 && f.segments[n-1].chunk == c {
		last := &f.segments[n-1]
		last.bytes = last.bytes[:len(last.bytes)+len(b)]
	} else {
		c.retain()
		f.segments = append(f.segments, segment{offset: f.size, bytes: b, chunk: c})
	}
	f.size += len(b)
}

// Len returns the frame's length, size prefix included.
func (f *Frame) Len() int { return f.size + f.piped }

// At returns the bytes from offset on that lie together in memory. The result
// is empty only at the end of the frame.
func (f *Frame) At(offset int) []byte {
	if offset >= f.size {
		return nil
	}
	s := &f.segments[0]
	if offset >= len(s.bytes) {
		s = &f.segments[sort.Search(len(f.segments), func(i int) bool { return f.segments[i].offset > offset })-1]
	}
	return s.bytes[offset-s.offset:]
}

// Bytes returns the stretch [from, to). It points into the frame when the
// stretch lies together in memory, and is a copy otherwise.
func (f *Frame) Bytes(from, to int) []byte {
	if b := f.At(from); len(b) >= to-from {
		return b[: to-from : to-from]
	}
	return f.Copy(from, to)
}

// Copy returns the stretch [from, to) in new memory that outlives the frame.
func (f *Frame) Copy(from, to int) []byte {
	if to > f.size {
		panic("buffer: stretch ends beyond the frame")
	}
	out := make([]byte, to-from)
	for n := 0; n < len(out); {
		n += copy(out[n:], f.At(from+n))
	}
	return out
}

// Memory returns what pays for the frame. Whoever keeps a copy of its bytes may
// take that over, while nobody else holds the frame.
func (f *Frame) Memory() *memory.Hold { return &f.hold }

// Retain adds a holder.
func (f *Frame) Retain() { f.holders.Add(1) }

// Release drops a holder. The last one returns the memory and its budget.
func (f *Frame) Release() {
	holders := f.holders.Add(-1)
	switch {
	case holders > 0:
		return
	case holders < 0:
		panic("buffer: frame released twice")
	}
	for _, s := range f.segments {
		s.chunk.release()
	}
	if f.pipe != nil {
		f.pipe.Release()
	}
	f.pipe, f.piped = nil, 0
	f.hold.Release()
	clear(f.segments)
	f.segments, f.size = f.segments[:0], 0
	framePool.Put(f)
}
