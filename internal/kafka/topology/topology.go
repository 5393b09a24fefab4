// Package topology knows the cluster: its brokers and their health, leaders and
// coordinators. It learns from the answers that clients get and from its own
// probes, so it works without credentials. It only routes, and never answers a
// client.
//
// Routes hold broker ids. An id becomes an address at the moment of use, from
// an immutable Snapshot, and no read takes a lock.
package topology

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"culvert/internal/ending"
	"culvert/internal/kafka/wire"
	"culvert/internal/observe"
	"culvert/internal/transport"
)

// Options configures a Topology.
type Options struct {
	Seeds []string
	Dial  transport.Dial
	// Timeout is how long a probe may take before its broker counts as silent.
	Timeout time.Duration
	// ClusterID, if set, is the only cluster that is ever served.
	ClusterID string
	// Login gives a connection Culvert's own identity. It is nil when Culvert
	// has none. Probes never use it.
	Login    func(context.Context, *wire.Conn) error
	Observer *observe.Listener
	Log      *slog.Logger
}

// Topology is what one listener knows about its cluster.
type Topology struct {
	options  Options
	snapshot atomic.Pointer[Snapshot]
	// controller stands outside the snapshot, since under KRaft each answer names another.
	controller atomic.Int32

	mu        sync.Mutex // It serialises changes to the snapshot.
	seedsMade int32

	routes
	idle      idleLimit
	discovery discovery
	absences  absences
}

// New returns a Topology that knows only the seeds.
func New(options Options) *Topology {
	options.Observer = cmp.Or(options.Observer, new(observe.Listener))
	t := &Topology{options: options}
	s := &Snapshot{ClusterID: options.ClusterID, Era: new(ending.Signal), changed: make(chan struct{})}
	t.snapshot.Store(s)
	t.controller.Store(NoBroker)
	t.forgetRoutes()
	t.SetSeeds(options.Seeds)
	return t
}

// SetSeeds replaces the seeds. Those that stay keep their health and their lanes.
func (t *Topology) SetSeeds(seeds []string) {
	t.update(func(s *Snapshot) {
		s.Brokers = slices.DeleteFunc(s.Brokers, func(b Broker) bool { return b.IsSeed() && !slices.Contains(seeds, b.Address) })
		for _, seed := range seeds {
			if !slices.ContainsFunc(s.Brokers, func(b Broker) bool { return b.IsSeed() && b.Address == seed }) {
				t.seedsMade++
				s.Brokers = slices.Insert(s.Brokers, 0, newBroker(NoBroker-t.seedsMade, seed))
			}
		}
	})
}

// Snapshot returns the current view of the brokers.
func (t *Topology) Snapshot() *Snapshot { return t.snapshot.Load() }

// Controller returns the broker that Metadata last named as such, or NoBroker.
func (t *Topology) Controller() int32 { return t.controller.Load() }

// Await returns the first snapshot that satisfies ready.
func (t *Topology) Await(ctx context.Context, ready func(*Snapshot) bool) (*Snapshot, error) {
	for {
		s := t.Snapshot()
		if ready(s) {
			return s, nil
		}
		select {
		case <-s.changed:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// update publishes a changed copy of the snapshot.
func (t *Topology) update(change func(*Snapshot)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	old := t.Snapshot()
	s := *old
	s.Brokers, s.changed = slices.Clone(old.Brokers), make(chan struct{})
	change(&s)
	t.snapshot.Store(&s)
	close(old.changed)

	// Waits end only now, so that whoever they wake sees the reason.
	if s.Era != old.Era {
		old.Era.End(context.Canceled)
	}
	for _, before := range old.Brokers {
		if after := s.Broker(before.ID); after == nil || after.monitor != before.monitor {
			before.Alive.End(fmt.Errorf("broker %s has left %s", before.Name(), before.Address))
		}
	}
}
