package transport

import (
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func noBulk() int64 { return 0 }

func TestNewcomersQueueWhileDescriptorsAreShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit, perClient = 800, 4
		log, lines := newLog()
		service, pacer := newEcho(), NewPacer(log, noBulk)
		var left atomic.Int32
		pacer.busy = func() bool { return false }
		pacer.descriptors = func() (int, int, error) { return perClient * (len(service.clients) - int(left.Load())), limit, nil }
		server, connect := startInMemory(t, Options{Service: service, Pacer: pacer})
		var conns []net.Conn
		for range 200 {
			conns = append(conns, connect("10.1.0.1"))
		}
		time.Sleep(10 * time.Second)
		if accepted := len(service.clients); accepted != 175 {
			t.Fatalf("%d clients were accepted, want those that take seven eighths of the descriptors", accepted)
		}
		lines.expect(t, "new clients wait", "open=700 limit=800")
		wantEcho(t, conns[0])

		left.Store(25)
		wantEcho(t, conns[199])
		time.Sleep(time.Second)
		began := time.Now()
		server.Close()
		if time.Since(began) > 0 || pacer.Waited() < 10*time.Second {
			t.Errorf("closing took %v, after pauses of %v", time.Since(began), pacer.Waited())
		}
	})
}

func TestAStopClosesThoseWhoWaitInTheLobby(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, _ := newLog()
		pacer := &Pacer{bulk: noBulk, log: log, busy: func() bool { return false }, descriptors: func() (int, int, error) { return 800, 800, nil }}
		server, connect := startInMemory(t, Options{Service: newEcho(), Pacer: pacer})
		conn := connect("10.1.0.1")
		synctest.Wait()
		waiting, began := len(server.lobby), time.Now()
		server.Close()
		wantClosed(t, conn)
		if took := time.Since(began); waiting != 1 || took > 0 {
			t.Errorf("%d waited in the lobby, and the close showed after %v", waiting, took)
		}
	})
}

func TestABusyProcessTakesNewcomersSlowlyButSurely(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		service := newEcho()
		pacer := &Pacer{bulk: noBulk, busy: func() bool { return true }, descriptors: func() (int, int, error) { return 0, 1 << 20, nil }}
		_, connect := startInMemory(t, Options{Service: service, Pacer: pacer})
		for range 100 {
			connect("10.1.0.1")
		}
		time.Sleep(50*busyPause + time.Microsecond)
		if accepted := len(service.clients); accepted != 50 {
			t.Errorf("%d clients were accepted in 50 pauses", accepted)
		}
	})
}

func TestNewcomersWithLargeFramesAreTakenSlowly(t *testing.T) {
	perMiB := bulkPause / time.Duration(runtime.GOMAXPROCS(0))
	for mebibytes, gap := range map[int64]time.Duration{0: 0, int64(runtime.GOMAXPROCS(0)): bulkPause, int64(mostOwed/perMiB) + 1: longestBulkPause} {
		synctest.Test(t, func(t *testing.T) {
			var admitted int64
			pacer := &Pacer{
				bulk: func() int64 { return admitted * mebibytes << 20 },
				busy: func() bool { return false }, descriptors: func() (int, int, error) { return 0, 1 << 20, nil },
			}
			began := time.Now()
			for ; admitted <= 100; admitted++ {
				pacer.wait(t.Context(), nil)
			}
			if took := time.Since(began); took != 100*gap {
				t.Errorf("a hundred who bring %d MiB each took %v, want %v", mebibytes, took, 100*gap)
			}
		})
	}
}

func TestALongQueueIsACrowdUntilItIsServed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pacer := &Pacer{bulk: noBulk, busy: func() bool { return true }, descriptors: func() (int, int, error) { return 0, 1 << 20, nil }}
		_, connect := startInMemory(t, Options{Service: newEcho(), Pacer: pacer})
		for range crowdSize {
			connect("10.1.0.1")
		}
		synctest.Wait()
		before := pacer.Crowded()
		time.Sleep(2 * busyPause)
		if !before || pacer.Crowded() {
			t.Errorf("crowded: %v at first, and %v once some were served", before, pacer.Crowded())
		}
	})
}

func TestNewcomersQueueWhileTheBrokersAreBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		service, dials := newEcho(), new(Dials)
		for range maxDials {
			defer dials.Begin()()
		}
		pacer := &Pacer{bulk: noBulk, busy: func() bool { return false }, descriptors: func() (int, int, error) { return 0, 1 << 20, nil }}
		_, connect := startInMemory(t, Options{Service: service, Pacer: pacer, Dials: dials})
		for range 100 {
			connect("10.1.0.1")
		}
		time.Sleep(10*behindPause + time.Microsecond)
		slowly := len(service.clients)
		time.Sleep(dialCountsFor)
		if all := len(service.clients); slowly != 10 || all != 100 {
			t.Errorf("%d clients were accepted in 10 pauses, and %d once the dials were old", slowly, all)
		}
	})
}

func TestGoroutinesThatWaitForAProcessorMakeItBusy(t *testing.T) {
	var spinners sync.WaitGroup
	var stop atomic.Bool
	defer spinners.Wait()
	defer stop.Store(true)
	for range 4 * busyGoroutines * runtime.GOMAXPROCS(0) {
		spinners.Go(func() {
			for !stop.Load() {
				runtime.Gosched()
			}
		})
	}
	if !processorsBusy() {
		t.Error("the processors are not busy")
	}
}
