package upstream

import (
	"cmp"
	"slices"
	"time"

	"culvert/internal/clock"
	"culvert/internal/kafka/topology"
)

// RaceAfter is how long a broker is waited for when another would do as well.
const RaceAfter = 250 * time.Millisecond

// maxDoubted bounds the brokers that are avoided, and so the lanes that doubt opens.
const maxDoubted = 2

// choice is what decides among brokers when any of them would do.
type choice struct {
	spread   uint32
	nextRace clock.Instant // Any starts nothing new before then.
	doubted  []int32       // These may hold old metadata. The latest is last.
}

// Any returns a lane that can take a request now, by preference one to home.
// If there is none, it sets about getting one and says when to ask again, at
// which time it tries a further broker. So only dials and pings race here.
func (p *Pool) Any(repeatable bool, home int32) (lane *Lane, again clock.Instant) {
	var coming *Lane
	for _, l := range p.lanes {
		switch {
		case !l.takesAny():
		case l.Ready(repeatable):
			if lane == nil || p.compare(l, lane, home) < 0 {
				lane = l
			}
		case l.Opening() && p.doubt(l.Broker()) == 0 && p.now().Sub(l.heard) < RaceAfter:
			coming = l
		}
	}
	switch {
	case lane != nil && coming != nil && p.doubt(lane.Broker()) > 0:
		return nil, coming.heard.Add(RaceAfter)
	case lane == nil && !p.now().Before(p.choice.nextRace):
		p.choice.nextRace = p.now().Add(RaceAfter)
		p.race(home)
	}
	return lane, p.choice.nextRace
}

// compare puts the better lane for Any first.
func (p *Pool) compare(a, b *Lane, home int32) int {
	return cmp.Or(p.rank(a.Broker(), home)-p.rank(b.Broker(), home), a.Load()-b.Load())
}

func (p *Pool) rank(broker, home int32) int {
	if broker == home && p.doubt(broker) == 0 {
		return -1
	}
	return p.doubt(broker)
}

// doubt is zero for a broker that is not in doubt, and highest for the latest.
func (p *Pool) doubt(broker int32) int { return slices.Index(p.choice.doubted, broker) + 1 }

// Doubt steers Any away from a broker whose metadata has not helped, and makes
// sure that there is a lane to another.
func (p *Pool) Doubt(broker int32) {
	c := &p.choice
	c.doubted = append(slices.DeleteFunc(c.doubted, func(id int32) bool { return id == broker }), broker)
	c.doubted = c.doubted[max(len(c.doubted)-maxDoubted, 0):]
	if slices.ContainsFunc(p.lanes, func(l *Lane) bool { return l.takesAny() && p.doubt(l.Broker()) == 0 }) {
		return
	}
	for _, b := range p.config.Topology.Snapshot().Candidates(c.spread) {
		if b.Listed() && p.doubt(b.ID) == 0 {
			p.laneBeside(b, Main)
			return
		}
	}
}

// takesAny rules out a broker that is down while others do better, and one that
// is not listed. That goes for a seed once a listed broker answers, since no
// probe watches the seed from then on, unless the client has only just logged in there.
func (l *Lane) takesAny() bool {
	brokers := l.pool.config.Topology.Snapshot()
	b := brokers.Broker(l.broker.ID)
	switch {
	case l.purpose > Spare, b == nil:
		return false
	case !b.Listed() && !b.IsSeed():
		return false
	case b.IsSeed() && brokers.ListedUp() && !l.spare:
		return false
	case b.Health == topology.Silent:
		return !brokers.HasBetter(b, l.pool.config.Timeout)
	}
	return !b.Health.Down() || !brokers.Ready()
}

// race pings one quiet lane, or else opens one more.
func (p *Pool) race(home int32) {
	if i := slices.IndexFunc(p.lanes, func(l *Lane) bool { return l.takesAny() && l.needsPing() }); i >= 0 {
		p.lanes[i].ping()
		return
	}
	if slices.ContainsFunc(p.lanes, (*Lane).isWorthTheWait) {
		return
	}
	candidates := p.config.Topology.Snapshot().Candidates(p.choice.spread)
	slices.SortStableFunc(candidates, func(a, b *topology.Broker) int { return p.rank(a.ID, home) - p.rank(b.ID, home) })
	for _, seeds := range []bool{false, true} {
		for _, purpose := range []Purpose{Main, Spare} {
			for _, b := range candidates {
				// A seed that has not just answered a probe is the last resort.
				if (b.IsSeed() && b.Health != topology.Up) == seeds && p.Existing(b.ID, purpose) == nil {
					p.enterRace(b, purpose)
					return
				}
			}
		}
	}
}

// enterRace opens a lane for Any. That is an extra attempt if another lane will
// be ready as soon as its broker gets round to it.
func (p *Pool) enterRace(broker *topology.Broker, purpose Purpose) {
	if slices.ContainsFunc(p.lanes, func(l *Lane) bool { return l.takesAny() && !l.isParked() }) {
		p.laneBeside(broker, purpose)
	} else {
		p.Lane(broker, purpose)
	}
}

// isWorthTheWait reports whether the lane will probably be free for Any before a new one is.
func (l *Lane) isWorthTheWait() bool {
	since := l.heard
	if len(l.flying) > 0 {
		since = l.flying[0].sent
	}
	waited := max(l.pool.now().Sub(since), RaceAfter)
	return l.takesAny() && !l.isParked() && !l.pool.config.Topology.Snapshot().AnyOutruns(waited)
}

// isParked reports whether the broker may rightly hold one of the lane's requests.
func (l *Lane) isParked() bool {
	return slices.ContainsFunc(l.flying, func(r *Request) bool { return r.Wait > 0 })
}
