//go:build linux && (amd64 || arm64)

package socket

import (
	"os"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// MaxPipes of PipeBytes each are half of what Linux lets an ordinary user have.
// While all of them are taken, payloads go through memory.
const MaxPipes = 32

var (
	sparePipes = make(chan *Pipe, MaxPipes)
	openPipes  atomic.Int32
)

// Pipe holds bytes inside the kernel, as references to the pages in which they
// arrived.
type Pipe struct {
	// Out and In are the descriptors of its two ends.
	Out, In int

	bytes int
}

// NewPipe returns an empty pipe, or nil if none is to be had.
func NewPipe() *Pipe {
	select {
	case p := <-sparePipes:
		return p
	default:
	}
	open := openPipes.Add(1)
	if open > MaxPipes {
		openPipes.Add(-1)
		return nil
	}
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_NONBLOCK|unix.O_CLOEXEC); err != nil {
		openPipes.Add(-1)
		return nil
	}
	_, _ = unix.FcntlInt(uintptr(ends[0]), unix.F_SETPIPE_SZ, PipeBytes) // A smaller pipe is only full sooner.
	return &Pipe{Out: ends[0], In: ends[1]}
}

// Len returns the bytes that the pipe holds.
func (p *Pipe) Len() int { return p.bytes }

// Release gives the pipe up. An empty one is kept for the next NewPipe.
func (p *Pipe) Release() {
	if p.bytes == 0 {
		sparePipes <- p
	} else {
		p.Close()
	}
}

// Close gives the pipe up for good.
func (p *Pipe) Close() {
	_, _ = unix.Close(p.Out), unix.Close(p.In)
	openPipes.Add(-1)
}

// Fill moves up to limit bytes from a socket into the pipe. EAGAIN means that
// the socket is empty, and ENOSPC that the pipe is full.
func (p *Pipe) Fill(socket uintptr, limit int) (int, syscall.Errno) {
	n, errno := splice(socket, uintptr(p.In), limit)
	if errno == 0 {
		p.bytes += n
	} else if errno == syscall.EAGAIN && p.bytes > 0 && p.full() {
		errno = syscall.ENOSPC
	}
	return n, errno
}

// full asks the kernel, because each packet takes a place however short it is.
func (p *Pipe) full() bool {
	writable, err := unix.Poll([]unix.PollFd{{Fd: int32(p.In), Events: unix.POLLOUT}}, 0)
	return err != nil || writable == 0
}

// pour moves bytes from the pipe into a socket.
func (p *Pipe) pour(socket uintptr) (int, syscall.Errno) {
	n, errno := splice(uintptr(p.Out), socket, p.bytes)
	if errno == 0 {
		p.bytes -= n
	}
	return n, errno
}

// Read takes bytes out of a pipe that is not empty.
func (p *Pipe) Read(into []byte) (int, error) {
	n, err := unix.Read(p.Out, into)
	if err != nil {
		return 0, os.NewSyscallError("read", err)
	}
	p.bytes -= n
	return n, nil
}

func splice(from, to uintptr, limit int) (int, syscall.Errno) {
	n, _, errno := syscall.RawSyscall6(syscall.SYS_SPLICE, from, 0, to, 0, uintptr(limit), unix.SPLICE_F_NONBLOCK)
	return int(n), errno
}
