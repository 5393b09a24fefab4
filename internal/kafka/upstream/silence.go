package upstream

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/wire"
)

const (
	// quietAfter is how long a lane may go without an answer before the broker
	// could be closing it. It is low enough for an idle limit of 1 s that we
	// know nothing about, and is lowered for shorter ones.
	quietAfter = 500 * time.Millisecond
	// suspectAfter is the silence, beyond a request's own wait, that asks for a
	// probe. During a very long wait one is asked for after longWait already.
	suspectAfter = time.Second
	longWait     = 10 * time.Second
	// glance is how soon an overdue request is looked at. Progress is dated by
	// when it is seen, so a broker that stops in mid-frame gains that much time.
	glance = suspectAfter / 4
	// maxThrottle bounds how far a throttle stretches deadlines.
	maxThrottle = 10 * time.Minute
)

func (l *Lane) quiet() bool {
	now := l.pool.Lock.Now()
	return now.Sub(l.heard) > min(quietAfter, l.pool.Topology.IdleLimit(now)/3)
}

// Warm pings a quiet lane that has nothing in flight, and reports whether it
// did. The answer restarts the broker's idle timer, so a write that waits for
// it cannot cross a close. Its absence reveals a connection that a NAT forgot.
func (l *Lane) Warm() bool {
	needed := l.open && len(l.flying) == 0 && l.quiet()
	if needed {
		l.ping()
	}
	return needed
}

// ping sends ApiVersions, which needs no permission and changes nothing.
func (l *Lane) ping() {
	req := l.pool.Software.VersionsRequest(l.conn.Versions.Version)
	r := &Request{API: wire.APIOf(req), Limit: l.pool.Timeout, Handler: pong{l.pool}}
	r.Message = wire.NewRequest(r.API, l.pool.ClientID)
	r.Message.B = req.AppendTo(r.Message.B)
	l.write(r)
}

type pong struct{ pool *Pool }

func (p pong) Answered(wire.Body) (time.Duration, error) {
	p.pool.settled(true)
	return 0, nil
}

func (pong) Lost(Loss) {}

func isPing(r *Request) bool { return r.API.Key == kmsg.ApiVersions.Int16() }

// closedAsIdle reports whether a close looks like the broker's idle timer, and
// lets the topology learn the limit. The timer also runs while a request is parked.
func (l *Lane) closedAsIdle() bool {
	now, since := l.pool.Lock.Now(), l.heard
	idle := len(l.flying) == 0 || isPing(l.flying[0])
	if !idle && l.flying[0].Wait == 0 {
		return false
	} else if !idle {
		since = l.flying[0].sent
	}
	l.pool.Topology.ClosedAfter(now.Sub(since), now)
	return idle
}

// progress is when the oldest request in flight last got anywhere.
type progress struct {
	at       time.Time
	received int64
	written  int64
}

// takeTurn starts the clock of the oldest request in flight.
func (l *Lane) takeTurn() {
	now, r := l.pool.Lock.Now(), l.flying[0]
	l.progress = progress{at: now, received: l.conn.Reader.Received(), written: r.end}
	if written := l.conn.Writer.Written(); r.end-written > smallWrite {
		l.progress.written = written
	}
	l.pool.watchdog.By(now.Add(min(r.Wait+glance, longWait, r.Limit)))
}

// smallWrite is what a socket takes at once, so that writing it is no sign of life.
const smallWrite = 4 << 20

// watch asks for a probe while the lane is silent, and ends it at the limit.
func (l *Lane) watch() {
	watchdog, now := l.pool.watchdog, l.pool.Lock.Now()
	since, wait := l.heard, time.Duration(0)
	switch {
	case l.ctx.Err() != nil, l.conn != nil && len(l.flying) == 0:
		return
	case l.conn != nil:
		r := l.flying[0]
		received, written := l.conn.Reader.Received(), min(l.conn.Writer.Written(), r.end)
		if received > l.progress.received || written > l.progress.written || l.conn.Reader.Paused() {
			l.progress = progress{at: now, received: received, written: max(written, l.progress.written)}
		}
		if since, wait = l.progress.at, r.Wait; l.muted.After(since) {
			since = l.muted
		}
		if watchdog.Reached(since.Add(r.Limit)) {
			l.giveUp(r)
			return
		}
		watchdog.Reached(since.Add(wait + glance))
	}
	if watchdog.Reached(since.Add(min(wait+suspectAfter, longWait))) {
		l.broker.Suspect()
		watchdog.By(now.Add(min(wait+suspectAfter, longWait)))
	}
}

func (l *Lane) giveUp(oldest *Request) {
	if isPing(oldest) {
		l.end(errDropped)
	} else {
		l.end(errSilent)
	}
}
