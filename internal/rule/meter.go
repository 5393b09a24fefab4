package rule

import (
	"maps"
	"sync"
	"time"
)

const (
	// burst is how much of a rate may be used at once after a pause.
	burst = time.Second
	// longestQueue is how long a connection waits for its turn under a rate. One
	// that would wait longer is refused.
	longestQueue = 5 * time.Second
	// minSweep is the least number of tallies at which the unused ones are dropped.
	minSweep = 64
)

// Direction is the way that bytes travel.
type Direction uint8

// The directions, as Culvert sees them.
const (
	In Direction = iota
	Out
)

// meter counts what the clients of one rule use.
type meter struct {
	text   string
	limits Limits

	mu      sync.Mutex // It guards the fields below, and the tallies.
	tallies map[Subject]*tally
	sweepAt int
}

// tally is the use of clients that count together. It outlasts their
// connections until its debts are paid, so a reconnect gains nothing.
type tally struct {
	meter       *meter
	connections int
	arrivals    debt
	bytes       [2]debt
}

// debt is the time at which all use so far is paid for, at some rate.
type debt struct{ until time.Time }

// add returns the debt after so much more use, and the pause that it calls for.
func (d debt) add(now time.Time, amount, perSecond int) (debt, time.Duration) {
	if d.until.Before(now) {
		d.until = now
	}
	d.until = d.until.Add(time.Duration(amount) * time.Second / time.Duration(perSecond))
	return d, max(d.until.Sub(now)-burst, 0)
}

func newMeter(r Rule) *meter {
	return &meter{text: r.Text, limits: r.Limits, tallies: map[Subject]*tally{}}
}

// tallyOf must be called under the lock.
func (m *meter) tallyOf(s Subject, now time.Time) *tally {
	key := m.limits.Per.key(s)
	if t := m.tallies[key]; t != nil {
		return t
	}
	if len(m.tallies) >= m.sweepAt {
		maps.DeleteFunc(m.tallies, func(_ Subject, t *tally) bool { return t.unused(now) })
		m.sweepAt = max(2*len(m.tallies), minSweep)
	}
	m.tallies[key] = &tally{meter: m}
	return m.tallies[key]
}

func (t *tally) unused(now time.Time) bool {
	return t.connections == 0 && !t.arrivals.until.After(now) && !t.bytes[In].until.After(now) && !t.bytes[Out].until.After(now)
}

// join counts a connection, unless it is counted in the tally that it has
// already. One that is new waits for its turn under the rate.
func (m *meter) join(s Subject, has *tally, isNew bool) (t *tally, wait time.Duration, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	t = m.tallyOf(s, now)
	if t == has {
		return t, 0, nil
	}
	if m.limits.Connections > 0 && t.connections >= m.limits.Connections {
		return nil, 0, &Refusal{Rule: m.text, Reason: "has all the connections that it allows"}
	}
	if isNew && m.limits.ConnectionsPerSecond > 0 {
		var arrivals debt
		arrivals, wait = t.arrivals.add(now, 1, m.limits.ConnectionsPerSecond)
		if wait > longestQueue {
			return nil, 0, &Refusal{Rule: m.text, Reason: "has too many new connections waiting"}
		}
		t.arrivals = arrivals
	}
	t.connections++
	return t, wait, nil
}

func (t *tally) leave() {
	t.meter.mu.Lock()
	defer t.meter.mu.Unlock()
	t.connections--
}

func (t *tally) charge(direction Direction, bytes int) (pause time.Duration) {
	m := t.meter
	if m.limits.BytesPerSecond == 0 {
		return 0
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	t.bytes[direction], pause = t.bytes[direction].add(time.Now(), bytes, m.limits.BytesPerSecond)
	return pause
}
