//go:build linux && (amd64 || arm64)

package buffer

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"testing"

	"culvert/internal/socket/sockettest"
)

const stride = 100 << 10

// newSkimmingHop looks at one byte in every stride.
func newSkimmingHop(t *testing.T) *hop {
	h := newHop(t)
	h.StopRelaying()
	h.Skim = func(f *Frame) {
		for at := 0; at < f.Len(); at += stride {
			f.At(at)
		}
	}
	return h
}

func spanOf(f *Frame, from, to int) *Message {
	m := NewMessage()
	m.AppendSpan(f, from, to)
	return m
}

func TestWhatASkimPassesOverStaysInTheKernelAndCanBeSentTwice(t *testing.T) {
	h, frame := newSkimmingHop(t), marked(examined, 5*stride)
	h.arrive(frame)
	f := h.next()
	h.writer.Queue(spanOf(f, 0, f.Len()))
	h.writer.Queue(spanOf(f, 0, f.Len()))
	if inMemory := f.Len() - piped(f); inMemory > 6*minChunkBytes {
		t.Errorf("%d bytes were copied", inMemory)
	}
	f.Release()
	h.expect(frame, frame)
}

func TestASkimmedFrameReadsLikeAnyOther(t *testing.T) {
	h, random := newSkimmingHop(t), rand.New(rand.NewPCG(3, 4))
	var want [][]byte
	for range 100 {
		frame := marked(examined, 1+random.IntN(6*stride))
		h.send(frame)
		f := h.next()
		for range 3 {
			from := random.IntN(len(frame))
			to := from + random.IntN(len(frame)-from+1)
			h.writer.Queue(spanOf(f, from, to))
			want = append(want, frame[from:to])
			if at := random.IntN(len(frame)); !bytes.Equal(f.Bytes(at, min(at+9, len(frame))), frame[at:min(at+9, len(frame))]) {
				t.Fatalf("the bytes at %d of %d differ", at, len(frame))
			}
		}
		f.Release()
		h.writer.Flush()
	}
	h.expect(want...)
}

func TestASkimmedFrameIsSentWhenNoPipeIsLeft(t *testing.T) {
	h, frame := newSkimmingHop(t), marked(examined, 3*stride)
	h.arrive(frame)
	f, others := h.next(), sockettest.TakePipes()
	h.writer.Queue(spanOf(f, 0, f.Len()))
	f.Release()
	for _, p := range others {
		p.Release()
	}
	h.expect(frame)
}

func TestASkimmedFrameReachesAConnectionThatCannotSplice(t *testing.T) {
	h, frame := newSkimmingHop(t), marked(examined, 3*stride)
	h.arrive(frame)
	near, far := net.Pipe()
	w, f := NewWriter(near, 0), h.next()
	defer w.Close()
	w.Queue(spanOf(f, 0, f.Len()))
	f.Release()
	w.Flush()
	got := make([]byte, len(frame))
	if _, err := io.ReadFull(far, got); err != nil || !bytes.Equal(got, frame) {
		t.Errorf("got other bytes, or %v", err)
	}
}

func TestASkimEndsWithItsConnection(t *testing.T) {
	for _, sent := range []int{PrefixBytes, stride / 2, stride, 3*stride - 1} {
		h := newSkimmingHop(t)
		h.arrive(marked(examined, 3*stride)[:sent])
		h.sender.Close()
		if _, err := h.Next(t.Context()); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("after %d bytes, got %v", sent, err)
		}
	}
}
