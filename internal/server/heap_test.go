package server

import (
	"context"
	"math"
	"runtime"
	"runtime/debug"
	"testing"

	"culvert/internal/memory"
)

func TestGosMemoryLimitFollowsTheBudgetUnlessItIsGiven(t *testing.T) {
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(-1))
	once, cancel := context.WithCancel(t.Context())
	cancel()
	runtime.GC() // What earlier tests have left would count as live.
	for given, want := range map[string]int64{"": 352 << 20, "off": math.MaxInt64} {
		t.Setenv("GOMEMLIMIT", given)
		debug.SetMemoryLimit(math.MaxInt64)
		tendHeap(once, memory.NewBudgets(256<<20))
		if got := debug.SetMemoryLimit(-1); got != want {
			t.Errorf("with GOMEMLIMIT=%s the limit is %d, want %d", given, got, want)
		}
	}
	if live := int64(1 << 30); heapLimit(16<<20, live) < live*5/4 {
		t.Error("the limit leaves the collector no room above what is live")
	}
}
