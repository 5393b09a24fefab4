package keepalive

import (
	"context"
	"errors"
	"sync"
	"time"

	"culvert/internal/memory"
	"culvert/internal/pulsar/link"
)

// lateness is how far a sample may overshoot and still count in full. A longer
// delay means that this process stood still, and not the peer.
const lateness = 250 * time.Millisecond

// The ways in which a Watch finds its peer dead.
var (
	ErrExpired = errors.New("silent for twice its keep-alive interval")
	ErrGhost   = errors.New("left a probe unanswered while its client claimed the same place again")
	ErrLeft    = errors.New("it hung up while its data was held back")
)

// Peer is the other end of a connection. A *link.Link is one.
type Peer interface {
	Signs() link.Signs
	State() link.State
	Ping()
}

// Watch pings a peer after one interval of silence and gives it up after
// another. It samples counters, so traffic itself costs it nothing.
type Watch struct {
	// Memory, if set before Run, is what the data for the peer is paid from.
	Memory *memory.Ledger
	// Interval returns the interval in force.
	Interval func() time.Duration

	peer      Peer
	precision time.Duration
	wake      chan struct{}

	mu        sync.Mutex // It guards the fields below.
	dismissed bool
	signs     link.Signs
	silence   time.Duration
	unread    time.Duration
	pinged    bool
	probe     *probe
}

// NewWatch returns a watch whose verdicts come at most precision late. It asks
// for the interval at each sample.
func NewWatch(peer Peer, interval func() time.Duration, precision time.Duration) *Watch {
	return &Watch{peer: peer, Interval: interval, precision: precision, signs: peer.Signs(), wake: make(chan struct{}, 1)}
}

// Probe pings the peer now. The returned channel is closed if it answers, and
// otherwise Run returns ErrGhost. Callers that overlap share one probe.
func (w *Watch) Probe(terms Terms) <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.probe == nil {
		w.probe = &probe{Terms: terms, answered: make(chan struct{})}
		w.sampleNow()
	}
	w.probe.Terms = Terms{min(w.probe.Patience, terms.Patience), w.probe.Firm || terms.Firm}
	return w.probe.answered
}

// PeerLeft reports whether the connection has ended, even if bytes are still unread.
func (w *Watch) PeerLeft() bool { return w.peer.State() != link.Open }

// Dismiss makes Run return ErrLeft.
func (w *Watch) Dismiss() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.dismissed = true
	w.sampleNow()
}

func (w *Watch) sampleNow() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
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
	before, interval := w.signs, w.Interval()
	w.signs = w.peer.Signs()
	// A reader finds a reset by itself, unless it is paused.
	if w.dismissed || w.signs.Paused && w.peer.State() == link.Broken {
		return 0, ErrLeft
	}

	switch {
	case w.signs.Received != before.Received:
		w.silence, w.pinged = 0, false
	case w.signs.Drained != before.Drained:
		w.silence = 0
	case !w.signs.Paused:
		w.silence += elapsed
	}
	if w.silence >= interval && !w.pinged {
		w.silence, w.pinged = interval, true
		w.peer.Ping()
	}
	if w.silence >= 2*interval {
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
	default:
		p.advance(before, w.signs, elapsed)
		if p.alive(before, w.signs) {
			close(p.answered)
			w.probe = nil
		} else if p.dead() {
			return 0, ErrGhost
		}
	}
	if w.probe != nil {
		return probeStep, nil
	}

	// On a common grid, the samples of all connections share one wake-up.
	grid := min(interval/8, w.precision)
	step := now.Truncate(grid).Add(grid).Sub(now)
	if w.signs.Paused {
		return step, nil
	}
	return min(step, interval-w.silence%interval), nil
}
