package extra

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func spendAll(b *Budget) (n int) {
	for ; ; n++ {
		granted := b.Spend()
		if !granted {
			return n
		}
	}
}

func TestCreditComesFromFirstAttemptsAndFromTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBudget(50, 10)
		for _, step := range []struct {
			first int
			pause time.Duration
			want  int
		}{{0, 0, 50}, {200, 0, 20}, {0, 3 * time.Second, 20}, {1_000_000, time.Hour, 50}} {
			for range step.first {
				b.Earn()
			}
			time.Sleep(step.pause)
			if got := spendAll(b); got != step.want {
				t.Errorf("%d first attempts and %v paid for %d, want %d", step.first, step.pause, got, step.want)
			}
		}
	})
}

func TestTimeAddsNothingToWhatABusyListenerEarns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const first = 5000
		b := newBudget(50, 10)
		spendAll(b)
		granted := 0
		for range first {
			b.Earn()
			time.Sleep(5 * time.Millisecond)
			granted += spendAll(b)
		}
		if granted < first/10-1 || granted > first/10 {
			t.Errorf("%d first attempts paid for %d", first, granted)
		}
	})
}

func TestACrowdAtSlowBrokersAddsATenthAtMost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const clients = 5000
		budget := NewBudgets().Connections
		var attempts atomic.Int64
		var crowd sync.WaitGroup
		for range clients {
			crowd.Go(func() {
				_, err := Race(t.Context(), budget, make([]int, 6), 250*time.Millisecond, func(context.Context, int) (bool, error) {
					attempts.Add(1)
					time.Sleep(5 * time.Second)
					return true, nil
				}, func(bool) {})
				if err != nil {
					t.Error(err)
				}
			})
		}
		crowd.Wait()
		if got := attempts.Load(); got == clients || got > clients+clients/10 {
			t.Errorf("%d clients made %d attempts", clients, got)
		}
	})
}
