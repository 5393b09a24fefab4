//go:build linux && (amd64 || arm64)

package socket

import (
	"cmp"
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
var idlePoller poller

type poller struct {
	mu       sync.Mutex // It guards the fields below, and those of each Sleeper.
	epoll    *os.File
	fd       int // This is epoll's descriptor. Its Fd method would make it blocking.
	sleepers map[int32]*Sleeper
	lastID   int32
}

// Sleeper is a socket that can wait for input without a goroutine.
type Sleeper struct {
	raw    syscall.RawConn
	id     int32  // It names the latest doze in the poller.
	resume func() // It is nil while the socket is awake.
}

// NewSleeper returns nil unless conn is TCP, with or without TLS.
func NewSleeper(conn net.Conn) *Sleeper {
	if raw := Raw(Bare(conn)); raw != nil {
		return &Sleeper{raw: raw}
	}
	return nil
}

// Doze has resume called on a new goroutine, once the socket is readable or
// Wake is called. After an error it will not be called.
func (s *Sleeper) Doze(resume func()) error {
	p := &idlePoller
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.epoll == nil {
		if err := p.open(); err != nil {
			return err
		}
	}
	p.lastID++
	for p.sleepers[p.lastID] != nil {
		p.lastID++
	}
	s.id = p.lastID
	if err := p.control(unix.EPOLL_CTL_ADD, s); err != nil {
		p.closeIfEmpty()
		return err
	}
	p.sleepers[s.id], s.resume = s, resume
	return nil
}

// Wake ends a doze, if there is one. It may be called on nil.
func (s *Sleeper) Wake() {
	idlePoller.mu.Lock()
	defer idlePoller.mu.Unlock()
	idlePoller.wake(s)
}

func (p *poller) control(op int, s *Sleeper) error {
	var failure error
	err := s.raw.Control(func(fd uintptr) {
		failure = unix.EpollCtl(p.fd, op, int(fd), &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLONESHOT, Fd: s.id})
	})
	return cmp.Or(err, failure)
}

func (p *poller) wake(s *Sleeper) {
	if s == nil || s.resume == nil {
		return
	}
	_ = p.control(unix.EPOLL_CTL_DEL, s) // A closed socket has left by itself.
	delete(p.sleepers, s.id)
	p.closeIfEmpty()
	go s.resume()
	s.resume = nil
}

func (p *poller) open() error {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return err
	}
	// As a non-blocking file, it is waited for by the runtime and not by a thread.
	modeErr := unix.SetNonblock(fd, true)
	epoll := os.NewFile(uintptr(fd), "epoll")
	raw, rawErr := epoll.SyscallConn()
	if err := cmp.Or(modeErr, rawErr); err != nil {
		epoll.Close()
		return err
	}
	p.epoll, p.fd, p.sleepers = epoll, fd, map[int32]*Sleeper{}
	go p.watch(raw)
	return nil
}

func (p *poller) closeIfEmpty() {
	if len(p.sleepers) == 0 {
		p.epoll.Close()
		p.epoll, p.sleepers = nil, nil
	}
}

// watch wakes the sockets that have become readable, until epoll is closed.
func (p *poller) watch(epoll syscall.RawConn) {
	var events [128]unix.EpollEvent
	for {
		n := 0
		err := epoll.Read(func(fd uintptr) (done bool) {
			var err error
			n, err = unix.EpollWait(int(fd), events[:], 0)
			return n > 0 || errors.Is(err, unix.EINTR)
		})
		if err != nil {
			return
		}
		p.mu.Lock()
		for _, event := range events[:max(n, 0)] {
			p.wake(p.sleepers[event.Fd])
		}
		p.mu.Unlock()
	}
}
