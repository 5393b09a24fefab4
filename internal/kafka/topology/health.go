package topology

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"culvert/internal/kafka/wire"
	"culvert/internal/observe"
)

const (
	// probeEvery is the pause between probes of a broker that answers, and
	// reviveEvery of one that does not.
	probeEvery  = 10 * time.Second
	reviveEvery = 500 * time.Millisecond
	// probeGap is the least pause, however many clients have suspicions.
	probeGap = 250 * time.Millisecond
)

// monitor is the link between all clients and the one goroutine that probes a
// broker at one address.
type monitor struct {
	wakeup    chan struct{}
	suspected atomic.Bool
	heard     atomic.Int64 // when some connection last got an answer, in Unix milliseconds
}

func newMonitor() *monitor { return &monitor{wakeup: make(chan struct{}, 1)} }

func (m *monitor) wake() {
	select {
	case m.wakeup <- struct{}{}:
	default:
	}
}

// Suspect asks for a probe. Only that probe can mark the broker down, so what
// goes wrong for one client harms no other.
func (b *Broker) Suspect() {
	b.monitor.suspected.Store(true)
	b.monitor.wake()
}

// Heard notes an answer from the broker. A broker that serves the connections
// it has is not down, even if it takes no new one.
func (b *Broker) Heard(now time.Time) {
	const precisionMillis = 100 // keeps clients from writing to shared memory for each answer
	if heard := &b.monitor.heard; now.UnixMilli()-heard.Load() >= precisionMillis {
		heard.Store(now.UnixMilli())
	}
}

// HungUp notes that the broker ended a connection, so that its earlier answers
// no longer speak for it.
func (b *Broker) HungUp() { b.monitor.heard.Store(0) }

// Run probes the brokers until ctx ends.
func (t *Topology) Run(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	for running := map[*monitor]bool{}; ; {
		s, current := t.Snapshot(), map[*monitor]bool{}
		for _, b := range s.Brokers {
			if current[b.monitor] = true; !running[b.monitor] {
				wg.Go(func() { t.watch(ctx, b.ID, b.monitor) })
			}
		}
		running = current
		select {
		case <-s.changed:
		case <-ctx.Done():
			return
		}
	}
}

// watch probes one broker for as long as it is known at its address.
func (t *Topology) watch(ctx context.Context, id int32, m *monitor) {
	for ctx.Err() == nil {
		s := t.Snapshot()
		b := s.Broker(id)
		if b == nil || b.monitor != m {
			return
		}
		pause := reviveEvery
		switch {
		case !b.unlisted.IsZero() && time.Since(b.unlisted) > unlistedFor:
			t.update(func(s *Snapshot) {
				s.Brokers = slices.DeleteFunc(s.Brokers, func(b Broker) bool { return b.monitor == m && !b.Listed() })
			})
		case time.Since(b.foreign) < foreignFor:
		case b.IsSeed() && s.ListedUp() && !m.suspected.Load():
			// Seeds matter only while no listed broker answers. What we knew of
			// this one is going stale.
			if b.Health != Unprobed {
				t.updateBroker(b, func(b *Broker) { b.revive(Unprobed) })
			}
		case t.probe(ctx, b):
			pause = probeEvery
		}
		sleep(ctx, probeGap, nil)
		sleep(ctx, pause-probeGap, m.wakeup)
	}
}

func sleep(ctx context.Context, d time.Duration, wakeup <-chan struct{}) {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-wakeup:
	case <-ctx.Done():
	}
}

// probe asks for ApiVersions on a new connection, without credentials, and
// reports whether the broker answered.
func (t *Topology) probe(ctx context.Context, b *Broker) bool {
	defer b.monitor.suspected.Store(false)
	conn, err := t.connect(ctx, b.Address)
	if err != nil {
		if ctx.Err() == nil && b.Health != Down && time.Since(time.UnixMilli(b.monitor.heard.Load())) >= t.options.Timeout {
			t.updateBroker(b, func(b *Broker) { t.setHealth(b, err) })
			t.wakeAll(b)
		}
		return false
	}
	defer conn.Close()
	first := len(t.Snapshot().Versions()) == 0
	if first {
		// Clients are let in once versions are known, and must know by then
		// whether they have to log in.
		t.discover(ctx, b, conn)
	}
	if b.Health != Up || b.Versions == nil || !sameVersions(b.Versions, conn.Versions) {
		t.updateBroker(b, func(b *Broker) {
			b.Versions = conn.Versions
			t.setHealth(b, nil)
		})
	}
	b.monitor.suspected.Store(false)
	if !first && t.discovery.due(t.Snapshot(), b) {
		t.discover(ctx, b, conn)
	}
	return true
}

// wakeAll probes the other brokers after one has failed. That renews the list,
// and finds out at once whether the whole cluster is gone.
func (t *Topology) wakeAll(except *Broker) {
	for _, b := range t.Snapshot().Brokers {
		if b.ID != except.ID {
			b.monitor.wake()
		}
	}
}

// connect dials and shakes hands, all within the timeout.
func (t *Topology) connect(ctx context.Context, address string) (*wire.Conn, error) {
	ctx, cancel := t.withTimeout(ctx)
	defer cancel()
	socket, err := t.options.Dial(ctx, address)
	if err != nil {
		return nil, err
	}
	conn := wire.NewConn(socket, address, "culvert-probe")
	if err := conn.Handshake(ctx, wire.Software{}); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

func (t *Topology) withTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return wire.WithTimeout(ctx, t.options.Timeout)
}

// setHealth records a verdict on a broker of the snapshot under change.
func (t *Topology) setHealth(b *Broker, problem error) {
	log := t.options.Log.With("broker", b.Name(), "address", b.Address)
	switch {
	case problem != nil && b.Health != Down:
		b.Health, b.Since, b.Problem = Down, time.Now(), problem
		log.Warn("broker is down", "error", problem)
		t.options.Observer.Fault(observe.Fault{Kind: observe.BrokerDown, Broker: b.Name(), Detail: problem.Error()})
	case problem == nil:
		if b.Health == Down {
			log.Info("broker is back")
			t.options.Observer.Fault(observe.Fault{Kind: observe.BrokerBack, Broker: b.Name()})
		}
		b.revive(Up)
	}
}

func (b *Broker) revive(health Health) {
	if b.Health == Down {
		b.Since, b.Problem = time.Now(), nil
		b.Alive, b.end = context.WithCancelCause(context.Background())
	}
	b.Health = health
}
