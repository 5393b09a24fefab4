package main

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"culvert/test/harness"
)

// A load is clients that work until their trial ends.
type load struct {
	t   *testing.T
	ctx context.Context
	// done counts bytes or requests.
	done    atomic.Int64
	running sync.WaitGroup
}

func newLoad(t *testing.T) *load {
	l := &load{t: t, ctx: t.Context()}
	t.Cleanup(l.running.Wait)
	return l
}

// repeat calls step over and over in a goroutine of its own.
func (l *load) repeat(step func() error) {
	l.running.Go(func() {
		for l.ctx.Err() == nil {
			if l.failed(step()) {
				return
			}
		}
	})
}

// failed fails the trial if err is an error and the trial is still on.
func (l *load) failed(err error) bool {
	if err != nil && l.ctx.Err() == nil && !l.t.Failed() {
		l.t.Error(err)
	}
	return err != nil
}

// A reading is the state of a trial at one moment.
type reading struct {
	at   time.Time
	cpu  time.Duration
	done int64
}

func (p proxy) read(t *testing.T, done int64) reading { return reading{time.Now(), p.cpu(t), done} }

func (r reading) since(from reading) window {
	return window{work: float64(r.done - from.done), elapsed: r.at.Sub(from.at), cpu: r.cpu - from.cpu}
}

// A window is what happened in the measured part of a trial.
type window struct {
	work         float64
	elapsed, cpu time.Duration
	calls        calls
}

// measure waits for the first work, lets the load settle for half of d, and
// then watches it for d.
func (l *load) measure(p proxy, d time.Duration) window {
	harness.Eventually(l.t, "the first answer", func() error {
		if l.done.Load() == 0 && !l.t.Failed() {
			return errors.New("none came")
		}
		return nil
	})
	time.Sleep(d / 2)
	endTrace := p.trace(l.t)
	from := p.read(l.t, l.done.Load())
	defer p.profile(l.t, d)()
	time.Sleep(d)
	w := p.read(l.t, l.done.Load()).since(from)
	w.calls = endTrace()
	if w.work == 0 {
		l.t.Fatalf("the clients got nothing done in %v", d)
	}
	return w
}

// bytes reads the work as bytes of records.
func (w window) bytes() sample {
	s := w.sample(throughput, miB, cpuPerGiB, giB/float64(time.Millisecond))
	s[callsPerGiB], s[copiedPerGiB] = giB*w.calls.count/w.work, giB*w.calls.copiedBytes/w.work/miB
	return s
}

// requests reads the work as a number of requests.
func (w window) requests() sample {
	s := w.sample(requestRate, 1, cpuPerRequest, 1/float64(time.Microsecond))
	s[callsPerRequest], s[copiedPerRequest] = w.calls.count/w.work, w.calls.copiedBytes/w.work
	return s
}

func (w window) sample(rate metric, rateUnit float64, cost metric, costScale float64) sample {
	s := sample{rate: w.work / rateUnit / w.elapsed.Seconds()}
	if w.cpu > 0 {
		s[cost] = costScale * float64(w.cpu) / w.work
	}
	return s
}
