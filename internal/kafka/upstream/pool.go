// Package upstream keeps one client's connections to brokers, called lanes. A
// lane dials, logs in, pipelines requests and watches for silence. When it
// fails, it reports for each request whether the frame left. It never sends
// anything twice; that decision belongs to package route.
//
// Everything here runs under the client's serial.Lock.
package upstream

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"culvert/internal/kafka/serial"
	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/wire"
	"culvert/internal/memory"
	"culvert/internal/observe"
	"culvert/internal/transport"
)

// RaceAfter is how long a broker is waited for when another would do as well.
const RaceAfter = 250 * time.Millisecond

// ErrRefused marks a login that a broker has turned down. It ends the client's
// connection, where any other failure ends only the lane.
var ErrRefused = errors.New("the broker refused the login")

// Config is what lanes need from their client. Its fields may change between steps.
type Config struct {
	Lock     *serial.Lock
	Topology *topology.Topology
	Dial     transport.Dial
	// Timeout bounds each step of opening a lane, a ping, and a pause in mid-frame.
	Timeout time.Duration
	// Responses pays for the frames that hold records.
	Responses *memory.Ledger
	Observer  *observe.Client

	ClientID string
	Software wire.Software
	// Login, if not nil, runs on each new lane, outside the lock. It runs again
	// between requests once 70% of a lifetime other than zero has passed (KIP-368).
	Login func(ctx context.Context, conn *wire.Conn) (lifetime time.Duration, err error)

	// Fatal ends the client's connection.
	Fatal func(error)
}

// Purpose tells apart the lanes to one broker. A broker serves one request at
// a time on a connection, so whatever may wait there needs a lane of its own.
type Purpose uint8

// The purposes. Those from Fetch on carry records.
const (
	Main     Purpose = iota
	Spare            // for requests that any broker takes, while main lanes are stuck
	Fetch            // parked sub-fetches
	Overflow         // a second sub-fetch, while the first is parked
	Share            // a share session, which ends with its connection
)

// Pool is the lanes of one client.
type Pool struct {
	Config
	// Changed is called when Any may have a different answer.
	Changed func()

	lanes    []*Lane
	running  sync.WaitGroup
	watchdog *serial.Task
	spread   uint32

	nextRace    time.Time // before it, Any starts nothing new
	failedOpens int       // in a row
}

// NewPool returns a Pool without lanes.
func NewPool(config Config) *Pool {
	p := &Pool{Config: config, spread: rand.Uint32()}
	p.watchdog = p.Lock.NewTask(func() {
		for _, l := range p.lanes {
			l.watch()
		}
	})
	return p
}

// Existing returns the lane to a broker for a purpose, or nil.
func (p *Pool) Existing(broker int32, purpose Purpose) *Lane {
	for _, l := range p.lanes {
		if l.broker.ID == broker && l.purpose == purpose {
			return l
		}
	}
	return nil
}

// Lane returns the lane to a broker for a purpose, and starts opening it if
// there is none.
func (p *Pool) Lane(broker *topology.Broker, purpose Purpose) *Lane {
	l := p.Existing(broker.ID, purpose)
	if l == nil {
		l = newLane(p, broker, purpose)
		p.lanes = append(p.lanes, l)
		p.running.Add(1)
		go l.run()
		l.watch()
	}
	return l
}

// Any returns a lane that can take a request now. If there is none, it sets
// about getting one and says when to ask again, at which time it tries a
// further broker. So only dials and pings race, never the request.
func (p *Pool) Any(repeatable bool) (lane *Lane, again time.Time) {
	for _, l := range p.lanes {
		if l.takesAny() && l.Ready(repeatable) && (lane == nil || l.Load() < lane.Load()) {
			lane = l
		}
	}
	if now := p.Lock.Now(); lane == nil && !now.Before(p.nextRace) {
		p.nextRace = now.Add(RaceAfter)
		p.race()
	}
	return lane, p.nextRace
}

// takesAny rules out a seed's lane once a listed broker answers. No probe
// watches the seed from then on, so its silence would go unnoticed.
func (l *Lane) takesAny() bool {
	return l.purpose <= Spare && (!l.broker.IsSeed() || !l.pool.Topology.Snapshot().ListedUp())
}

func (p *Pool) race() {
	for _, l := range p.lanes {
		if l.takesAny() && l.Warm() {
			return
		}
	}
	candidates := p.Topology.Snapshot().Candidates(p.spread)
	for _, seeds := range []bool{false, true} {
		for _, purpose := range []Purpose{Main, Spare} {
			for _, b := range candidates {
				// A seed that has not just answered a probe is the last resort.
				if (b.IsSeed() && b.Health != topology.Up) == seeds && p.Existing(b.ID, purpose) == nil {
					p.Lane(b, purpose)
					return
				}
			}
		}
	}
}

// settled notes the end of a dial or a ping. One failure is followed up at
// once; a run of them at the pace of the race.
func (p *Pool) settled(ok bool) {
	if p.failedOpens++; ok {
		p.failedOpens = 0
	}
	if p.failedOpens <= 1 {
		p.nextRace = time.Time{}
	}
	p.Changed()
}

// Close closes all lanes and waits for their goroutines. Nothing may be sent
// from then on.
func (p *Pool) Close() {
	for _, l := range p.lanes {
		l.Retire()
	}
	p.Lock.Outside(p.running.Wait)
}
