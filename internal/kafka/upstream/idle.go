package upstream

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/wire"
)

// quietAfter is how long a lane may go without an answer before the broker
// could be closing it. It is low enough for an idle limit of 1 s that we know
// nothing about, and is lowered for shorter ones.
const quietAfter = 500 * time.Millisecond

func (l *Lane) quiet() bool {
	now := l.pool.now()
	return l.purpose != Only && now.Sub(l.heard) > min(quietAfter, l.pool.config.Topology.IdleLimit(now)/3)
}

func (l *Lane) needsPing() bool { return l.isOpen() && len(l.flying) == 0 && l.quiet() }

// Warm pings a quiet lane that has nothing in flight.
func (l *Lane) Warm() {
	if l.needsPing() {
		l.ping()
	}
}

// ping sends ApiVersions, which needs no permission and changes nothing. The
// answer restarts the broker's idle timer, so a write that waits for it cannot
// cross a close. Its absence reveals a connection that a NAT forgot.
func (l *Lane) ping() { l.write(l.newPing()) }

func (l *Lane) newPing() *Request {
	as := l.pool.config.Identity
	req := as.Software.VersionsRequest(l.conn.Versions.Version)
	r := &Request{API: wire.APIOf(req), Limit: l.pool.patience(), Need: Expendable, Handler: pong{l.pool}}
	r.Message = wire.NewRequest(r.API, as.ClientID)
	r.Message.B = req.AppendTo(r.Message.B)
	return r
}

type pong struct{ pool *Pool }

func (p pong) Answered(wire.Body) (time.Duration, error) {
	p.pool.settled(true)
	return 0, nil
}

func (pong) Lost(Loss) {}

// carriesNothing reports whether no more than a ping is due an answer next.
func (l *Lane) carriesNothing() bool {
	return len(l.flying) == 0 || l.flying[0].API.Key == kmsg.ApiVersions.Int16()
}

func (l *Lane) carriesOnlyPings() bool { return len(l.flying) <= 1 && l.carriesNothing() }

// learnIdleLimit tells the topology of a close that could be the broker's idle
// timer, which also runs while a request is parked.
func (l *Lane) learnIdleLimit() {
	now := l.pool.now()
	if l.carriesNothing() {
		l.pool.config.Topology.ClosedAfter(now.Sub(l.heard), now)
	} else if l.flying[0].Wait > 0 {
		l.pool.config.Topology.ClosedAfter(now.Sub(l.flying[0].sent), now)
	}
}
