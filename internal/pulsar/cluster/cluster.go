// Package cluster knows the brokers of a Pulsar cluster: which exist, which may
// be dialled and which answer. It opens the connections to them.
package cluster

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"culvert/internal/extra"
	"culvert/internal/memory"
	"culvert/internal/observe"
	"culvert/internal/pulsar/keepalive"
	"culvert/internal/pulsar/target"
	"culvert/internal/transport"
)

const (
	maxBrokers = 1024
	// forgetAfter is how long a broker stays allowed after the cluster last named it.
	forgetAfter = time.Hour
)

// Options describes a cluster. All but Allowed, Extra and Ledger must be set.
type Options struct {
	Seeds []target.Address
	// Allowed brokers may be dialled without the cluster having named them,
	// and then no others may.
	Allowed target.Rules
	Dial    transport.Dial
	// Extra pays for raced and repeated dials.
	Extra *extra.Budget
	// Ledger pays for the answers to health checks.
	Ledger   *memory.Ledger
	Observer *observe.Listener
	Log      *slog.Logger
}

// Cluster is safe for concurrent use.
type Cluster struct {
	Options
	interval atomic.Int64
	added    chan struct{}

	mu      sync.Mutex // It guards the map and the fields of its brokers.
	brokers map[target.Address]*broker
}

// health orders brokers by how promising they are.
type health int

const (
	up health = iota
	untried
	down
)

type broker struct {
	address target.Address
	seed    bool
	// ours is set for a broker that is known to belong to the seeds' cluster.
	// Only those are monitored, and serve clients that name no broker.
	ours   bool
	named  time.Time
	forget context.CancelFunc // It ends the monitor, and is nil until that starts.

	// took is the Duration that the slowest of the latest checks took.
	took atomic.Int64
	// heard is when a check was last answered, in Unix milliseconds.
	heard atomic.Int64
	// lingering is set while a check with the longest patience is under way.
	lingering atomic.Bool

	health  health
	since   time.Time
	problem string
	// fell is closed, and replaced, each time the broker goes down.
	fell   chan struct{}
	fellAt time.Time
}

// New returns a cluster that knows only its seeds.
func New(options Options) *Cluster {
	c := &Cluster{Options: options, added: make(chan struct{}, 1), brokers: map[target.Address]*broker{}}
	c.interval.Store(int64(keepalive.DefaultInterval))
	c.SetSeeds(options.Seeds)
	return c
}

func (c *Cluster) add(address target.Address) *broker {
	b := &broker{address: address, health: untried, problem: "not tried yet", fell: make(chan struct{})}
	c.brokers[address] = b
	return b
}

// Learn records an address that a broker has named, which allows it from now
// on. It must never be given what a client sent. Brokers also name those of
// other clusters, so ours says whether this one is known to be of ours.
func (c *Cluster) Learn(address target.Address, ours bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	b := c.brokers[address]
	if b == nil {
		if _, err := c.Allowed.Check(address); err != nil {
			return err
		}
		if len(c.brokers) >= maxBrokers {
			return errors.New("the cluster has named too many brokers")
		}
		b = c.add(address)
	}
	if ours && !b.ours {
		b.ours = true
		c.wake()
	}
	if ours == b.ours { // Only our own cluster can keep a broker among ours.
		b.named = time.Now()
	}
	return nil
}

// SetSeeds replaces the seeds with others of the same cluster. A former seed is
// forgotten like any other broker, unless the cluster names it.
func (c *Cluster) SetSeeds(seeds []target.Address) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, b := range c.brokers {
		b.seed = false
	}
	for _, seed := range seeds {
		b := c.brokers[seed]
		if b == nil {
			b = c.add(seed)
		}
		b.seed, b.ours = true, true
	}
	c.wake()
}

func (c *Cluster) wake() {
	select {
	case c.added <- struct{}{}:
	default:
	}
}

// Ours reports whether a broker is known to belong to the seeds' cluster.
func (c *Cluster) Ours(address target.Address) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	b := c.brokers[address]
	return b != nil && b.ours
}

// Run monitors our brokers until ctx ends.
func (c *Cluster) Run(ctx context.Context) {
	var monitors sync.WaitGroup
	defer monitors.Wait()
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.added:
		case <-time.After(time.Minute):
		}
		c.mu.Lock()
		for address, b := range c.brokers {
			if b.ours && b.forget == nil {
				known, forget := context.WithCancel(ctx)
				b.forget = forget
				monitors.Go(func() { c.monitor(known, b) })
			}
			if !b.seed && time.Since(b.named) > forgetAfter {
				if b.forget != nil {
					b.forget()
				}
				delete(c.brokers, address)
			}
		}
		c.mu.Unlock()
	}
}

// candidates lists our brokers: first those that answer, and among equals the seeds,
// in an order that spreads the clients.
func (c *Cluster) candidates() []target.Address {
	c.mu.Lock()
	defer c.mu.Unlock()
	var ranks [2 * (down + 1)][]target.Address
	for address, b := range c.brokers {
		if !b.ours {
			continue
		}
		rank := 2 * b.health
		if !b.seed {
			rank++
		}
		ranks[rank] = slices.Insert(ranks[rank], rand.IntN(len(ranks[rank])+1), address)
	}
	return slices.Concat(ranks[:]...)
}

// Outruns reports whether starting over at one of our brokers promises more than to
// go on with a wait that has lasted so long. Where all are merely slow it does not.
func (c *Cluster) Outruns(waited time.Duration) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, b := range c.brokers {
		if b.ours && b.health == up && 2*b.slowness() <= waited {
			return true
		}
	}
	return false
}

// Interval returns the brokers' own keep-alive interval, as far as it has shown.
func (c *Cluster) Interval() time.Duration { return time.Duration(c.interval.Load()) }

// State reports the brokers' health.
func (c *Cluster) State() observe.State {
	c.mu.Lock()
	defer c.mu.Unlock()
	var state observe.State
	for address, b := range c.brokers {
		if !b.ours {
			continue
		}
		state.Ready = state.Ready || b.health == up
		state.Brokers = append(state.Brokers, observe.Broker{
			ID: address.String(), Address: address.String(), Up: b.health == up, Since: b.since, Problem: b.problem,
		})
	}
	slices.SortFunc(state.Brokers, func(a, b observe.Broker) int { return cmp.Compare(a.ID, b.ID) })
	return state
}
