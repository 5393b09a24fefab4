//go:build linux && (amd64 || arm64)

package buffer

import (
	"io"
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

func rawConn(conn net.Conn) syscall.RawConn {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return nil
	}
	raw, _ := tcp.SyscallConn() // nil for a nil socket, whose ordinary methods report that
	return raw
}

// socketReader takes a chunk only once the socket has bytes for it.
type socketReader struct {
	raw    syscall.RawConn
	reader *Reader
	// Bound once, since a closure per call would be allocated.
	attempt func(fd uintptr) bool
	glance  func(fd uintptr)

	inFrame bool
	pipe    *pipe // if set, takes up to limit bytes in place of the chunk
	limit   int
	ahead   []byte // what a glance fills; without it, a glance counts
	arrived int32
	n       uintptr
	errno   syscall.Errno
}

func newSocketReader(conn net.Conn, r *Reader) *socketReader {
	raw := rawConn(conn)
	if raw == nil {
		return nil
	}
	s := &socketReader{raw: raw, reader: r}
	s.attempt, s.glance = s.readOnce, s.glanceOnce
	return s
}

func (s *socketReader) read(inFrame bool) (int, error) {
	s.inFrame, s.pipe = inFrame, nil
	return s.take()
}

func (s *socketReader) splice(into *pipe, limit int) (int, error) {
	s.inFrame, s.pipe, s.limit = true, into, limit
	return s.take()
}

func (s *socketReader) take() (int, error) {
	switch err := s.raw.Read(s.attempt); {
	case err != nil:
		return 0, err
	case s.errno == syscall.EINTR:
		return 0, nil
	case s.errno != 0:
		return 0, os.NewSyscallError("read", s.errno)
	case s.n == 0:
		return 0, io.EOF
	}
	return int(s.n), nil
}

func (s *socketReader) readOnce(fd uintptr) bool {
	if s.pipe != nil {
		s.n, s.errno = s.pipe.fill(fd, s.limit)
	} else {
		s.n, s.errno = receive(fd, s.reader.room(), 0)
	}
	if s.errno == syscall.EAGAIN && !s.inFrame {
		s.reader.dropChunk()
	}
	return s.errno != syscall.EAGAIN
}

// unread returns how many bytes have arrived and wait in the socket.
func (s *socketReader) unread() int {
	s.ahead, s.arrived = nil, 0
	_ = s.raw.Control(s.glance) // the next read reports a closed socket
	return int(s.arrived)
}

// peek returns the first bytes that wait in the socket, and leaves them there.
func (s *socketReader) peek(into []byte) []byte {
	s.ahead = into
	err := s.raw.Control(s.glance)
	if s.ahead = nil; err != nil || s.errno != 0 {
		return nil
	}
	return into[:s.n]
}

func (s *socketReader) glanceOnce(fd uintptr) {
	if s.ahead != nil {
		s.n, s.errno = receive(fd, s.ahead, syscall.MSG_PEEK)
	} else {
		_, _, s.errno = syscall.RawSyscall(syscall.SYS_IOCTL, fd, unix.SIOCINQ, uintptr(unsafe.Pointer(&s.arrived)))
	}
}

func receive(fd uintptr, into []byte, flags uintptr) (uintptr, syscall.Errno) {
	n, _, errno := syscall.RawSyscall6(syscall.SYS_RECVFROM, fd, uintptr(unsafe.Pointer(&into[0])), uintptr(len(into)), flags, 0, 0)
	return n, errno
}

// socketWriter does vectored writes that can decline to wait.
type socketWriter struct {
	raw     syscall.RawConn
	attempt func(fd uintptr) bool

	vectors []unix.Iovec
	header  unix.Msghdr
	tail    *pipe
	wait    bool
	n       uintptr
	errno   syscall.Errno
}

func newSocketWriter(conn net.Conn) *socketWriter {
	raw := rawConn(conn)
	if raw == nil {
		return nil
	}
	s := &socketWriter{raw: raw}
	s.attempt = s.writeOnce
	return s
}

// write sends some of pieces or, if there are none, of tail. Unless it may
// wait, that can be nothing.
func (s *socketWriter) write(pieces [][]byte, tail *pipe, wait bool) (int, error) {
	s.vectors, s.tail, s.wait = s.vectors[:0], tail, wait
	for _, piece := range pieces[:min(len(pieces), maxVectors)] {
		vector := unix.Iovec{Base: &piece[0]}
		vector.SetLen(len(piece))
		s.vectors = append(s.vectors, vector)
	}
	s.header.Iov = unsafe.SliceData(s.vectors)
	s.header.SetIovlen(len(s.vectors))
	err := s.raw.Write(s.attempt)
	clear(s.vectors)
	switch {
	case err != nil:
		return 0, err
	case s.errno == syscall.EAGAIN || s.errno == syscall.EINTR:
		return 0, nil
	case s.errno != 0:
		return 0, os.NewSyscallError("write", s.errno)
	}
	return int(s.n), nil
}

func (s *socketWriter) writeOnce(fd uintptr) bool {
	flags := uintptr(syscall.MSG_NOSIGNAL)
	if s.tail != nil {
		flags |= syscall.MSG_MORE // a head shares its packet with what follows
	}
	if len(s.vectors) == 0 {
		s.n, s.errno = s.tail.pour(fd)
	} else {
		s.n, _, s.errno = syscall.RawSyscall(syscall.SYS_SENDMSG, fd, uintptr(unsafe.Pointer(&s.header)), flags)
	}
	return s.errno != syscall.EAGAIN || !s.wait
}
