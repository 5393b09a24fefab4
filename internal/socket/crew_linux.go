//go:build linux && (amd64 || arm64)

package socket

import (
	"runtime"
	"slices"
	"time"

	"culvert/internal/clock"
)

// This file decides which goroutines give the served connections their turns. As long as
// one worker keeps up, there is only that one: to wake another thread costs about as
// much as to pass a small request on.

const (
	// helpAfter is how long the workers may go without a rest before one more is hired.
	helpAfter = time.Millisecond
	// A reader that still has input after longTurn steps aside.
	longTurn = time.Millisecond
	// A worker is looked at every stuckAfter, and replaced if its turn has lasted that long.
	// This bounds the harm of a reader that waits without having stepped aside. To look
	// ten times as often would add a tenth to the cost of a busy Pulsar connection.
	stuckAfter = 50 * time.Millisecond
)

// crew is a poller's workers. The poller's lock guards it.
type crew struct {
	workers []*worker
	polling bool          // One of them is in poll.
	due     []*Conn       // These have input, and wait for a turn,
	served  int           // except for the first so many.
	rested  clock.Instant // A poll last had to wait then, or a worker was hired.

	overseer *time.Timer
	overseen bool // The overseer's timer runs.
	worked   bool // Some turn has begun since it last looked.

	spare []*strand
}

// worker is a goroutine that gives turns, and polls when none is due.
type worker struct {
	conn  *Conn         // It has its turn, if it is not nil,
	began clock.Instant // since then.
	// released tells that the worker has left the crew, and ends with this turn.
	released bool
}

// Backlog returns how many connections have input and wait for their turn, up to eventsPerProcessor for each.
func Backlog() int {
	pollerMu.Lock()
	defer pollerMu.Unlock()
	if current == nil {
		return 0
	}
	return current.backlog()
}

func (c *crew) backlog() int { return len(c.due) - c.served }

func (p *poller) hire() {
	w := new(worker)
	p.workers, p.rested = append(p.workers, w), clock.Now()
	go p.work(w)
}

// work ends when there is nothing to do that another worker does not see to.
func (p *poller) work(w *worker) {
	pollerMu.Lock()
	for !w.released {
		switch {
		case p.backlog() > 0:
			p.giveTurn(w)
		case p.polling || p.open == 0:
			p.release(w)
		default:
			p.due, p.served, p.polling = p.due[:0], 0, true
			slept := p.poll()
			p.polling = false
			if slept {
				p.rested = clock.Now()
			}
		}
	}
	pollerMu.Unlock()
}

func (p *poller) giveTurn(w *worker) {
	w.conn, w.began = p.due[p.served], clock.Now()
	p.due[p.served] = nil
	p.served++
	if p.backlog() > 0 && w.began.Sub(p.rested) > helpAfter && len(p.workers) < runtime.GOMAXPROCS(0) {
		p.hire()
	}
	p.startOverseer()
	w.conn.run(w.began.Add(longTurn))
	w.conn = nil
}

// release takes a worker out of the crew, and sees to it that the rest can do without it.
func (p *poller) release(w *worker) {
	w.released = true
	p.workers = slices.DeleteFunc(p.workers, func(other *worker) bool { return other == w })
	if p.backlog() > 0 || len(p.workers) == 0 && p.open > 0 {
		p.hire()
	}
}

// StepAside leaves the other connections to another worker, for the rest of this
// one's turn. A served reader calls it before it waits for anything but its own input,
// or works for long. It does nothing outside a turn, and any goroutine may call it.
func (c *Conn) StepAside() {
	pollerMu.Lock()
	defer pollerMu.Unlock()
	if w := c.worker(); w != nil {
		c.poller.release(w)
	}
}

// HoldsWorker reports whether other connections may have to wait for this one's turn to end.
func (c *Conn) HoldsWorker() bool {
	pollerMu.Lock()
	defer pollerMu.Unlock()
	return c.worker() != nil
}

func (c *Conn) worker() *worker {
	for _, w := range c.poller.workers {
		if w.conn == c {
			return w
		}
	}
	return nil
}

func (p *poller) startOverseer() {
	p.worked = true
	switch {
	case p.overseen:
	case p.overseer == nil:
		p.overseer = time.AfterFunc(stuckAfter, p.oversee)
	default:
		p.overseer.Reset(stuckAfter)
	}
	p.overseen = true
}

func (p *poller) oversee() {
	pollerMu.Lock()
	defer pollerMu.Unlock()
	for _, w := range slices.Clone(p.workers) {
		if w.conn != nil && clock.Since(w.began) >= stuckAfter {
			p.release(w)
		}
		p.worked = p.worked || w.conn != nil
	}
	p.overseen, p.worked = p.worked, false
	if p.overseen {
		p.overseer.Reset(stuckAfter)
	}
}
