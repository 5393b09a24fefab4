package server

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"culvert/internal/memory"
	"culvert/internal/transport"
)

const (
	lookEvery = 2500 * time.Millisecond
	// The process is quiet while it allocates less than quietBytes between two
	// looks. Trimming is worth its cost once per worthTrimming bytes.
	quietBytes    = 1 << 20
	worthTrimming = 32 << 20
	// Garbage may grow to leastGarbage, or to garbagePercent of what is live. Go's own
	// rule collects a small heap ten times a second, and doubles a large one.
	leastGarbage   = 10 << 20
	garbagePercent = 40
	// It may also grow to what is allocated in leastInterval. Wide requests would
	// otherwise be collected while they are in progress, every few of them.
	leastInterval = 150 * time.Millisecond
	// While a crowd queues, to collect that often would take a fifth of the
	// processors' time. The memory limit still holds.
	crowdedGarbagePercent = 400
	// runtimeBytes is allowed for what Go holds besides the heap and the stacks.
	runtimeBytes = 32 << 20
)

// tendHeap keeps the process's memory in line with the budgets until ctx ends.
//
// It sets Go's memory limit, unless GOMEMLIMIT has. It also returns memory to the
// system once a burst is over. Left to itself, a quiet Go process keeps its pooled
// buffers and the stacks that its idle connections grew while they logged in, for minutes.
func tendHeap(ctx context.Context, budgets *memory.Budgets, pacer *transport.Pacer) {
	paceCollector(ctx, budgets, pacer, collection{})
	ticker := time.NewTicker(lookEvery)
	defer ticker.Stop()
	samples := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	var lastLook, lastTrim uint64
	for {
		metrics.Read(samples)
		allocated, live := samples[0].Value.Uint64(), samples[1].Value.Uint64()+samples[2].Value.Uint64()
		if os.Getenv("GOMEMLIMIT") == "" {
			debug.SetMemoryLimit(heapLimit(budgets.Limit(), int64(live)))
		}
		if allocated-lastLook < quietBytes && allocated-lastTrim >= worthTrimming {
			// It takes two collections to empty a pool, and each halves a stack.
			runtime.GC()
			debug.FreeOSMemory()
			lastTrim = allocated
		}
		lastLook = allocated
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

// collection is when one ended, and how much had been allocated by then.
type collection struct {
	at        time.Time
	allocated uint64
}

// paceCollector sets the room for garbage after each collection, until ctx ends or unless GOGC has.
func paceCollector(ctx context.Context, budgets *memory.Budgets, pacer *transport.Pacer, previous collection) {
	if ctx.Err() != nil || os.Getenv("GOGC") != "" {
		return
	}
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}, {Name: "/gc/gogc:percent"}, {Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(samples)
	latest := collection{time.Now(), samples[3].Value.Uint64()}
	percent := gcPercent(int64(samples[0].Value.Uint64()+samples[1].Value.Uint64()), max(budgets.Used(), latest.expectedAfter(previous)))
	if pacer.Crowded() {
		percent = crowdedGarbagePercent
	}
	if uint64(percent) != samples[2].Value.Uint64() {
		debug.SetGCPercent(percent) // It stops the world.
	}
	runtime.AddCleanup(new([32]byte), func(c collection) { paceCollector(ctx, budgets, pacer, c) }, latest)
}

// expectedAfter returns what would be allocated in leastInterval, at the pace since an earlier collection.
func (c collection) expectedAfter(earlier collection) int64 {
	const shortest = leastInterval / 8 // This bounds what one burst can ask for.
	return int64(float64(c.allocated-earlier.allocated) * leastInterval.Seconds() / max(c.at.Sub(earlier.at), shortest).Seconds())
}

// gcPercent also lets garbage grow to what is expected. That includes what the budgets have granted: a
// wide request pays for its garbage in advance, and each collection that it causes delays all other clients.
func gcPercent(live, expected int64) int {
	const leastHeap = 4 << 20 // Go takes a smaller heap to be as large.
	return max(garbagePercent, int(100*max(leastGarbage, expected)/max(live, leastHeap)))
}

// heapLimit leaves room for garbage of a quarter of the budget. It stays a quarter above
// what is live, since with many connections a fixed limit would make the collector
// run without a pause, and free nothing.
func heapLimit(budget, live int64) int64 {
	return max(budget+budget/4, live+live/4) + runtimeBytes
}
