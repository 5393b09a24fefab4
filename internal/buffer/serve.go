package buffer

import (
	"context"

	"culvert/internal/socket"
)

// lengthyBytes in memory can be thousands of entries, which take milliseconds to handle.
const lengthyBytes = 256 << 10

// Serve gives each frame to take, which must release it and may call Next for those that
// are Buffered. The first error of either is given to end, on a new goroutine, which then
// owns the Reader. Serve may return at any time before that.
//
// On Linux a TCP connection has no goroutine of its own meanwhile. So take and the
// Reader's hooks must call StepAside before they wait, or work for long.
func (r *Reader) Serve(ctx context.Context, take func(*Frame) error, end func(error)) {
	if r.polled == nil {
		err := r.takeAll(ctx, take)
		go end(err)
		return
	}
	r.polled.Serve(func() error { return r.takeAll(ctx, take) }, end)
}

// StepAside keeps a wait under Serve from holding up other connections. Any goroutine may call it.
func (r *Reader) StepAside() {
	if r.polled != nil {
		r.polled.StepAside()
	}
}

// WaitBelow waits until at most so many bytes are pending in w, or w has ended. It steps
// aside only if it has to wait. Any goroutine may call it.
func (r *Reader) WaitBelow(w *Writer, bytes int) {
	if w.Pending() > bytes {
		r.StepAside()
		_ = w.WaitBelow(bytes) // Whoever reads that connection finds out if it is broken.
	}
}

// takeAll returns socket.ErrIdle in place of waiting for a frame to begin, if the poller can do that.
func (r *Reader) takeAll(ctx context.Context, take func(*Frame) error) error {
	for {
		if r.polled != nil && r.start == r.end {
			if err := r.fillAtOnce(); err != nil {
				r.dropChunk()
				return err
			}
		}
		f, err := r.Next(ctx)
		if err != nil {
			return err
		}
		if f.bytesInMemory() >= lengthyBytes {
			r.StepAside()
		}
		if err := take(f); err != nil {
			return err
		}
	}
}

func (r *Reader) fillAtOnce() error {
	if r.socket != nil && r.socket.Drained() {
		return socket.ErrIdle
	}
	r.polled.SetWaiting(false)
	defer r.polled.SetWaiting(true)
	r.granted = PrefixBytes
	return r.fill(false)
}
