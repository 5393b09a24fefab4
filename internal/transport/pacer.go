package transport

import (
	"context"
	"log/slog"
	"math"
	"runtime"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"time"

	"culvert/internal/socket"
)

const (
	// One in keptDescriptors of the process's descriptors is kept for the broker
	// connections of clients that are already connected.
	keptDescriptors = 8
	// Descriptors are counted every countEvery. Until the next count, a newcomer
	// is expected to take descriptorsPerClient, since its broker connections follow it.
	countEvery           = 250 * time.Millisecond
	descriptorsPerClient = 8
	maxLobby             = 16 << 10
	crowdSize            = 256

	// The process is busy while more than busyGoroutines, or connections with input, wait for each processor.
	// It then takes one newcomer every busyPause, so that none waits for ever.
	busyGoroutines = 16
	busyPause      = 5 * time.Millisecond

	// A few newcomers with large frames fill the processors long before many goroutines
	// wait. So each MiB that they bring is followed by a pause of bulkPause, divided among
	// the processors. One newcomer waits up to longestBulkPause, and mostOwed is carried over.
	bulkPause        = 8 * time.Millisecond
	longestBulkPause = 20 * time.Millisecond
	mostOwed         = 5 * longestBulkPause
)

// Pacer keeps newcomers waiting while the process is short of
// descriptors or of processor time, so that connected clients keep both. All
// listeners of a process share one. A nil Pacer holds nobody back.
type Pacer struct {
	log *slog.Logger
	// These look at the process. Tests replace them.
	descriptors func() (open, limit int, err error)
	busy        func() bool
	bulk        func() int64

	waited atomic.Int64
	queued atomic.Int32 // So many newcomers are in the listeners' lobbies.

	mu        sync.Mutex // It guards the fields below.
	nextCount time.Time
	places    int // So many newcomers may come before nextCount.
	seenBulk  int64
	owed      time.Duration // So much of the pause for that bulk is still due.
}

// NewPacer returns a Pacer. The log should limit the rate of its lines, and bulk
// returns all the bytes of large requests and answers that newcomers have brought.
func NewPacer(log *slog.Logger, bulk func() int64) *Pacer {
	return &Pacer{log: log, descriptors: socket.Descriptors, busy: processorsBusy, bulk: bulk}
}

// Waited returns how long listeners have paused, all together.
func (p *Pacer) Waited() time.Duration { return time.Duration(p.waited.Load()) }

// Crowded reports whether many newcomers wait for their turn.
func (p *Pacer) Crowded() bool { return p.queued.Load() >= crowdSize }

func (p *Pacer) count(newcomers int32) {
	if p != nil {
		p.queued.Add(newcomers)
	}
}

// lobbySize is how many newcomers a listener takes out of the kernel's queue ahead
// of their turn. That queue is short, and a connection that has overflowed it
// stays slow for long after.
func (p *Pacer) lobbySize() int {
	if p == nil {
		return 0
	}
	_, limit, err := p.descriptors()
	if err != nil {
		return 0
	}
	return min(limit/keptDescriptors, maxLobby)
}

// wait returns when a listener may serve one client, or ctx has ended.
func (p *Pacer) wait(ctx context.Context, dials *Dials) {
	if p == nil {
		return
	}
	p.waitForBrokers(ctx, dials)
	length := p.takeBulkPause()
	if p.busy() {
		length = max(length, busyPause)
	}
	if length > 0 {
		p.pause(ctx, length)
	}
	for ctx.Err() == nil {
		retryIn := p.takePlace()
		if retryIn == 0 {
			return
		}
		p.pause(ctx, retryIn)
	}
}

func (p *Pacer) takeBulkPause() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	bulk := p.bulk()
	mebibytes := float64(bulk-p.seenBulk) / (1 << 20)
	p.seenBulk, p.owed = bulk, min(p.owed+time.Duration(mebibytes*float64(bulkPause))/time.Duration(runtime.GOMAXPROCS(0)), mostOwed)
	if p.owed < time.Millisecond { // No shorter pause can be had.
		return 0
	}
	length := min(p.owed, longestBulkPause)
	p.owed -= length
	return length
}

// takePlace returns zero if it got one, and else how long to wait before trying again.
func (p *Pacer) takePlace() (retryIn time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	if !now.Before(p.nextCount) {
		p.places, p.nextCount = p.countPlaces(), now.Add(countEvery)
	}
	if p.places == 0 {
		return p.nextCount.Sub(now)
	}
	p.places--
	return 0
}

func (p *Pacer) countPlaces() int {
	open, limit, err := p.descriptors()
	if err != nil {
		return math.MaxInt // Where they cannot be counted, only a failed accept pauses a listener.
	}
	spare := limit - limit/keptDescriptors - open
	if spare <= 0 {
		p.log.Warn("new clients wait, because few file descriptors are left; raise the limit (ulimit -n) or add an instance", "open", open, "limit", limit)
		return 0
	}
	return max(spare/descriptorsPerClient, 1)
}

func (p *Pacer) pause(ctx context.Context, length time.Duration) {
	select {
	case <-time.After(length):
		p.waited.Add(int64(length))
	case <-ctx.Done():
	}
}

func processorsBusy() bool {
	runnable := []metrics.Sample{{Name: "/sched/goroutines/runnable:goroutines"}}
	metrics.Read(runnable)
	return int(runnable[0].Value.Uint64())+socket.Backlog() > busyGoroutines*runtime.GOMAXPROCS(0)
}
