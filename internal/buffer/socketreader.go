package buffer

import (
	"io"
	"net"
	"os"
	"syscall"

	"culvert/internal/socket"
)

// socketReader reads a plain socket for a Reader. It takes a chunk only once
// the socket has bytes for it.
type socketReader struct {
	raw    syscall.RawConn
	reader *Reader
	// These are bound once, since a closure per call would be allocated.
	attempt func(fd uintptr) bool
	glance  func(fd uintptr)

	// These are the arguments and the results of the call in progress.
	inFrame bool
	pipe    *socket.Pipe // If it is set, it takes up to limit bytes in place of the chunk.
	limit   int
	ahead   []byte // A glance fills it. Without it, a glance only counts.
	n       int
	errno   syscall.Errno
}

// newSocketReader returns nil unless conn is a plain socket.
func newSocketReader(conn net.Conn, r *Reader) *socketReader {
	raw := socket.Raw(conn)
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

func (s *socketReader) splice(into *socket.Pipe, limit int) (int, error) {
	s.inFrame, s.pipe, s.limit = true, into, limit
	return s.take()
}

func (s *socketReader) take() (int, error) {
	err := s.raw.Read(s.attempt)
	switch {
	case err != nil:
		return 0, err
	case s.errno == syscall.EINTR:
		return 0, nil
	case s.errno != 0:
		return 0, os.NewSyscallError("read", s.errno)
	case s.n == 0:
		return 0, io.EOF
	}
	return s.n, nil
}

func (s *socketReader) readOnce(fd uintptr) (done bool) {
	if s.pipe != nil {
		s.n, s.errno = s.pipe.Fill(fd, s.limit)
	} else {
		s.n, s.errno = socket.Receive(fd, s.reader.room())
	}
	if s.errno == syscall.EAGAIN && !s.inFrame {
		s.reader.dropChunk()
	}
	return s.errno != syscall.EAGAIN
}

// unread returns how many bytes have arrived and wait in the socket.
func (s *socketReader) unread() int { return s.look(nil) }

// peek returns the first bytes that wait in the socket, and leaves them there.
func (s *socketReader) peek(into []byte) []byte { return into[:s.look(into)] }

// look takes a failure for an empty socket, since the next read reports it.
func (s *socketReader) look(ahead []byte) int {
	s.ahead = ahead
	err := s.raw.Control(s.glance)
	s.ahead = nil
	if err != nil || s.errno != 0 {
		return 0
	}
	return s.n
}

func (s *socketReader) glanceOnce(fd uintptr) {
	if s.ahead != nil {
		s.n, s.errno = socket.Peek(fd, s.ahead)
	} else {
		s.n, s.errno = socket.Unread(fd)
	}
}
