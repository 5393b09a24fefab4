package upstream

import (
	"fmt"
	"slices"
	"time"

	"culvert/internal/clock"
	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/wire"
)

const (
	// suspectAfter is the silence, beyond a request's own wait, that asks for a
	// probe. During a very long wait one is asked for after longWait already.
	suspectAfter = time.Second
	longWait     = 10 * time.Second
	// glance is how often a late request is looked at. Progress is dated by when
	// it is seen, so a broker that stops in mid-frame gains that much time.
	glance = suspectAfter / 4
	// maxThrottle bounds how far a throttle stretches deadlines.
	maxThrottle = 10 * time.Minute
	// smallWrite is what a socket takes at once, so that writing it is no sign of life.
	smallWrite = 4 << 20
)

// progress is when the oldest request in flight, or else the dial, last got anywhere.
type progress struct {
	at       clock.Instant
	received int64
	written  int64
	probedAt clock.Instant // The silence last asked for a probe then.
}

// takeTurn starts the clock of the oldest request in flight.
func (l *Lane) takeTurn() {
	now, r := l.pool.now(), l.flying[0]
	l.progress = progress{at: now, received: l.conn.Reader.Received(), written: r.end}
	if written := l.conn.Writer.Written(); r.end-written > smallWrite {
		l.progress.written = written
	}
	l.pool.watchdog.RunAt(now.Add(min(r.Wait+glance, longWait)))
}

func (l *Lane) noteProgress() {
	received, written := l.conn.Reader.Received(), min(l.conn.Writer.Written(), l.flying[0].end)
	if received > l.progress.received || written > l.progress.written || l.conn.Reader.Paused() {
		l.progress = progress{at: l.pool.now(), received: received, written: max(written, l.progress.written)}
	}
}

// silence returns how long the broker has owed us bytes, and how much of that
// it was asked to wait.
func (l *Lane) silence() (silence, wait time.Duration) {
	since := max(l.progress.at, l.muted)
	switch {
	case len(l.flying) > 0:
		return l.pool.now().Sub(since), l.flying[0].Wait
	case l.Opening():
		return l.pool.now().Sub(since), 0
	}
	return 0, 0
}

func (l *Lane) overdue() bool {
	silence, wait := l.silence()
	return silence >= min(wait+suspectAfter, longWait)
}

// Stuck reports whether a probe has found the lane's broker down, and the lane
// shows nothing to the contrary.
func (l *Lane) Stuck() bool {
	b := l.pool.config.Topology.Snapshot().Broker(l.broker.ID)
	switch silence, wait := l.silence(); {
	case b != nil && !b.Health.Down():
		return false
	case b != nil && b.Health == topology.Unreachable && !l.Opening():
		return silence >= wait+suspectAfter // It may turn away only new connections.
	default:
		return l.Opening() || l.overdue()
	}
}

// Serves reports whether the lane is open and not stuck.
func (l *Lane) Serves() bool { return l.isOpen() && !l.Stuck() }

// needsAtMost reports whether no request in flight has a greater need.
func (l *Lane) needsAtMost(need Need) bool {
	return !slices.ContainsFunc(l.flying, func(r *Request) bool { return r.Need < need })
}

// isSurplus reports whether the lane is idle, and was inherited and has found no use, or
// leads to a seed that listed brokers have replaced.
func (l *Lane) isSurplus() bool {
	return l.state == open && l.Load() == 0 &&
		(l.spare || l.purpose <= Spare && l.broker.IsSeed() && l.pool.config.Topology.Snapshot().ListedUp())
}

func (l *Lane) watchSurplus() {
	if until := l.heard.Add(surplusFor); l.pool.now().Before(until) {
		l.pool.watchdog.RunAt(until)
	} else {
		l.Retire()
	}
}

// watch asks for probes while the lane is silent, and ends it once its requests allow.
func (l *Lane) watch() {
	if l.isSurplus() {
		l.watchSurplus()
	}
	if l.life.Ended() || !l.Opening() && len(l.flying) == 0 {
		return
	}
	if len(l.flying) > 0 {
		l.noteProgress()
	}
	now := l.pool.now()
	silence, wait := l.silence()
	l.actOnSilence(silence, wait)
	if !l.life.Ended() && l.overdue() && now.Sub(l.progress.probedAt) >= min(wait+suspectAfter, longWait) {
		l.progress.probedAt = now
		l.broker.Suspect()
	}
	pause := min(max(wait-silence, 0)+glance, longWait)
	if l.Stuck() || now.Sub(l.progress.probedAt) <= l.pool.patience() {
		pause = glance // A verdict is in, or on its way.
	}
	l.pool.watchdog.RunAt(now.Add(pause))
}

// actOnSilence ends a lane whose requests have nothing to gain from a longer wait.
func (l *Lane) actOnSilence(silence, wait time.Duration) {
	brokers := l.pool.config.Topology.Snapshot()
	broker, expendable := brokers.Broker(l.broker.ID), l.Stuck() && l.needsAtMost(Expendable)
	switch {
	case l.isPastLimit(silence) && l.carriesNothing() && silence >= wire.LoginTime:
		l.cancel(errDropped)
	case l.isPastLimit(silence) && !l.carriesNothing():
		l.cancel(errSilent)
	case expendable && l.outwaits(broker) && (l.carriesOnlyPings() || !brokers.HasBetter(broker, max(silence, l.pool.config.Timeout))):
		// To end the lane would help no request.
		l.returnHeld(Loss{Silence: true, Err: errSilent})
	case expendable, len(l.flying) > 0 && silence >= wait+l.pool.patience() && l.needsAtMost(Abandoned):
		l.cancel(errSilent)
	case broker != nil && broker.Outruns(silence):
		l.actOnOwnSilence(broker, silence)
	}
}

// outwaits reports whether the lane may stay although its broker is silent. An open one
// does so only while the broker may be merely slow. One that has paused for longer
// would answer from what it knew before, and direct clients have given their connections up.
func (l *Lane) outwaits(broker *topology.Broker) bool {
	return broker != nil && broker.Health == topology.Silent && (l.Opening() || broker.MayBeSlow(l.pool.now()))
}

// actOnOwnSilence is for a lane whose broker answers probes quickly, so that the
// fault probably lies with the connection.
func (l *Lane) actOnOwnSilence(broker *topology.Broker, silence time.Duration) {
	switch {
	case clock.At(broker.Since).After(l.progress.at) && l.overdue() && l.needsAtMost(Expendable):
		l.cancel(errSilent) // The broker has come back without it.
	case l.isPastLimit(silence) && silence >= longWait:
		l.cancel(errDropped)
	case l.isPastLimit(silence):
		l.replace(errDropped)
	case l.state == dialling && silence >= l.pool.patience():
		l.replace(fmt.Errorf("%w: %w", errSilent, wire.NoAnswer(l.pool.patience())))
	}
}

// isPastLimit reports whether a silence is beyond the Limit of the oldest request in flight.
func (l *Lane) isPastLimit(silence time.Duration) bool {
	return len(l.flying) > 0 && l.flying[0].Limit > 0 && silence >= l.flying[0].Limit
}

// replace ends the lane if there is credit for the one that will take its place.
func (l *Lane) replace(cause error) {
	granted := l.pool.config.Extra.Spend()
	if granted {
		l.cancel(cause)
	}
}
