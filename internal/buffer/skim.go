package buffer

import (
	"bytes"
	"context"
	"errors"
	"syscall"

	"culvert/internal/socket"
)

// This file leaves in the kernel the bytes that nobody looks at. A frame is still
// read whole before any of it leaves, so a peer that stalls in it holds up nobody.

// minPipedBytes is where splice begins to cost less than two copies.
const minPipedBytes = 24 << 10

// arrival is the way to the rest of a frame that is being skimmed.
type arrival struct {
	reader *Reader
	ctx    context.Context
	size   int
	err    error
}

// nothing stands in for the bytes of a frame that could not be read. In any
// format it makes counts impossible or null, so a skim soon ends.
var nothing = bytes.Repeat([]byte{0xff}, 64)

// readSkimming reads the rest of f, which will have so many bytes, as r.Skim asks for it.
func (r *Reader) readSkimming(ctx context.Context, f *Frame, size int) error {
	a := &arrival{reader: r, ctx: ctx, size: size}
	f.arrival = a
	r.Skim(f)
	f.arrival = nil
	switch {
	case a.err != nil:
		return a.err
	case f.size == size && r.passes != nil && f.lastPipe() != nil:
		return r.gather(ctx, f)
	}
	return r.readAll(ctx, f, size)
}

// await is Frame.At for an offset that has yet to be read.
func (a *arrival) await(f *Frame, offset int) []byte {
	r := a.reader
	if a.err == nil {
		a.err = r.skipTo(a.ctx, f, min(offset, a.size), a.size)
	}
	if offset >= a.size {
		return nil
	}
	if a.err == nil {
		a.err = r.readPaid(a.ctx, f, offset+1, a.size)
	}
	if a.err != nil {
		return nothing[:min(len(nothing), a.size-offset)]
	}
	r.cut(f, f.hold.Bytes())
	return f.At(offset)
}

// skipTo extends f to so many bytes, through pipes as far as that pays.
func (r *Reader) skipTo(ctx context.Context, f *Frame, to, size int) error {
	err := r.readPaid(ctx, f, min(to, f.size+r.end-r.start), size)
	if err == nil {
		err = r.pipeTo(ctx, f, to, size)
	}
	if err != nil {
		return err
	}
	if f.size == to && f.lastPipe() != nil {
		// What follows is probably the head of another such stretch, so the next read takes little.
		r.dropChunk()
		r.nextChunk = 0
		return nil
	}
	if f.size+r.end-r.start <= to {
		r.nextChunk = min(max(2*r.nextChunk, to-f.size), maxChunkBytes)
	}
	return r.readPaid(ctx, f, to, size)
}

// pipeTo extends f towards so many bytes, for as long as there are pipes that do well.
func (r *Reader) pipeTo(ctx context.Context, f *Frame, to, size int) error {
	for pipe := f.lastPipe(); f.size < to && !r.spliceRefused; pipe = nil {
		if pipe == nil && to-f.size >= minPipedBytes {
			pipe = socket.NewPipe()
		}
		if pipe == nil {
			return nil
		}
		err := r.fillPipe(ctx, f, pipe, to, size)
		held := pipe.Len()
		if held == 0 {
			pipe.Release()
		}
		switch {
		case errors.Is(err, errors.ErrUnsupported), errors.Is(err, syscall.EPERM), errors.Is(err, syscall.EINVAL):
			r.spliceRefused = true // A sandbox forbids it.
		case !errors.Is(err, syscall.ENOSPC):
			return err
		case held < minPipedBytes: // The peer's packets are too short to be worth a place each.
			return nil
		}
	}
	return nil
}

// fillPipe extends f to so many bytes, or fails with ENOSPC once the pipe is full.
func (r *Reader) fillPipe(ctx context.Context, f *Frame, pipe *socket.Pipe, to, size int) error {
	for f.size < to {
		if err := r.pay(ctx, f, size); err != nil {
			return err
		}
		n, err := r.await(true, func() (int, error) { return r.socket.Splice(pipe, min(to, f.hold.Bytes())-f.size) })
		if err != nil {
			return err
		}
		if f.lastPipe() != pipe {
			f.segments = append(f.segments, segment{Piece: socket.Piece{Pipe: pipe}, offset: f.size})
		}
		f.size += n
	}
	return nil
}

// lastPipe returns the pipe in which the frame ends so far, or nil.
func (f *Frame) lastPipe() *socket.Pipe { return f.segments[len(f.segments)-1].Pipe }
