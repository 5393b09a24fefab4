//go:build linux && (amd64 || arm64)

package buffer

import (
	"errors"
	"net"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// A goroutine that waits in a read keeps its stack, which is most of what an
// idle connection costs. So idle sockets are handed to one epoll instance, and
// get a new goroutine when they have something to say. The instance and its
// goroutine exist only while some socket dozes.
var dormitory struct {
	sync.Mutex
	epoll    *os.File
	fd       int // of epoll, whose Fd method would make it blocking
	sleepers map[int32]*sleeper
	lastID   int32
}

// sleeper is a socket that can doze.
type sleeper struct {
	raw    syscall.RawConn
	id     int32  // of its latest doze
	resume func() // nil while it is awake
}

func newSleeper(conn net.Conn) *sleeper {
	if raw := rawConn(Bare(conn)); raw != nil {
		return &sleeper{raw: raw}
	}
	return nil
}

func (s *sleeper) doze(resume func()) bool {
	d := &dormitory
	d.Lock()
	defer d.Unlock()
	if d.epoll == nil && !openDormitory() {
		return false
	}
	for d.lastID++; d.sleepers[d.lastID] != nil; {
		d.lastID++
	}
	s.id = d.lastID
	if !s.control(unix.EPOLL_CTL_ADD) {
		closeEmptyDormitory()
		return false
	}
	d.sleepers[s.id], s.resume = s, resume
	return true
}

func (s *sleeper) control(op int) bool {
	var failure error
	err := s.raw.Control(func(fd uintptr) {
		failure = unix.EpollCtl(dormitory.fd, op, int(fd), &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLONESHOT, Fd: s.id})
	})
	return err == nil && failure == nil
}

func (s *sleeper) wake() {
	dormitory.Lock()
	defer dormitory.Unlock()
	s.getUp()
}

func (s *sleeper) getUp() {
	if s == nil || s.resume == nil {
		return
	}
	s.control(unix.EPOLL_CTL_DEL) // a closed socket has left by itself
	delete(dormitory.sleepers, s.id)
	closeEmptyDormitory()
	go s.resume()
	s.resume = nil
}

func openDormitory() bool {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return false
	}
	// As a non-blocking file, it is waited for by the runtime and not by a thread.
	blocking := unix.SetNonblock(fd, true)
	epoll := os.NewFile(uintptr(fd), "epoll")
	raw, err := epoll.SyscallConn()
	if blocking != nil || err != nil {
		epoll.Close()
		return false
	}
	dormitory.epoll, dormitory.fd, dormitory.sleepers = epoll, fd, map[int32]*sleeper{}
	go keepWatch(raw)
	return true
}

func closeEmptyDormitory() {
	if d := &dormitory; len(d.sleepers) == 0 {
		d.epoll.Close()
		d.epoll, d.sleepers = nil, nil
	}
}

// keepWatch wakes the sockets that have become readable, until epoll is closed.
func keepWatch(epoll syscall.RawConn) {
	var events [128]unix.EpollEvent
	for {
		n := 0
		if epoll.Read(func(fd uintptr) bool {
			var err error
			n, err = unix.EpollWait(int(fd), events[:], 0)
			return n > 0 || errors.Is(err, unix.EINTR)
		}) != nil {
			return
		}
		dormitory.Lock()
		for _, event := range events[:max(n, 0)] {
			dormitory.sleepers[event.Fd].getUp()
		}
		dormitory.Unlock()
	}
}
