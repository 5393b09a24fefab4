package buffer

import (
	"encoding/binary"
	"errors"
	"syscall"

	"culvert/internal/socket"
)

const (
	// minPipedBytes is where splice begins to cost less than two copies.
	minPipedBytes = 24 << 10
	// pipeRoomStep is how much more is expected of a pipe with each large frame.
	pipeRoomStep = 1 << 10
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
	if r.socket != nil && w.socket != nil {
		r.passes, r.pipeRoom = passes, socket.PipeBytes
	}
}

// StopRelaying undoes RelayTo, so that Next returns each frame by itself.
func (r *Reader) StopRelaying() { r.passes = nil }

// Forward queues all of a frame, which no other Writer may get.
func (w *Writer) Forward(f *Frame) {
	m := NewMessage()
	m.AppendSpan(f, 0, f.size)
	m.tail, m.spanBytes = f.pipe, f.Len()
	w.Queue(m)
}

// pipeRest moves more of f, which will have so many bytes, into a pipe. It
// reports false if they are to be read into memory.
func (r *Reader) pipeRest(f *Frame, size int) (bool, error) {
	if rest := size - f.size; f.pipe == nil {
		if r.passes == nil || rest < minPipedBytes || rest > r.pipeRoom || !r.passes(f.At(0)) {
			return false, nil
		}
		f.pipe = socket.NewPipe()
		if f.pipe == nil {
			return false, nil
		}
	}
	n, err := r.await(true, func() (int, error) { return r.socket.splice(f.pipe, f.hold.Bytes()-f.Len()) })
	f.piped += n
	switch {
	case errors.Is(err, errors.ErrUnsupported), errors.Is(err, syscall.EPERM), errors.Is(err, syscall.EINVAL):
		r.passes = nil // A sandbox forbids splice.
	case !errors.Is(err, syscall.ENOSPC):
		return true, err
	}
	return false, r.spill(f)
}

// spill moves what f has in its pipe into memory. What a pipe takes depends
// on the size of the peer's packets, so less is expected of the next ones.
func (r *Reader) spill(f *Frame) error {
	r.pipeRoom, r.nextChunk = f.piped/4*3, max(r.nextChunk, f.piped)
	for f.piped > 0 {
		room := r.room()
		n, err := f.pipe.Read(room)
		if err != nil {
			return err
		}
		f.Extend(room[:n], r.chunk)
		f.piped, r.start, r.end = f.piped-n, r.start+n, r.end+n
	}
	f.pipe.Release()
	f.pipe = nil
	return nil
}

// gather follows a large frame. It extends a piped one to a run, without
// waiting for the peer or the budget.
func (r *Reader) gather(f *Frame) error {
	// What comes next is probably large too, so the next read takes little more than its head.
	r.dropChunk()
	r.nextChunk, r.pipeRoom = 0, min(r.pipeRoom+pipeRoomStep, socket.PipeBytes)
	if f.pipe == nil {
		return nil
	}
	scratch := newChunk(peekBytes)
	defer scratch.release()
	for arrived := r.socket.unread(); arrived > 0 && f.pipe != nil; {
		n := r.passing(r.socket.peek(scratch.bytes[:peekBytes]), min(arrived, r.pipeRoom-f.piped))
		if n == 0 || f.hold.Overdraws() || !r.Ledger.HasRoom(&f.hold, n) {
			break
		}
		r.Ledger.Charge(&f.hold, n)
		if err := r.readTo(f, f.hold.Bytes(), f.hold.Bytes()); err != nil || n < minPipedBytes {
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
