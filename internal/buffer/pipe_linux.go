//go:build linux && (amd64 || arm64)

package buffer

import (
	"os"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// maxPipes of pipeBytes each are half of what Linux lets an ordinary user have.
// While all of them are taken, payloads go through memory.
const maxPipes = 32

var (
	sparePipes = make(chan *pipe, maxPipes)
	openPipes  atomic.Int32
)

// pipe holds the end of one Frame inside the kernel, as references to the pages
// in which it arrived.
type pipe struct {
	out, in int
	bytes   int // that it holds now
}

// newPipe returns an empty pipe, or nil if none is to be had.
func newPipe() *pipe {
	select {
	case p := <-sparePipes:
		return p
	default:
	}
	var ends [2]int
	if openPipes.Add(1) > maxPipes || unix.Pipe2(ends[:], unix.O_NONBLOCK|unix.O_CLOEXEC) != nil {
		openPipes.Add(-1)
		return nil
	}
	_, _ = unix.FcntlInt(uintptr(ends[0]), unix.F_SETPIPE_SZ, pipeBytes) // a smaller one is only full sooner
	return &pipe{out: ends[0], in: ends[1]}
}

func (p *pipe) release() {
	if p.bytes == 0 {
		sparePipes <- p
	} else {
		p.close()
	}
}

func (p *pipe) close() {
	_, _ = unix.Close(p.out), unix.Close(p.in)
	openPipes.Add(-1)
}

// fill moves up to limit bytes from a socket into the pipe. EAGAIN means that
// the socket is empty, and ENOSPC that the pipe is full.
func (p *pipe) fill(socket uintptr, limit int) (uintptr, syscall.Errno) {
	n, errno := move(socket, uintptr(p.in), limit)
	if errno == 0 {
		p.bytes += int(n)
	} else if errno == syscall.EAGAIN && p.bytes > 0 && p.full() {
		errno = syscall.ENOSPC
	}
	return n, errno
}

// full is not a matter of bytes: each packet takes a place, however short it is.
func (p *pipe) full() bool {
	writable, err := unix.Poll([]unix.PollFd{{Fd: int32(p.in), Events: unix.POLLOUT}}, 0)
	return err != nil || writable == 0
}

// pour moves bytes from the pipe into a socket.
func (p *pipe) pour(socket uintptr) (uintptr, syscall.Errno) {
	n, errno := move(uintptr(p.out), socket, p.bytes)
	if errno == 0 {
		p.bytes -= int(n)
	}
	return n, errno
}

// read takes bytes out of a pipe that is not empty.
func (p *pipe) read(into []byte) (int, error) {
	n, err := unix.Read(p.out, into)
	if err != nil {
		return 0, os.NewSyscallError("read", err)
	}
	p.bytes -= n
	return n, nil
}

func move(from, to uintptr, limit int) (uintptr, syscall.Errno) {
	n, _, errno := syscall.RawSyscall6(syscall.SYS_SPLICE, from, 0, to, 0, uintptr(limit), unix.SPLICE_F_NONBLOCK)
	return n, errno
}
