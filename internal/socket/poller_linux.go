//go:build linux && (amd64 || arm64)

package socket

import (
	"cmp"
	"os"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// This file learns from one epoll instance which sockets are ready, and tells
// whoever waits for them. The instance exists only while some Conn is open.

const (
	// endings are the events after which a short read does not show that the socket is empty.
	endings = unix.EPOLLRDHUP | unix.EPOLLHUP | unix.EPOLLERR | unix.EPOLLPRI
	inputs  = unix.EPOLLIN | endings
	outputs = unix.EPOLLOUT | unix.EPOLLHUP | unix.EPOLLERR

	// A poll takes up to eventsPerProcessor, which is enough for Backlog to show an overload.
	eventsPerProcessor = 64
)

var (
	// pollerMu guards current and the fields of every poller, its workers and its Conns that say so.
	pollerMu sync.Mutex
	current  *poller
)

type poller struct {
	epoll *os.File
	raw   syscall.RawConn
	fd    int // This is epoll's descriptor. Its Fd method would make it blocking.

	// These belong to the worker that polls.
	attempt func(fd uintptr) bool // It is bound once, since a closure per call would be allocated.
	room    []unix.EpollEvent
	events  []unix.EpollEvent
	slept   bool

	conns []*Conn // The index is the descriptor.
	open  int
	crew
}

// enrol has the poller watch a connection until it is dismissed.
func enrol(c *Conn) error {
	pollerMu.Lock()
	if current == nil {
		p, err := newPoller()
		if err != nil {
			pollerMu.Unlock()
			return err
		}
		current = p
		p.hire()
	}
	p := current
	if missing := int(c.fd) + 1 - len(p.conns); missing > 0 {
		p.conns = append(p.conns, make([]*Conn, missing)...)
	}
	c.poller, p.conns[c.fd] = p, c
	p.open++
	pollerMu.Unlock()

	err := unix.EpollCtl(p.fd, unix.EPOLL_CTL_ADD, int(c.fd), &unix.EpollEvent{Events: inputs | outputs | unix.EPOLLET, Fd: c.fd})
	if err != nil {
		p.dismiss(c.fd)
	}
	return err
}

// dismiss comes before the close of a descriptor, by which that leaves epoll. An event
// that was on its way may reach the descriptor's next owner, which only tries in vain.
func (p *poller) dismiss(fd int32) {
	pollerMu.Lock()
	p.conns[fd] = nil
	p.open--
	last := p.open == 0
	if last {
		current = nil
		p.disband()
	}
	pollerMu.Unlock()
	if last {
		_ = p.epoll.Close() // This ends a poll.
	}
}

func newPoller() (*poller, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, err
	}
	// As a non-blocking file, it is waited for by the runtime and not by a thread.
	modeErr := unix.SetNonblock(fd, true)
	epoll := os.NewFile(uintptr(fd), "epoll")
	raw, rawErr := epoll.SyscallConn()
	if err := cmp.Or(modeErr, rawErr); err != nil {
		epoll.Close()
		return nil, err
	}
	p := &poller{epoll: epoll, raw: raw, fd: fd, room: make([]unix.EpollEvent, eventsPerProcessor*runtime.GOMAXPROCS(0))}
	p.attempt = func(fd uintptr) (done bool) {
		p.events = takeEvents(fd, p.room)
		p.slept = p.slept || len(p.events) == 0
		return len(p.events) > 0
	}
	return p, nil
}

// poll waits for events outside the lock, and acts on them. It reports whether it had to wait.
func (p *poller) poll() (slept bool) {
	p.events, p.slept = nil, false
	pollerMu.Unlock()
	_ = p.raw.Read(p.attempt) // It fails only once the last Conn is closed.
	pollerMu.Lock()
	for _, event := range p.events {
		c := p.conns[event.Fd]
		if c == nil {
			continue
		}
		if event.Events&endings != 0 {
			c.in.ending.Store(true)
		}
		if event.Events&outputs != 0 {
			c.out.markReady()
		}
		if event.Events&inputs != 0 {
			c.in.markReady()
			if c.parked {
				c.parked, p.due = false, append(p.due, c)
			}
		}
	}
	return p.slept
}

// markReady needs the lock.
func (d *direction) markReady() {
	d.ready.Store(true)
	if d.waiter != nil {
		close(d.waiter)
		d.waiter = nil
	}
}

// rouse acts like an event, for news that does not come from the socket.
func (p *poller) rouse(c *Conn, d *direction) {
	pollerMu.Lock()
	defer pollerMu.Unlock()
	d.markReady()
	if d == &c.in && c.parked {
		c.parked = false
		go c.runAside()
	}
}

// sleep blocks a goroutine until d is ready.
func (p *poller) sleep(d *direction) {
	woken := make(chan struct{})
	pollerMu.Lock()
	d.waiter = woken
	if d.ready.Load() {
		d.markReady()
	}
	pollerMu.Unlock()
	<-woken
}
