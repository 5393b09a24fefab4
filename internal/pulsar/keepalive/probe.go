package keepalive

import (
	"time"

	"culvert/internal/pulsar/link"
)

// probeStep is the sampling period during a probe, and so also the least time
// between two probes' pings.
const probeStep = 25 * time.Millisecond

// Terms say when a probe gives its peer up.
type Terms struct {
	// Patience is how long the peer has to answer.
	Patience time.Duration
	// Firm counts the time in which we are not reading, when the peer's answer
	// cannot be seen. It is for a peer that has very likely reconnected.
	Firm bool
}

// probe is an urgent question whether the peer lives.
type probe struct {
	Terms
	answered chan struct{}
	sent     bool
	// age is the time that the peer has had, and quiet the time since its last sign of life.
	age, quiet time.Duration
	// backlogged is set once reading has paused, after which bytes may be of any age.
	backlogged bool
}

// advance accounts for what has happened between two samples.
func (p *probe) advance(before, now link.Signs, elapsed time.Duration) {
	p.age, p.quiet = p.age+elapsed, p.quiet+elapsed
	p.backlogged = p.backlogged || now.Paused
	switch {
	case now.Paused && !p.Firm:
		p.age, p.quiet = 0, 0
	case p.heard(before, now) || now.Drained != before.Drained:
		p.quiet = 0
	}
}

func (p *probe) heard(before, now link.Signs) bool {
	return now.Received != before.Received && (!p.Firm || !p.backlogged)
}

// alive accepts other bytes than a PONG only late in the probe, because early
// ones may have left the peer before it died.
func (p *probe) alive(before, now link.Signs) bool {
	return now.Pongs != before.Pongs || p.heard(before, now) && p.age >= p.Patience
}

func (p *probe) dead() bool { return p.age >= p.Patience && p.quiet >= p.Patience/2 }
