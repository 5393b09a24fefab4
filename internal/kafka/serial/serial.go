// Package serial runs all the work of one client connection one step at a time.
//
// There is no goroutine in charge. Whichever has news (the client's reader, a
// broker's reader, a timer) enters the Lock, changes the state and leaves. On
// leaving, it runs the tasks that became due and then, with the lock released,
// writes what the step produced. So a request crosses no channel and wakes no
// other goroutine, and no lock is held during I/O.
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
	mu      sync.Mutex
	changed sync.Cond
	now     time.Time
	tasks   []*Task
	due     bool // some task is
	stopped bool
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
	for l.due && !l.stopped {
		l.due = false
		for _, t := range l.tasks {
			if t.due {
				t.due = false
				t.run()
			}
		}
	}
}

// Task is work that looks at the state and does whatever is due. It may run
// more often than asked for, and asks again for any later run that it needs.
type Task struct {
	lock  *Lock
	run   func()
	due   bool
	timer *time.Timer
	at    time.Time // when the timer fires; zero when it is not set
}

// NewTask returns a task that lives as long as the Lock.
func (l *Lock) NewTask(run func()) *Task {
	t := &Task{lock: l, run: run}
	l.tasks = append(l.tasks, t)
	return t
}

// Soon runs the task at the end of this step.
func (t *Task) Soon() { t.due, t.lock.due = true, true }

// By runs the task no later than at. The timer is only ever moved forward, so
// steady traffic does not touch it for each request.
func (t *Task) By(at time.Time) {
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

// Reached reports whether at has come. If not, the task runs again by then.
func (t *Task) Reached(at time.Time) bool {
	if at.After(t.lock.now) {
		t.By(at)
		return false
	}
	return true
}

func (t *Task) fire() {
	t.lock.Enter()
	defer t.lock.Leave()
	t.at = time.Time{}
	t.Soon()
}
