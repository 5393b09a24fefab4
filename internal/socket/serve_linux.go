//go:build linux && (amd64 || arm64)

package socket

import (
	"fmt"
	"iter"
	"runtime/debug"

	"culvert/internal/clock"
)

// spareStrands is how many strands are kept for the next turns.
const spareStrands = 8

// service is how a Conn is read under Serve.
type service struct {
	read func() error
	end  func(error)
	// strand is that of the call of read in progress, or nil.
	strand *strand
}

// Serve has read called whenever there may be input, one call at a time, for as long as
// it returns ErrIdle. Any other result is given to end, on a new goroutine. Until then
// nobody else may read from the connection. Serve itself makes the first call.
//
// The later calls are made by a worker that all connections share. So read may wait for
// this connection's input at any time, but for nothing else unless it has called StepAside.
func (c *Conn) Serve(read func() error, end func(error)) {
	c.read, c.end = read, end
	c.runAside()
}

// runAside gives the connection a turn on a goroutine that is no worker.
func (c *Conn) runAside() {
	pollerMu.Lock()
	c.run(clock.Never)
	pollerMu.Unlock()
}

// run is one turn, which lasts until the connection is parked or has ended. It is
// called with the poller's lock, and releases that while the reader runs.
func (c *Conn) run(asideAt clock.Instant) {
	for goesOn := true; goesOn; goesOn = c.in.ready.Load() {
		if c.strand == nil {
			c.strand = c.poller.takeStrand()
			c.strand.conn = c
		}
		s := c.strand
		s.asideAt = asideAt
		pollerMu.Unlock()
		result, _ := s.resume()
		pollerMu.Lock()
		if result == nil {
			continue
		}
		c.strand = nil
		c.poller.keepStrand(s)
		if result != ErrIdle { //nolint:errorlint // Nothing wraps it.
			go c.end(result)
			return
		}
	}
	c.parked = true
}

// StepAsideIfLate keeps a peer that sends much at once from holding a worker. A reader calls
// it between the messages that one read has brought. A read that may wait does so itself.
func (c *Conn) StepAsideIfLate() {
	if s := c.strand; s != nil && s.asideAt != clock.Never && clock.Now().After(s.asideAt) {
		s.asideAt = clock.Never
		c.StepAside()
	}
}

// strand is a coroutine that makes calls of read. It lets one stop in the middle of a
// frame, and go on later under any worker, without the scheduler's help.
type strand struct {
	// resume runs the call until it returns an error, or is suspended, which gives nil.
	resume func() (error, bool)
	stop   func()
	yield  func(error) bool

	conn    *Conn
	asideAt clock.Instant // The turn is too long from then on.
}

func (s *strand) suspend() { s.yield(nil) }

func (c *crew) takeStrand() *strand {
	if last := len(c.spare) - 1; last >= 0 {
		s := c.spare[last]
		c.spare = c.spare[:last]
		return s
	}
	s := new(strand)
	s.resume, s.stop = iter.Pull(func(yield func(error) bool) {
		defer addStack()
		s.yield = yield
		for wanted := true; wanted; {
			wanted = yield(s.conn.read())
		}
	})
	return s
}

// addStack keeps the place of a panic, which iter.Pull repeats on the worker's stack.
func addStack() {
	if value := recover(); value != nil {
		panic(fmt.Sprintf("%v\n\n%s", value, debug.Stack()))
	}
}

func (p *poller) keepStrand(s *strand) {
	s.conn = nil
	if len(p.spare) < spareStrands && p.open > 0 {
		p.spare = append(p.spare, s)
	} else {
		s.stop()
	}
}

// disband frees what is kept for further turns.
func (c *crew) disband() {
	for _, s := range c.spare {
		s.stop()
	}
	c.spare = nil
}
