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
	"time"

	"culvert/internal/buffer"
)

// Lock guards one client's state. Except for Enter and Do, its methods and
// those of its Tasks are called only while it is held.
type Lock struct {
	// Turnstile is for Lengthy. It may be nil, and is set before the first step.
	Turnstile Turnstile

	mu      sync.Mutex
	changed sync.Cond
	now     time.Time
	tasks   []*Task // They are sorted by turn.
	anyDue  bool
	stopped bool
	lengthy bool // This step has a turn at the Turnstile.
	dirty   []*buffer.Writer
}

// Enter begins a step.
func (l *Lock) Enter() {
	l.mu.Lock()
	l.now = time.Now()
}

// Leave ends a step.
func (l *Lock) Leave() {
	l.runTasks()
	l.endLengthy()
	var room [8]*buffer.Writer
	dirty := append(room[:0], l.dirty...)
	clear(l.dirty)
	l.dirty = l.dirty[:0]
	l.changed.Broadcast()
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
	l.Leave()
	defer l.Enter()
	f()
}

// Wait lets other steps run until done reports true.
func (l *Lock) Wait(done func() bool) {
	if done() {
		return
	}
	if l.changed.L == nil {
		l.changed.L = &l.mu
	}
	l.Outside(func() {})
	for !done() {
		l.changed.Wait()
		l.now = time.Now()
	}
}

// Now returns when the step began.
func (l *Lock) Now() time.Time { return l.now }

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
	for _, t := range l.tasks {
		if t.timer != nil {
			t.timer.Stop()
		}
	}
}

func (l *Lock) runTasks() {
	for l.anyDue && !l.stopped {
		l.anyDue = false
		for _, t := range l.tasks {
			if t.due {
				t.due = false
				t.run()
			}
		}
	}
}

// Turn is a task's place among those that are due in one step.
type Turn uint8

// The turns, from first to last.
const (
	Sending   Turn = iota // What had to wait for a route, a lane or a pause leaves.
	LookingUp             // The questions that this raised go out together.
	Answering             // Finished requests are answered.
	Watching              // Deadlines and silences are checked.
)

// Task is work that looks at the state and does whatever is due. It may run
// more often than asked for, and asks again for any later run that it needs.
type Task struct {
	lock  *Lock
	turn  Turn
	run   func()
	due   bool
	timer *time.Timer
	at    time.Time // The timer fires then. It is zero while the timer is not set.
}

// NewTask returns a task that lives as long as the Lock. No task may call it.
func (l *Lock) NewTask(turn Turn, run func()) *Task {
	t := &Task{lock: l, turn: turn, run: run}
	l.tasks = append(l.tasks, t)
	slices.SortStableFunc(l.tasks, func(a, b *Task) int { return int(a.turn) - int(b.turn) })
	return t
}

// RunSoon runs the task at the end of this step.
func (t *Task) RunSoon() { t.due, t.lock.anyDue = true, true }

// RunAt runs the task no later than at. The timer is only ever made earlier, so
// steady traffic does not touch it for each request.
func (t *Task) RunAt(at time.Time) {
	if t.lock.stopped || !t.at.IsZero() && !at.Before(t.at) {
		return
	}
	t.at = at
	if t.timer == nil {
		t.timer = time.AfterFunc(at.Sub(t.lock.now), t.fire)
	} else {
		t.timer.Reset(at.Sub(t.lock.now))
	}
}

func (t *Task) fire() {
	t.lock.Enter()
	defer t.lock.Leave()
	t.at = time.Time{}
	t.RunSoon()
}
