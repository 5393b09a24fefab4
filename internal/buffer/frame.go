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
	"slices"
	"sort"
	"sync"
	"sync/atomic"

	"culvert/internal/memory"
	"culvert/internal/socket"
)

// PrefixBytes is the length of the size that starts every frame.
const PrefixBytes = 4

// Frame is one frame as it was read, size prefix included, or under
// Reader.RelayTo a run of them. Its bytes never change, and stay valid until the
// last holder calls Release. Any goroutine may do that. Only one at a time may
// look at the bytes, since that can move them from a pipe into memory.
type Frame struct {
	segments []segment
	size     int
	holders  atomic.Int32
	arrival  *arrival // It is set while Reader.Skim looks at the frame.

	hold memory.Hold
}

// segment is the part of a frame that lies in one chunk, or in one pipe.
type segment struct {
	socket.Piece
	offset int    // It counts from the start of the frame.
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
		last.Bytes = last.Bytes[:len(last.Bytes)+len(b)]
	} else {
		c.retain()
		f.segments = append(f.segments, segment{Piece: socket.Piece{Bytes: b}, offset: f.size, chunk: c})
	}
	f.size += len(b)
}

// Len returns the frame's length, size prefix included.
func (f *Frame) Len() int {
	if f.arrival != nil {
		return f.arrival.size
	}
	return f.size
}

func (f *Frame) bytesInMemory() (n int) {
	for i := range f.segments {
		n += len(f.segments[i].Bytes)
	}
	return n
}

// At returns the bytes from offset on that lie together in memory. The result
// is empty only at the end of the frame. Bytes that are in a pipe move into memory
// for that. Under Reader.Skim it waits for them, and after an error makes some up.
func (f *Frame) At(offset int) []byte {
	if offset >= f.size && f.arrival != nil {
		return f.arrival.await(f, offset)
	}
	if offset >= f.size {
		return nil
	}
	i := f.segmentAt(offset)
	if f.segments[i].Pipe != nil {
		f.unpipe(i)
		i = f.segmentAt(offset)
	}
	return f.segments[i].Bytes[offset-f.segments[i].offset:]
}

func (f *Frame) segmentAt(offset int) int {
	if offset < len(f.segments[0].Bytes) {
		return 0
	}
	return sort.Search(len(f.segments), func(i int) bool { return f.segments[i].offset > offset }) - 1
}

// unpipe moves a segment's bytes from their pipe into memory.
func (f *Frame) unpipe(i int) {
	var moved []segment
	pipe := f.segments[i].Pipe
	for offset := f.segments[i].offset; pipe.Len() > 0; {
		c := newChunk(pipe.Len())
		n := pipe.Take(c.bytes)
		moved = append(moved, segment{Piece: socket.Piece{Bytes: c.bytes[:n]}, offset: offset, chunk: c})
		offset += n
	}
	pipe.Release()
	f.segments = slices.Replace(f.segments, i, i+1, moved...)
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
	if to > f.Len() {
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
		if s.Pipe != nil {
			s.Pipe.Release()
		}
	}
	f.hold.Release()
	clear(f.segments)
	f.segments, f.size = f.segments[:0], 0
	framePool.Put(f)
}
