package keepalive

import (
	"context"
	"errors"
	"sync"
	"time"

	"culvert/internal/memory"
	"culvert/internal/pulsar/link"
)

const (
	// probeStep is the sampling period during a probe, and so also the least
	// time between two probes' pings.
	probeStep = 25 * time.Millisecond
	// lateness is how far a sample may overshoot and still count in full. A
	// longer delay means that this process stood still, and not the peer.
	lateness = 250 * time.Millisecond
)

// The ways in which a Watch finds its peer dead.
var (
	ErrExpired = errors.New("silent for twice its keep-alive interval")
	ErrGhost   = errors.New("left a probe unanswered while another connection claimed its place")
)

// Peer is the other end of a connection. A *link.Link is one.
type Peer interface {
	Signs() link.Signs
	Ping()
}

// Watch pings a peer after one interval of silence and gives it up after
// another. It samples counters, so traffic itself costs it nothing.
type Watch struct {
	// Memory, if set before Run, is what the data for the peer is paid from.
	Memory *memory.Ledger

	peer      Peer
	precision time.Duration
	wake      chan struct{}

	mu       sync.Mutex // guards what follows
	interval time.Duration
	signs    link.Signs
	silence  time.Duration
	unread   time.Duration
	pinged   bool
	probe    *probe
}

// probe is an urgent question whether the peer lives.
type probe struct {
	answered chan struct{}
	patience time.Duration
	sent     bool
	age      time.Duration
	silence  time.Duration
}

// NewWatch returns a watch whose verdicts come at most precision late.
func NewWatch(peer Peer, interval, precision time.Duration) *Watch {
	return &Watch{peer: peer, interval: interval, precision: precision, signs: peer.Signs(), wake: make(chan struct{}, 1)}
}

// Interval returns the interval in force.
func (w *Watch) Interval() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.interval
}

// SetInterval changes the interval, from the next sample on.
func (w *Watch) SetInterval(interval time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.interval = interval
}

// Probe pings the peer now. The returned channel is closed if it answers;
// after patience of silence, Run returns ErrGhost instead. Callers that
// overlap share one probe.
func (w *Watch) Probe(patience time.Duration) <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.probe == nil {
		w.probe = &probe{answered: make(chan struct{}), patience: patience}
		select {
		case w.wake <- struct{}{}:
		default:
		}
	}
	w.probe.patience = min(w.probe.patience, patience)
	return w.probe.answered
}

// Run watches until the peer is dead or ctx ends.
func (w *Watch) Run(ctx context.Context) error {
	var step time.Duration
	last, timer := time.Now(), time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-timer.C:
		case <-w.wake:
		}
		now := time.Now()
		var err error
		step, err = w.sample(now, min(now.Sub(last), step+lateness))
		if err != nil {
			return err
		}
		last = now
		timer.Reset(step)
	}
}

// sample accounts for the time elapsed and returns the wait until the next sample.
func (w *Watch) sample(now time.Time, elapsed time.Duration) (time.Duration, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	before := w.signs
	w.signs = w.peer.Signs()
	heard := w.signs.Received != before.Received
	tick := func(silence time.Duration) time.Duration {
		switch {
		case heard || w.signs.Drained != before.Drained:
			return 0
		case w.signs.Paused:
			return silence
		}
		return silence + elapsed
	}

	w.silence, w.pinged = tick(w.silence), w.pinged && !heard
	if w.silence >= w.interval && !w.pinged {
		w.silence, w.pinged = w.interval, true
		w.peer.Ping()
	}
	if w.silence >= 2*w.interval {
		return 0, ErrExpired
	}

	w.unread += elapsed
	if !w.signs.Behind || w.signs.Drained != before.Drained {
		w.unread = 0
	}
	if w.Memory.Hoards(w.unread) {
		return 0, memory.ErrHoarding
	}

	switch p := w.probe; {
	case p == nil:
	case !p.sent:
		p.sent = true
		w.peer.Ping()
	// Bytes that come early may have left the peer before it died.
	case w.signs.Pongs != before.Pongs || heard && p.age >= p.patience:
		close(p.answered)
		w.probe = nil
	default:
		p.age, p.silence = p.age+elapsed, tick(p.silence)
		if w.signs.Paused {
			p.age = 0 // what we read after a pause is old too
		}
		if p.silence >= p.patience {
			return 0, ErrGhost
		}
	}
	if w.probe != nil {
		return probeStep, nil
	}

	// On a common grid, the samples of all connections share one wake-up.
	grid := min(w.interval/8, w.precision)
	step := now.Truncate(grid).Add(grid).Sub(now)
	if w.signs.Paused {
		return step, nil
	}
	return min(step, w.interval-w.silence%w.interval), nil
}
