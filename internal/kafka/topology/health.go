package topology

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"culvert/internal/clock"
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
	// longestProbe is how long a broker that is merely slow may take.
	longestProbe = 30 * time.Second
)

var probeIdentity = wire.Identity{ClientID: "culvert-probe"}

// monitor is the link between all clients and the one goroutine that probes a
// broker at one address.
type monitor struct {
	wakeup    chan struct{}
	suspected atomic.Bool
	heard     clock.Atomic // Some connection last got an answer then.
	checked   clock.Atomic // A lane's Metadata last showed it to be ours then.
	took      atomic.Int64 // The latest probe that was answered took this Duration.
	probing   clock.Atomic // The probe under way began then. It is zero without one.
	probed    clock.Atomic // The latest probe ended then, answered or not,
	lasted    atomic.Int64 // after this Duration. One that failed counts as the longest.
	lingering atomic.Bool  // A probe with the longest patience is under way.
	asking    atomic.Bool  // A probe's connection is being asked about the cluster.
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
func (b *Broker) Heard(now clock.Instant) {
	const precision = 100 * time.Millisecond // It keeps clients from writing to shared memory for each answer.
	if heard := &b.monitor.heard; now.Sub(heard.Load()) >= precision {
		heard.Store(now)
	}
}

// HungUp notes that the broker ended a connection, so that its earlier answers
// no longer speak for it.
func (b *Broker) HungUp() {
	b.monitor.heard.Store(0)
	b.monitor.checked.Store(0)
}

// NoteCheck notes that a new lane has read our cluster's id in the broker's Metadata.
func (b *Broker) NoteCheck(now clock.Instant) { b.monitor.checked.Store(now) }

// CheckedLately reports whether that was within a second, and the broker has not hung up since.
func (b *Broker) CheckedLately(now clock.Instant) bool {
	return now.Sub(b.monitor.checked.Load()) < time.Second
}

// Outruns reports whether a new connection to the broker promises more than to go on
// with a wait that has lasted so long. Where brokers are merely slow it does not,
// and would only add to their load.
func (b *Broker) Outruns(waited time.Duration) bool {
	slowness := time.Duration(b.monitor.lasted.Load())
	if began := b.monitor.probing.Load(); began != 0 {
		slowness = max(slowness, clock.Since(began))
	}
	return b.Health == Up && 2*slowness <= waited
}

// MayBeSlow reports whether a broker that counts as silent could yet answer the most patient probe.
func (b *Broker) MayBeSlow(now clock.Instant) bool { return now.Sub(clock.At(b.Since)) < longestProbe }

// Run probes the brokers until ctx ends.
func (t *Topology) Run(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	for running := map[*monitor]bool{}; ; {
		s, current := t.Snapshot(), map[*monitor]bool{}
		for _, b := range s.Brokers {
			current[b.monitor] = true
			if !running[b.monitor] {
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
	var aside sync.WaitGroup // What may take long runs here, so that it delays no probe.
	defer aside.Wait()
	for ctx.Err() == nil {
		s := t.Snapshot()
		b := s.Broker(id)
		if b == nil || b.monitor != m {
			return
		}
		pause := reviveEvery
		switch {
		case !b.unlisted.IsZero() && clock.Since(b.unlisted) > unlistedFor:
			t.update(func(s *Snapshot) {
				s.Brokers = slices.DeleteFunc(s.Brokers, func(b Broker) bool { return b.monitor == m && !b.Listed() })
			})
		case clock.Since(b.foreign) < foreignFor:
		case b.IsSeed() && s.ListedUp() && !m.suspected.Load():
			// Seeds matter only while no listed broker answers. What we knew of
			// this one is going stale.
			if b.Health != Unprobed {
				t.updateBroker(b, func(b *Broker) { b.revive(Unprobed) })
			}
		default:
			if b.Health == Silent && !m.lingering.Load() {
				m.lingering.Store(true)
				aside.Go(func() { t.linger(ctx, b) })
			}
			answered := t.probe(ctx, b, &aside)
			if answered {
				pause = probeEvery
			}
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

// patience is how long a probe of the broker may take.
func (t *Topology) patience(b *Broker) time.Duration {
	return max(t.options.Timeout, min(2*time.Duration(b.monitor.took.Load()), longestProbe))
}

// linger waits long for a silent broker. If that is merely slow, the probes
// that follow give it enough time.
func (t *Topology) linger(ctx context.Context, b *Broker) {
	defer b.monitor.lingering.Store(false)
	began := clock.Now()
	conn, _, err := t.connect(ctx, b, longestProbe)
	if err != nil {
		return
	}
	conn.Close()
	if !t.Snapshot().Usable(b.ID) { // Otherwise a later probe knows better.
		b.monitor.took.Store(int64(clock.Since(began)))
	}
}

// probe asks for ApiVersions on a new connection, without credentials, and
// returns whether the broker answered as one of ours.
func (t *Topology) probe(ctx context.Context, b *Broker, aside *sync.WaitGroup) (answered bool) {
	defer b.monitor.suspected.Store(false)
	began := clock.Now()
	b.monitor.probing.Store(began)
	conn, health, err := t.connect(ctx, b, t.patience(b))
	b.monitor.endProbe(began, err == nil)
	if err != nil {
		serving := clock.Since(b.monitor.heard.Load()) < t.options.Timeout
		if ctx.Err() == nil && health != b.Health && !serving && !isOurOwn(err) {
			t.updateBroker(b, func(b *Broker) { t.markDown(b, health, err) })
			t.wakeAll(b)
		}
		return false
	}
	b.monitor.took.Store(int64(clock.Since(began)))
	// Clients are let in once versions are known, and must know by then whether
	// they have to log in. A stranger must show that it has made way.
	discoverFirst := len(t.Snapshot().Versions()) == 0 || b.Health == Foreign
	if discoverFirst {
		t.discovery.postpone(0)
		t.discover(ctx, b, conn)
	}
	answered = true
	if b.Health != Up || b.Versions == nil || !sameVersions(b.Versions, conn.Versions) {
		t.updateBroker(b, func(b *Broker) {
			answered = clock.Since(b.foreign) >= foreignFor
			if answered {
				b.Versions = conn.Versions
				t.markUp(b)
			}
		})
	}
	if discoverFirst || b.monitor.asking.Load() || !t.discovery.due(t.Snapshot(), b) {
		conn.Close()
		return answered
	}
	b.monitor.asking.Store(true)
	t.discovery.postpone(0) // In the goroutine it would be too late to keep other probes from discovering too.
	aside.Go(func() {
		defer b.monitor.asking.Store(false)
		defer conn.Close()
		t.discover(ctx, b, conn)
	})
	return answered
}

func (m *monitor) endProbe(began clock.Instant, answered bool) {
	lasted := longestProbe
	if answered {
		lasted = clock.Since(began)
	}
	m.lasted.Store(int64(lasted))
	m.probed.Store(clock.Now())
	m.probing.Store(0)
}

// isOurOwn reports whether a dial failed for a shortage on this machine, which
// says nothing about the broker. The resolver keeps only the text of its cause.
func isOurOwn(err error) bool {
	return slices.ContainsFunc([]syscall.Errno{syscall.EMFILE, syscall.ENFILE, syscall.ENOBUFS, syscall.ENOMEM, syscall.EADDRNOTAVAIL},
		func(shortage syscall.Errno) bool { return strings.Contains(err.Error(), shortage.Error()) })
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

// connect dials and shakes hands, and says what the outcome means.
func (t *Topology) connect(ctx context.Context, b *Broker, patience time.Duration) (*wire.Conn, Health, error) {
	began := clock.Now()
	ctx, cancel := wire.WithTimeout(ctx, patience)
	defer cancel()
	conn, err := wire.Connect(ctx, t.options.Dial, b.Address, probeIdentity)
	switch {
	case err == nil:
		return conn, Up, nil
	case clock.Since(began) >= patience || errors.Is(err, os.ErrDeadlineExceeded):
		return nil, Silent, err
	}
	return nil, Unreachable, err
}

// markDown and markUp record a verdict on a broker of the snapshot under change.
func (t *Topology) markDown(b *Broker, health Health, problem error) {
	if !b.Health.Down() {
		b.Since = time.Now()
		t.options.Observer.Fault(observe.Fault{Kind: observe.BrokerDown, Broker: b.Name(), Detail: problem.Error()})
	}
	if !b.Health.Down() || health == Foreign && b.Health != Foreign {
		t.options.Log.Warn("broker is down", "broker", b.Name(), "address", b.Address, "error", problem)
	}
	b.Health, b.Problem = health, problem
}

func (t *Topology) markUp(b *Broker) {
	if b.Health.Down() {
		t.options.Log.Info("broker is back", "broker", b.Name(), "address", b.Address)
		t.options.Observer.Fault(observe.Fault{Kind: observe.BrokerBack, Broker: b.Name()})
		b.monitor.wake() // The probe may have waited out a pause, which is no measure for the next.
	}
	b.revive(Up)
}

func (b *Broker) revive(health Health) {
	if b.Health.Down() {
		b.Since, b.Problem = time.Now(), nil
	}
	b.Health = health
}
