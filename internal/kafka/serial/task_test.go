package serial

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestATaskMayAddAnother(t *testing.T) {
	var lock Lock
	var ran []string
	add := func(name string, turn Turn, then func()) {
		lock.NewTask(turn, func() {
			ran = append(ran, name)
			then()
		}).RunSoon()
	}
	lock.Do(func() {
		add("watcher", Watching, func() {})
		add("answerer", Answering, func() {
			add("late sender", Sending, func() {})
			add("late watcher", Watching, func() {})
		})
	})
	if want := []string{"answerer", "watcher", "late watcher", "late sender"}; !slices.Equal(ran, want) {
		t.Errorf("ran %q, want %q", ran, want)
	}
}

func TestTasksRunAtTheirTimesAndLeaveNoTimer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lock Lock
		var ran []time.Duration
		began := time.Now()
		after := func(wait time.Duration) (task *Task) {
			lock.Do(func() {
				task = lock.NewTask(Watching, func() { ran = append(ran, time.Since(began)) })
				task.RunAt(lock.Now().Add(wait))
			})
			return task
		}
		after(3 * time.Second)
		after(time.Second)
		lock.Do(after(2 * time.Second).Cancel)
		lock.Do(after(time.Hour).Cancel)
		time.Sleep(time.Minute)
		lock.Do(func() {
			if want := []time.Duration{time.Second, 3 * time.Second}; !slices.Equal(ran, want) || lock.alarm.timer != nil {
				t.Errorf("ran after %v, want %v; the timer is %v", ran, want, lock.alarm.timer)
			}
		})
	})
}
