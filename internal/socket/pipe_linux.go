//go:build linux && (amd64 || arm64)

package socket

import (
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// pipeBytes gives a pipe 64 places, each for one piece of a packet.
	pipeBytes = 256 << 10
	// mostPipes of that size are half of what Linux lets an ordinary user have.
	mostPipes = 128
	// descriptorsPerPipe leaves all but a sixteenth of the descriptors to sockets.
	descriptorsPerPipe = 32
)

var (
	sparePipes = make(chan *Pipe, mostPipes)
	openPipes  atomic.Int32

	// MaxPipes returns how many pipes the process may have. While all of them are
	// taken, payloads go through memory.
	MaxPipes = sync.OnceValue(func() int {
		var limit unix.Rlimit
		_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // It fails only for a wrong argument.
		return int(min(mostPipes, limit.Cur/descriptorsPerPipe))
	})

	// sink takes the bytes that nobody wants. Without it, their pipes are closed.
	sink = sync.OnceValue(func() int {
		fd, _ := unix.Open(os.DevNull, unix.O_WRONLY|unix.O_CLOEXEC, 0)
		return fd
	})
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
	if int(open) > MaxPipes() {
		openPipes.Add(-1)
		return nil
	}
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_NONBLOCK|unix.O_CLOEXEC); err != nil {
		openPipes.Add(-1)
		return nil
	}
	_, _ = unix.FcntlInt(uintptr(ends[0]), unix.F_SETPIPE_SZ, pipeBytes) // A smaller pipe is only full sooner.
	return &Pipe{Out: ends[0], In: ends[1]}
}

// Len returns the bytes that the pipe holds.
func (p *Pipe) Len() int { return p.bytes }

// Release drops what the pipe holds, and keeps it for the next NewPipe.
func (p *Pipe) Release() {
	if p.bytes > 0 {
		_, _ = p.pour(uintptr(sink()), false) // What is left shows a failure.
	}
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

// Clone returns another pipe with the same bytes, which are not copied, or nil
// if none is to be had.
func (p *Pipe) Clone() *Pipe {
	clone := NewPipe()
	if clone == nil {
		return nil
	}
	n, _, errno := syscall.RawSyscall6(syscall.SYS_TEE, uintptr(p.Out), uintptr(clone.In), uintptr(p.bytes), unix.SPLICE_F_NONBLOCK, 0, 0)
	if errno == 0 {
		clone.bytes = int(n)
	}
	if clone.bytes < p.bytes {
		clone.Release()
		return nil
	}
	return clone
}

// fill moves up to limit bytes from a socket into the pipe. EAGAIN means that
// the socket is empty, and ENOSPC that the pipe is full.
func (p *Pipe) fill(socket uintptr, limit int) (int, syscall.Errno) {
	n, errno := splice(socket, uintptr(p.In), limit, 0)
	if errno == 0 {
		p.bytes += n
	} else if errno == syscall.EAGAIN && p.bytes > 0 && p.full() {
		errno = syscall.ENOSPC
	}
	return n, errno
}

// full asks the kernel, because each packet takes a place however short it is.
func (p *Pipe) full() bool {
	poll, noWait := unix.PollFd{Fd: int32(p.In), Events: unix.POLLOUT}, unix.Timespec{}
	writable, _, errno := syscall.RawSyscall6(syscall.SYS_PPOLL, uintptr(unsafe.Pointer(&poll)), 1, uintptr(unsafe.Pointer(&noWait)), 0, 0, 0)
	return errno != 0 || writable == 0
}

// pour moves bytes from the pipe into a socket. With more, the last of them share
// their packet with what follows.
func (p *Pipe) pour(socket uintptr, more bool) (int, syscall.Errno) {
	var flags uintptr
	if more {
		flags = unix.SPLICE_F_MORE
	}
	n, errno := splice(uintptr(p.Out), socket, p.bytes, flags)
	if errno == 0 {
		p.bytes -= n
	}
	return n, errno
}

// Take moves the pipe's first bytes into memory, and returns how many there were.
func (p *Pipe) Take(into []byte) int {
	n, err := unix.Read(p.Out, into)
	if err != nil || n == 0 {
		panic(fmt.Sprintf("socket: a pipe of our own has lost %d bytes: %v", p.bytes, err))
	}
	p.bytes -= n
	return n
}

func splice(from, to uintptr, limit int, flags uintptr) (int, syscall.Errno) {
	n, _, errno := syscall.RawSyscall6(syscall.SYS_SPLICE, from, 0, to, 0, uintptr(limit), unix.SPLICE_F_NONBLOCK|flags)
	return int(n), errno
}
