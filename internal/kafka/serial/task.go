package serial

import (
	"math"
	"slices"
	"time"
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
	at   instant // It is to run then.
	turn Turn
	due  bool
}

// instant is a time in a third of the room, since every connection has a dozen tasks.
type instant time.Duration

const never instant = math.MaxInt64

// alarm is the one timer for all of a Lock's tasks.
type alarm struct {
	timer *time.Timer
	zero  time.Time // Instants count from here.
	at    instant   // The timer fires then.
}

// NewTask returns a task that lives as long as the Lock. No task may call it.
func (l *Lock) NewTask(turn Turn, run func()) *Task {
	t := &Task{lock: l, turn: turn, run: run, at: never}
	l.tasks = append(l.tasks, t)
	slices.SortStableFunc(l.tasks, func(a, b *Task) int { return int(a.turn) - int(b.turn) })
	return t
}

// RunSoon runs the task at the end of this step.
func (t *Task) RunSoon() { t.due, t.lock.anyDue = true, true }

// RunAt runs the task no later than at. The timer is only ever made earlier, so
// steady traffic does not touch it for each request.
func (t *Task) RunAt(at time.Time) {
	l, a := t.lock, &t.lock.alarm
	if a.zero.IsZero() {
		a.zero, a.at = l.now, never
	}
	t.at = min(t.at, instant(at.Sub(a.zero)))
	l.wakeAt(t.at)
}

func (l *Lock) wakeAt(at instant) {
	a := &l.alarm
	if l.stopped || at >= a.at {
		return
	}
	a.at = at
	if wait := a.zero.Add(time.Duration(at)).Sub(l.now); a.timer == nil {
		a.timer = time.AfterFunc(wait, l.ring)
	} else {
		a.timer.Reset(wait)
	}
}

// ring makes a step of the tasks whose time has come.
func (l *Lock) ring() {
	l.Enter()
	defer l.Leave()
	now, next := instant(l.now.Sub(l.alarm.zero)), never
	for _, t := range l.tasks {
		if t.at <= now {
			t.at = never
			t.RunSoon()
		}
		next = min(next, t.at)
	}
	l.alarm.at = never
	l.wakeAt(next)
}
