// Package serial runs all the work of one client connection one step at a time.
//
// There is no goroutine in charge. Whichever has news (the client's reader, a
// broker's reader, a timer) takes the Lock and makes a step of three parts:
//
//  1. It acts on its news, which may queue messages and make tasks due.
//  2. The due tasks run, in the order of their Turn.
//  3. The lock is released, and the queued messages are written.
//
// So a request crosses no channel and wakes no other goroutine, and no lock is
// held during I/O.
package serial

import (
	"slices"
	"sync"

	"culvert/internal/buffer"
	"culvert/internal/clock"
	"culvert/internal/socket"
)

// Lock guards one client's state. Except for Enter, EnterFrom and Do, its methods and
// those of its Tasks are called only while it is held.
type Lock struct {
	// Turnstile is for Lengthy. It may be nil, and is set before the first step.
	Turnstile Turnstile

	mu      sync.Mutex
	changed *sync.Cond // It is nil until somebody waits.
	now     clock.Instant
	tasks   []*Task // They are sorted by turn.
	alarm   alarm
	anyDue  bool
	stopped bool
	lengthy bool // This step has a turn at the Turnstile.
	dirty   []*buffer.Writer
	reader  *buffer.Reader // This step is made from its Serve, unless it is nil.
}

// Enter begins a step.
func (l *Lock) Enter() {
	l.mu.Lock()
	l.now = clock.Now()
}

// EnterFrom begins a step from a Reader's Serve. Wherever that step has to wait, the Reader steps aside.
func (l *Lock) EnterFrom(reader *buffer.Reader) {
	socket.Lock(&l.mu, reader.StepAside)
	l.now, l.reader = clock.Now(), reader
}

// Leave ends a step.
func (l *Lock) Leave() {
	l.runTasks()
	l.endLengthy()
	var room [8]*buffer.Writer
	dirty := append(room[:0], l.dirty...)
	clear(l.dirty)
	l.dirty, l.reader = l.dirty[:0], nil
	if l.changed != nil {
		l.changed.Broadcast()
	}
	l.mu.Unlock()
	for _, w := range dirty {
		w.Flush()
	}
}

// Do runs f as one step.
func (l *Lock) Do(f func()) {
	l.Enter()
	defer l.Leave()
	f()
}

// Outside ends the step, runs f, which may block, and begins another.
func (l *Lock) Outside(f func()) {
	reader := l.reader
	l.Leave()
	if reader != nil {
		reader.StepAside()
	}
	defer l.Enter()
	f()
}

// Wait lets other steps run until done reports true.
func (l *Lock) Wait(done func() bool) {
	if done() {
		return
	}
	if l.changed == nil {
		l.changed = sync.NewCond(&l.mu)
	}
	l.Outside(func() {})
	for !done() {
		l.changed.Wait()
		l.now = clock.Now()
	}
}

// Now returns when the step began.
func (l *Lock) Now() clock.Instant { return l.now }

// Send queues m, to be written when the step ends. It returns what Queue does.
func (l *Lock) Send(w *buffer.Writer, m *buffer.Message) int64 {
	if !slices.Contains(l.dirty, w) {
		l.dirty = append(l.dirty, w)
	}
	return w.Queue(m)
}

// Stop ends all tasks for good.
func (l *Lock) Stop() {
	l.stopped = true
	l.alarm.clear()
}

func (l *Lock) runTasks() {
	for l.anyDue && !l.stopped {
		l.anyDue = false
		for i := 0; i < len(l.tasks); i++ { //nolint:intrange // A task may add another.
			if t := l.tasks[i]; t.due {
				t.due = false
				t.run()
			}
		}
	}
}
