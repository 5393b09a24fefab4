package server

import (
	"context"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	trimEvery = 2500 * time.Millisecond
	// The process is quiet while it allocates less than quietBytes between two
	// looks. Trimming is worth its cost once per worthTrimming bytes.
	quietBytes    = 1 << 20
	worthTrimming = 32 << 20
)

// trimWhenQuiet returns memory to the system once a burst is over. Left to
// itself, a quiet Go process keeps its pooled buffers and the stacks that its
// idle connections grew while they logged in, for minutes.
func trimWhenQuiet(ctx context.Context) {
	ticker := time.NewTicker(trimEvery)
	defer ticker.Stop()
	allocated := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	var lastLook, lastTrim uint64
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		metrics.Read(allocated)
		total := allocated[0].Value.Uint64()
		if total-lastLook < quietBytes && total-lastTrim >= worthTrimming {
			// It takes two collections to empty a pool, and each halves a stack.
			runtime.GC()
			debug.FreeOSMemory()
			lastTrim = total
		}
		lastLook = total
	}
}
