package server

import (
	"context"
	"math"
	"runtime/debug"
	"testing"
	"time"

	"culvert/internal/memory"
	"culvert/internal/transport"
)

func TestGosMemoryLimitFollowsTheBudgetUnlessItIsGiven(t *testing.T) {
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(-1))
	once, cancel := context.WithCancel(t.Context())
	cancel()
	for given, want := range map[string]int64{"": 10<<30 + 32<<20, "off": math.MaxInt64} {
		t.Setenv("GOMEMLIMIT", given)
		debug.SetMemoryLimit(math.MaxInt64)
		tendHeap(once, memory.NewBudgets(8<<30), transport.NewPacer(nil, nil)) // This is far above what earlier tests leave live.
		if got := debug.SetMemoryLimit(-1); got != want {
			t.Errorf("with GOMEMLIMIT=%s the limit is %d, want %d", given, got, want)
		}
	}
	if live := int64(1 << 30); heapLimit(16<<20, live) < live*5/4 {
		t.Error("the limit leaves the collector no room above what is live")
	}
}

func TestGarbageMayGrowToWhatTheBudgetsHaveGranted(t *testing.T) {
	const live = 20 << 20
	for granted, want := range map[int64]int{0: 50, 8 << 20: 50, 100 << 20: 500} {
		if got := gcPercent(live, granted); got != want {
			t.Errorf("with %d MiB granted, garbage may grow to %d%%, want %d%%", granted>>20, got, want)
		}
	}
}

func TestGarbageMayGrowWithThePaceOfAllocation(t *testing.T) {
	earlier := collection{at: time.Unix(1, 0), allocated: 1 << 30}
	for took, want := range map[time.Duration]int64{4 * leastInterval: 3 << 20, leastInterval / 2: 24 << 20, 0: 96 << 20} {
		latest := collection{at: earlier.at.Add(took), allocated: earlier.allocated + 12<<20}
		if got := latest.expectedAfter(earlier); got>>10 < want>>10-1 || got > want {
			t.Errorf("after 12 MiB in %v, %d bytes are expected, want %d", took, got, want)
		}
	}
}
