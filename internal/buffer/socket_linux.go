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
	raw     syscall.RawConn
	reader  *Reader
	attempt func(fd uintptr) bool // bound once, since a closure per read would be allocated

	inFrame bool
	n       uintptr
	errno   syscall.Errno
}

func newSocketReader(conn net.Conn, r *Reader) *socketReader {
	raw := rawConn(conn)
	if raw == nil {
		return nil
	}
	s := &socketReader{raw: raw, reader: r}
	s.attempt = s.readOnce
	return s
}

func (s *socketReader) read(inFrame bool) (int, error) {
	s.inFrame = inFrame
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
	room := s.reader.room()
	s.n, _, s.errno = syscall.RawSyscall6(syscall.SYS_RECVFROM, fd, uintptr(unsafe.Pointer(&room[0])), uintptr(len(room)), 0, 0, 0)
	if s.errno == syscall.EAGAIN && !s.inFrame {
		s.reader.dropChunk()
	}
	return s.errno != syscall.EAGAIN
}

// socketWriter does vectored writes that can decline to wait.
type socketWriter struct {
	raw     syscall.RawConn
	attempt func(fd uintptr) bool

	vectors []unix.Iovec
	header  unix.Msghdr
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

// write sends some of pieces. Unless it may wait, that can be nothing.
func (s *socketWriter) write(pieces [][]byte, wait bool) (int, error) {
	s.vectors, s.wait = s.vectors[:0], wait
	for _, piece := range pieces[:min(len(pieces), maxVectors)] {
		vector := unix.Iovec{Base: &piece[0]}
		vector.SetLen(len(piece))
		s.vectors = append(s.vectors, vector)
	}
	s.header.Iov = &s.vectors[0]
	s.header.SetIovlen(len(s.vectors))
	err := s.raw.Write(s.attempt)
	clear(s.vectors)
	switch {
	case err != nil:
		return 0, err
	case s.errno == syscall.EAGAIN || s.errno == syscall.EINTR:
		return 0, nil
	case s.errno != 0:
		return 0, os.NewSyscallError("sendmsg", s.errno)
	}
	return int(s.n), nil
}

func (s *socketWriter) writeOnce(fd uintptr) bool {
	s.n, _, s.errno = syscall.RawSyscall(syscall.SYS_SENDMSG, fd, uintptr(unsafe.Pointer(&s.header)), syscall.MSG_NOSIGNAL)
	return s.errno != syscall.EAGAIN || !s.wait
}
