package serial

import (
	"slices"
	"time"

	"culvert/internal/clock"
)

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
	lock *Lock
	run  func()
	at   clock.Instant // It is to run then.
	turn Turn
	due  bool
}

// alarm is the one timer for all of a Lock's tasks.
type alarm struct {
	timer *time.Timer   // It is nil while no task waits for a time.
	at    clock.Instant // It fires then.
}

// NewTask returns a task that lives as long as the Lock.
func (l *Lock) NewTask(turn Turn, run func()) *Task {
	t := &Task{lock: l, turn: turn, run: run, at: clock.Never}
	l.tasks = append(l.tasks, t)
	slices.SortStableFunc(l.tasks, func(a, b *Task) int { return int(a.turn) - int(b.turn) })
	return t
}

// RunSoon runs the task at the end of this step.
func (t *Task) RunSoon() { t.due, t.lock.anyDue = true, true }

// RunAt runs the task no later than at. The timer is only ever made earlier, so
// steady traffic does not touch it for each request.
func (t *Task) RunAt(at clock.Instant) {
	t.at = min(t.at, at)
	t.lock.wakeAt(t.at)
}

// Cancel takes back the calls of RunAt.
func (t *Task) Cancel() { t.at = clock.Never }

func (l *Lock) wakeAt(at clock.Instant) {
	switch a := &l.alarm; {
	case l.stopped, at == clock.Never:
	case a.timer == nil:
		*a = alarm{time.AfterFunc(at.Sub(l.now), l.ring), at}
	case at.Before(a.at):
		a.at = at
		a.timer.Reset(at.Sub(l.now))
	}
}

// ring makes a step of the tasks whose time has come.
func (l *Lock) ring() {
	l.Enter()
	defer l.Leave()
	next := clock.Never
	for _, t := range l.tasks {
		if !l.now.Before(t.at) {
			t.at = clock.Never
			t.RunSoon()
		}
		next = min(next, t.at)
	}
	l.alarm.clear()
	l.wakeAt(next)
}

func (a *alarm) clear() {
	if a.timer != nil {
		a.timer.Stop()
	}
	*a = alarm{}
}
