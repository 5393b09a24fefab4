package main

import (
	"context"
	"math/rand/v2"
	"net"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"culvert/test/harness"
)

// This file times well-behaved clients beside others, for either protocol.

var (
	produceTail = metric{name: "producer's p99", unit: "ms"}
	fetchTail   = metric{name: "consumer's p99", unit: "ms"}
)

const (
	// processCap is the limit on Culvert's data segment. It ends with a crash beyond that.
	processCap = 512 * miB
	// goodPause lies between the requests of a well-behaved client, and comeback
	// between the visits of a neighbour that leaves or is closed.
	goodPause, comeback = 10 * time.Millisecond, 10 * time.Second
)

// A neighbour is a way to misbehave, on one connection to one broker.
type neighbour struct {
	name, title string
	count       int
	broker      int
	visit       visit
}

// A visit fails only if the neighbour could not begin to misbehave.
type visit func(ctx context.Context, conn net.Conn) error

// pause reports whether the trial is still on afterwards.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// stays sends some bytes, and reads nothing for as long as the trial lasts.
func stays(raw []byte) visit {
	return func(ctx context.Context, conn net.Conn) error {
		_, _ = conn.Write(raw)
		<-ctx.Done()
		return nil
	}
}

// trickles sends a frame but for its end, which follows at a byte every 20 s.
func trickles(raw []byte) visit {
	return func(ctx context.Context, conn net.Conn) error {
		_, err := conn.Write(raw[:len(raw)-kiB])
		for err == nil {
			goesOn := pause(ctx, 20*time.Second)
			if !goesOn {
				break
			}
			_, err = conn.Write([]byte{0})
		}
		return nil
	}
}

// goodClients connects a producer and a consumer, and returns one step of each.
// Neither retries, so a closed connection or an error fails the trial.
type goodClients func(*testing.T, entrance) map[metric]func() error

// mix returns so many neighbours of all kinds, in proportion to their counts.
func mix(kinds []neighbour, count int) (mixed []neighbour) {
	for len(mixed) < count {
		for _, kind := range kinds {
			mixed = append(mixed, slices.Repeat([]neighbour{kind}, kind.count)...)
		}
	}
	rand.New(rand.NewPCG(1, 0)).Shuffle(len(mixed), func(i, j int) { mixed[i], mixed[j] = mixed[j], mixed[i] })
	return mixed[:count]
}

// rowsBeside returns a row without neighbours, and one for each kind.
func rowsBeside(kinds []neighbour, good goodClients, ways func(workload) []column) []row {
	rows := []row{rowBeside("none", "No neighbour", ways(beside(good, nil, 10)))}
	for _, kind := range kinds {
		rows = append(rows, rowBeside(kind.name, kind.title, ways(beside(good, slices.Repeat([]neighbour{kind}, kind.count), 10))))
	}
	return rows
}

func rowBeside(name, title string, columns []column) row {
	return row{
		name: name, title: title, columns: columns,
		metrics: []metric{produceTail, fetchTail, peakResident},
		bars: []bar{
			{metric: produceTail, subject: culvertName, baseline: direct.name, limit: 2},
			{metric: fetchTail, subject: culvertName, baseline: direct.name, limit: 2},
			{metric: peakResident, subject: culvertName, limit: processCap / miB},
		},
	}
}

// addressOf returns where a client that never looks anything up finds a broker.
func (e entrance) addressOf(broker int) string {
	if e.proxy.pid == 0 {
		return e.direct[broker]
	}
	return e.bootstrap
}

// beside times the good clients for a multiple of the usual time, while the neighbours arrive and go on.
func beside(good goodClients, neighbours []neighbour, multiple int) workload {
	return func(t *testing.T, e entrance) sample {
		if e.proxy.pid != 0 {
			harness.Check(t, unix.Prlimit(e.proxy.pid, unix.RLIMIT_DATA, &unix.Rlimit{Cur: processCap, Max: processCap}, nil))
		}
		steps := good(t, e)
		for _, step := range steps {
			harness.Check(t, step())
		}
		return timeBeside(t, e, steps, neighbours, time.Duration(multiple)*options.duration)
	}
}

func timeBeside(t *testing.T, e entrance, steps map[metric]func() error, neighbours []neighbour, d time.Duration) sample {
	l := newLoad(t)
	defer e.proxy.profile(t, d)()
	for i, n := range neighbours {
		wait := time.Second * time.Duration(i) / time.Duration(len(neighbours))
		l.repeat(func() error {
			goesOn := pause(l.ctx, wait)
			wait = comeback
			if !goesOn {
				return nil
			}
			return n.visitOnce(l.ctx, e)
		})
	}
	delays, end := map[metric]chan []float64{}, time.Now().Add(d)
	for m, step := range steps {
		result := make(chan []float64, 1)
		delays[m] = result
		go func() { result <- timeUntil(end, l, step) }()
	}
	s := sample{}
	for m, result := range delays {
		s[m] = quantile(<-result, 0.99)
	}
	return e.proxy.withMemory(t, s)
}

// timeUntil returns the sorted delays of step, in milliseconds. A step that is slow
// counts once more for each that it has kept from starting, or a stall would be one sample.
func timeUntil(end time.Time, l *load, step func() error) (delays []float64) {
	for failed := false; !failed && time.Now().Before(end); time.Sleep(goodPause) {
		start := time.Now()
		failed = l.failed(step())
		for took := time.Since(start); took > 0; took -= goodPause {
			delays = append(delays, 1000*took.Seconds())
		}
	}
	slices.Sort(delays)
	return delays
}

func (n neighbour) visitOnce(ctx context.Context, e entrance) error {
	conn, err := e.dial(ctx, "tcp", e.addressOf(n.broker))
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	shrinkBuffers(conn)
	return n.visit(ctx, conn)
}

// shrinkBuffers keeps the kernel from holding whole frames in a peer's place.
func shrinkBuffers(conn net.Conn) {
	_ = conn.(*net.TCPConn).SetReadBuffer(64 * kiB)
	_ = conn.(*net.TCPConn).SetWriteBuffer(64 * kiB)
}
