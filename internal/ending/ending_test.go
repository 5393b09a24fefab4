package ending

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

var errFirst, errSecond = errors.New("first"), errors.New("second")

func TestEachWatchIsEitherCalledOnceOrPrevented(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		var s Signal
		var watches [8]Watch
		var outcomes [len(watches)]atomic.Int32
		var all sync.WaitGroup
		endAt := random.IntN(len(watches))
		for i := range watches {
			watches[i].Start(&s, func() { outcomes[i].Add(1) })
			if stopped := random.IntN(2 * len(watches)); stopped <= i {
				all.Go(func() {
					if prevented := watches[stopped].Stop(); prevented {
						outcomes[stopped].Add(1)
					}
				})
			}
			if i == endAt {
				all.Go(func() { s.End(errFirst) })
			}
		}
		all.Wait()
		s.End(errSecond)
		for i := range outcomes {
			if n := outcomes[i].Load(); n != 1 || !errors.Is(s.Cause(), errFirst) {
				t.Fatalf("seed %d: watch %d had %d outcomes, and the cause is %v", seed, i, n, s.Cause())
			}
		}
	}
}

func TestContextsFollowASignal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s Signal
		short, cancelShort := s.WithTimeout(time.Second, errSecond)
		<-short.Done()
		cancelShort()
		if cause := context.Cause(short); !errors.Is(cause, errSecond) || s.first != nil || s.done != nil {
			t.Errorf("a timeout gave %v, and left %v and %v", cause, s.first, s.done)
		}
		if !errors.Is(short.Err(), context.DeadlineExceeded) {
			t.Errorf("a timeout passes for a caller that has left: %v", short.Err())
		}

		long, cancelLong := s.WithTimeout(time.Hour, errSecond)
		defer cancelLong()
		child, cancelChild := context.WithCancel(&s)
		defer cancelChild()
		s.End(errFirst)
		<-child.Done()
		<-s.Done()
		if cause := context.Cause(long); !errors.Is(cause, errFirst) {
			t.Errorf("the end gave %v", cause)
		}
	})
}
