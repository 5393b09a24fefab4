package buffer

import (
	"context"
	"encoding/binary"
)

const (
	maxRunBytes = 1 << 20
	// peekBytes is enough for a few small frames and the head of a large one.
	peekBytes = 1 << 10
)

// RelayTo tells that some frames are never read beyond their head, and are
// either dropped or given to w.Forward. passes recognises one by its first
// bytes, which must include that head.
//
// Between two plain sockets on Linux, the rest of such a frame then stays in the
// kernel if it is large. So do any like it that have arrived behind it: Next
// returns the run as one Frame, of which only the first head can be read. It
// holds whole frames only, so others can always be sent in between.
func (r *Reader) RelayTo(w *Writer, passes func(start []byte) bool) {
	if !w.Splices() {
		return
	}
	r.passes = passes
	r.Skim = func(f *Frame) {
		f.At(PrefixBytes) // This brings in what came with the size.
		if passes(f.At(0)) {
			f.At(f.Len()) // This passes over all the rest.
		}
	}
}

// StopRelaying undoes RelayTo, so that Next returns each frame by itself.
func (r *Reader) StopRelaying() { r.passes, r.Skim = nil, nil }

// Forward queues all of a frame. It takes the frame's pipes, so only the head may be read afterwards.
func (w *Writer) Forward(f *Frame) {
	m := NewMessage()
	for i := range f.segments {
		m.appendPiece(f, f.segments[i].Piece)
		f.segments[i].Pipe = nil
	}
	w.Queue(m)
}

// gather extends a frame that ends in a pipe to a run, without waiting for the
// peer or the budget.
func (r *Reader) gather(ctx context.Context, f *Frame) error {
	scratch := newChunk(peekBytes)
	defer scratch.release()
	for arrived := r.socket.Unread(); arrived > 0 && f.lastPipe() != nil; {
		n := r.passing(r.socket.Peek(scratch.bytes[:peekBytes]), min(arrived, maxRunBytes-f.size))
		if n == 0 || f.hold.Overdraws() || !r.Ledger.HasRoom(&f.hold, n) {
			break
		}
		r.Ledger.Charge(&f.hold, n)
		if err := r.skipTo(ctx, f, f.hold.Bytes(), f.hold.Bytes()); err != nil || n < minPipedBytes {
			return err
		}
		arrived -= n
	}
	return nil
}

// passing returns the length, up to limit, of the passing frames that start in ahead.
func (r *Reader) passing(ahead []byte, limit int) (n int) {
	for n+PrefixBytes <= len(ahead) {
		size := int(int32(binary.BigEndian.Uint32(ahead[n:])))
		end := n + PrefixBytes + size
		if !r.allows(size) || end > limit || !r.passes(ahead[n:min(end, len(ahead))]) {
			break
		}
		n = end
	}
	return n
}
