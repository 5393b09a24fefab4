//go:build linux && (amd64 || arm64)

package socket

import (
	"net"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The calls here go to non-blocking sockets, so they skip the scheduler's
// bookkeeping for calls that may block. That bookkeeping wakes the runtime's
// monitor thread and costs more than a small read does.

// maxVectors is IOV_MAX.
const maxVectors = 1024

// Raw gives access to the descriptor of a plain TCP connection. It returns nil
// for any other.
func Raw(conn net.Conn) syscall.RawConn {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return nil
	}
	raw, _ := tcp.SyscallConn() // It fails only for a nil socket, whose ordinary methods report that.
	return raw
}

// Receive takes bytes that wait in a socket. EAGAIN means that there are none.
func Receive(fd uintptr, into []byte) (int, syscall.Errno) { return receive(fd, into, 0) }

// Peek is Receive, except that it leaves the bytes in the socket.
func Peek(fd uintptr, into []byte) (int, syscall.Errno) { return receive(fd, into, syscall.MSG_PEEK) }

func receive(fd uintptr, into []byte, flags uintptr) (int, syscall.Errno) {
	n, _, errno := syscall.RawSyscall6(syscall.SYS_RECVFROM, fd, uintptr(unsafe.Pointer(&into[0])), uintptr(len(into)), flags, 0, 0)
	return int(n), errno
}

// Unread returns how many bytes have arrived and wait in a socket.
func Unread(fd uintptr) (int, syscall.Errno) {
	var n int32
	_, _, errno := syscall.RawSyscall(syscall.SYS_IOCTL, fd, unix.SIOCINQ, uintptr(unsafe.Pointer(&n)))
	return int(n), errno
}

// Writer does vectored writes that can decline to wait.
type Writer struct {
	raw     syscall.RawConn
	attempt func(fd uintptr) bool // It is bound once, since a closure per call would be allocated.

	// These are the arguments and the results of the write in progress.
	vectors []unix.Iovec
	pipe    *Pipe // It takes the place of the vectors.
	more    bool  // Another write follows at once.
	wait    bool
	n       int
	errno   syscall.Errno
}

// NewWriter returns nil unless conn is plain TCP.
func NewWriter(conn net.Conn) *Writer {
	raw := Raw(conn)
	if raw == nil {
		return nil
	}
	w := &Writer{raw: raw}
	w.attempt = w.writeOnce
	return w
}

// Write sends some of the first piece, and of those behind it if all lie in memory.
// Unless it may wait, that can be nothing.
func (w *Writer) Write(pieces []Piece, wait bool) (int, error) {
	w.vectors, w.pipe, w.wait = w.vectors[:0], pieces[0].Pipe, wait
	for _, piece := range pieces[:min(len(pieces), maxVectors)] {
		if piece.Pipe != nil {
			break
		}
		w.vectors = append(w.vectors, unix.Iovec{Base: &piece.Bytes[0], Len: uint64(len(piece.Bytes))})
	}
	w.more = len(pieces) > max(len(w.vectors), 1)
	err := w.raw.Write(w.attempt)
	clear(w.vectors)
	switch {
	case err != nil:
		return 0, err
	case w.errno == syscall.EAGAIN || w.errno == syscall.EINTR:
		return 0, nil
	case w.errno != 0:
		return 0, os.NewSyscallError("write", w.errno)
	}
	return w.n, nil
}

func (w *Writer) writeOnce(fd uintptr) (done bool) {
	if w.pipe != nil {
		w.n, w.errno = w.pipe.pour(fd, w.more)
	} else {
		w.n, w.errno = send(fd, w.vectors, w.more)
	}
	return w.errno != syscall.EAGAIN || !w.wait
}

func send(fd uintptr, vectors []unix.Iovec, more bool) (int, syscall.Errno) {
	flags := uintptr(syscall.MSG_NOSIGNAL)
	if more {
		flags |= syscall.MSG_MORE // These bytes share their packet with what follows.
	}
	if len(vectors) == 1 { // This call has less to check.
		n, _, errno := syscall.RawSyscall6(syscall.SYS_SENDTO, fd, uintptr(unsafe.Pointer(vectors[0].Base)), uintptr(vectors[0].Len), flags, 0, 0)
		return int(n), errno
	}
	header := unix.Msghdr{Iov: &vectors[0], Iovlen: uint64(len(vectors))}
	n, _, errno := syscall.RawSyscall(syscall.SYS_SENDMSG, fd, uintptr(unsafe.Pointer(&header)), flags)
	return int(n), errno
}
