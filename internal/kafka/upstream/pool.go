// Package upstream keeps one client's connections to brokers, called lanes. A
// lane dials, logs in, checks its broker's cluster, pipelines requests and
// watches for silence. When it fails, it reports for each request whether the
// frame left. It never sends anything twice; that is for its callers to decide.
//
// Everything here runs under the client's serial.Lock.
package upstream

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"culvert/internal/clock"
	"culvert/internal/ending"
	"culvert/internal/extra"
	"culvert/internal/kafka/serial"
	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/wire"
	"culvert/internal/memory"
	"culvert/internal/observe"
	"culvert/internal/transport"
)

// ErrBarred is wrapped by the reasons for which a client can open no further
// lane: a broker has refused its login, or its cluster has been replaced.
var ErrBarred = errors.New("the client must connect again")

var errReplaced = fmt.Errorf("%w: its cluster was replaced by another", ErrBarred)

// Config is what lanes need from their client.
type Config struct {
	Lock     *serial.Lock
	Topology *topology.Topology
	Dial     transport.Dial
	// Timeout is the least that a dial or a ping is given.
	Timeout time.Duration
	// Extra pays for the lanes that are opened while another may yet do.
	Extra *extra.Budget
	// Responses pays for the brokers' answers.
	Responses *memory.Ledger
	// Splices tells that records can reach the client without a copy.
	Splices  bool
	Observer *observe.Client
	// Identity is the client's, which may change between steps.
	Identity *wire.Identity
	Client   Client
}

// Client is the connection that the lanes belong to.
type Client interface {
	// Login runs on each new lane, outside the lock. It runs again between
	// requests once 70% of a lifetime other than zero has passed (KIP-368).
	Login(ctx context.Context, conn *wire.Conn) (lifetime time.Duration, err error)
	// LanesChanged is called when a lane has opened, closed or become idle.
	LanesChanged()
	// Barred is called once, with an error that wraps ErrBarred. The open lanes
	// go on working.
	Barred(error)
	// Close is called when a broker lacks a version that the client uses.
	Close(error)
}

// Purpose tells apart the lanes to one broker. A broker serves one request at
// a time on a connection, so whatever may wait there needs a lane of its own.
type Purpose uint8

// The purposes. Those from Fetch on carry records.
const (
	Main     Purpose = iota
	Spare            // for requests that any broker takes, while main lanes are busy
	Fetch            // for parked sub-fetches
	Overflow         // for a second sub-fetch, while the first is parked
	Share            // for a share session, which ends with its connection
	Only             // for everything, since the client can have no other lane
)

// Pool is the lanes of one client.
type Pool struct {
	config   Config
	lanes    []*Lane
	running  sync.WaitGroup
	watchdog *serial.Task

	era      *ending.Signal // This is the era of the first lane, or nil before it.
	onEraEnd ending.Watch
	barred   error

	failedOpens int           // So many dials or pings have failed in a row.
	dialTook    time.Duration // The latest dial that succeeded took so long.
	choice      choice
}

// NewPool returns a Pool without lanes.
func NewPool(config Config) *Pool {
	p := &Pool{config: config, choice: choice{spread: rand.Uint32()}}
	p.watchdog = config.Lock.NewTask(serial.Watching, func() {
		for _, l := range p.lanes {
			l.watch()
		}
	})
	return p
}

func (p *Pool) now() clock.Instant { return p.config.Lock.Now() }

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
	if l := p.Existing(broker.ID, purpose); l != nil {
		return l
	}
	if p.failedOpens == 0 {
		p.config.Extra.Earn()
	}
	return p.open(broker, purpose)
}

// laneBeside opens a lane that only may be quicker than another, if there is credit.
func (p *Pool) laneBeside(broker *topology.Broker, purpose Purpose) {
	if p.Existing(broker.ID, purpose) != nil {
		return
	}
	granted := p.config.Extra.Spend()
	if granted {
		p.open(broker, purpose)
	}
}

func (p *Pool) open(broker *topology.Broker, purpose Purpose) *Lane {
	l := newLane(p, broker, purpose)
	if p.barred != nil {
		l.cancel(p.barred) // Each attempt would be one more failed login.
	}
	p.lanes = append(p.lanes, l)
	p.running.Add(1)
	go l.run(*p.config.Identity)
	l.watch()
	return l
}

// patience is how long a dial or a ping may take. It grows after failures, so
// that a slow broker is reached in the end and is not dialled over and over.
func (p *Pool) patience() time.Duration {
	const maxDoublings = 3
	return max(p.config.Timeout<<min(p.failedOpens, maxDoublings), 2*p.dialTook)
}

// settled notes the end of a dial or a ping. One failure is followed up at
// once; a run of them at the pace of the race.
func (p *Pool) settled(ok bool) {
	p.failedOpens++
	if ok {
		p.failedOpens = 0
	}
	if p.failedOpens <= 1 {
		p.choice.nextRace = 0
	}
	p.config.Client.LanesChanged()
}

// joinEra ties the client to the cluster of its first lane. What it knows of
// offsets, groups and producer ids means nothing in another.
func (p *Pool) joinEra(clusterID string) error {
	now := p.config.Topology.Snapshot()
	if p.era == nil {
		p.era = now.Era
		p.onEraEnd.Start(p.era, func() { go p.config.Lock.Do(func() { p.bar(errReplaced) }) })
	}
	if p.era != now.Era || clusterID != "" && clusterID != now.ClusterID {
		return errReplaced
	}
	return nil
}

func (p *Pool) bar(cause error) {
	if p.barred == nil {
		p.barred = cause
		p.config.Client.Barred(cause)
	}
}

// Splices reports whether records can reach the brokers without a copy, as far as the open lanes show.
func (p *Pool) Splices() bool {
	return slices.ContainsFunc(p.lanes, func(l *Lane) bool { return l.conn != nil && l.conn.Writer.Splices() })
}

// Barred reports whether the client can open no further lane.
func (p *Pool) Barred() bool { return p.barred != nil }

// Close closes all lanes and waits for their goroutines. Nothing may be sent
// from then on.
func (p *Pool) Close() {
	for _, l := range p.lanes {
		l.Retire()
	}
	p.config.Lock.Outside(p.running.Wait)
	p.onEraEnd.Stop()
}
