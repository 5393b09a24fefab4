// Package buffertest makes frames for tests that have no connection to read them from.
package buffertest

import "culvert/internal/buffer"

// FrameOf makes a frame whose bytes lie apart in the given pieces, which the
// caller must not change.
func FrameOf(pieces ...[]byte) *buffer.Frame {
	f := buffer.NewFrame()
	for _, piece := range pieces {
		f.Extend(piece, nil)
	}
	return f
}
