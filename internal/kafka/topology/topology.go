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

	"culvert/internal/kafka/wire"
	"culvert/internal/observe"
	"culvert/internal/transport"
)

// Options configures a Topology.
type Options struct {
	Seeds []string
	Dial  transport.Dial
	// Timeout bounds a probe, and each step of opening a connection.
	Timeout time.Duration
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
	mu       sync.Mutex // serialises changes to the snapshot

	routes
	idle      idleLimit
	discovery discovery
}

// New returns a Topology that knows only the seeds.
func New(options Options) *Topology {
	options.Observer = cmp.Or(options.Observer, new(observe.Listener))
	t := &Topology{options: options}
	s := &Snapshot{Controller: NoBroker, changed: make(chan struct{})}
	for i, seed := range slices.Backward(options.Seeds) {
		s.Brokers = append(s.Brokers, newBroker(NoBroker-1-int32(i), seed))
	}
	t.snapshot.Store(s)
	return t
}

// Snapshot returns the current view of the brokers.
func (t *Topology) Snapshot() *Snapshot { return t.snapshot.Load() }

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
	for _, before := range old.Brokers {
		switch after := s.Broker(before.ID); {
		case after == nil || after.monitor != before.monitor:
			before.end(fmt.Errorf("broker %s has left %s", before.Name(), before.Address))
		case after.Health == Down:
			after.end(after.Problem)
		}
	}
}
