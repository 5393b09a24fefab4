package main

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"

	"culvert/test/harness"
)

var (
	producerRate    = metric{name: "producer's requests", unit: "1/s", rate: true}
	longestProduce  = metric{name: "producer's longest wait", unit: "ms"}
	consumerRate    = metric{name: "consumers' throughput", unit: "MiB/s", rate: true}
	consumersServed = metric{name: "consumers that got records", unit: "count", rate: true}
)

// slowRead is the most bytes that a slow consumer reads in a second.
const slowRead = 1 * miB

// largeBatch times the partitions is what a slow consumer asks for: 6 MiB.
var largeBatch = batchShape{records: 64, recordBytes: largeRecord}

// budgetGroup has real brokers, since embedded ones would hold every unread answer in memory.
func budgetGroup() group {
	k, crowded := new(realKafka), 12*options.duration
	prepare := func(t *testing.T) {
		k.start(t, "")
		ctx := harness.Context(t)
		_, err := k.Admin(t).CreateTopic(ctx, partitions, 1, nil, topic)
		harness.Check(t, err)
		k.AwaitTopic(t, topic, partitions)
		// Culvert spreads each request over the leaders. A batch for each second is more than a consumer gets through.
		t.Run("fill", func(t *testing.T) {
			conn, fill := harness.Dial(t, culvert(culvertName, 0).open(t, k.cluster).bootstrap, "bench"), produceTo(partitions, largeBatch)
			for range 4 + int(crowded.Seconds()) {
				_, err := fill(ctx, conn)
				harness.Check(t, err)
			}
		})
	}
	return group{name: "budget", repeats: 1, prepare: prepare, rows: []row{{
		name: "slow", title: "A budget of 256 MiB",
		columns: []column{
			{"Producer alone", func(t *testing.T) sample { return underBudget(t, k.cluster, 0, 3*options.duration) }},
			{"With 200 slow consumers", func(t *testing.T) sample { return underBudget(t, k.cluster, 200, crowded) }},
		},
		metrics: []metric{peakResident, producerRate, longestProduce, consumerRate, consumersServed},
	}}}
}

// underBudget runs slow consumers beside a producer. No client retries, so a
// closed connection or an error code fails the trial.
func underBudget(t *testing.T, c cluster, consumers int, d time.Duration) sample {
	e := culvert(culvertName, 0, "--memory", "256MiB").open(t, c)
	ctx, l := harness.Context(t), newLoad(t)

	var read, served, longest atomic.Int64
	for range consumers {
		client := e.client(t, kgo.MaxVersions(kversion.V3_0_0()), kgo.RequestTimeoutOverhead(harness.Patience),
			kgo.Dialer(func(ctx context.Context, network, addr string) (net.Conn, error) {
				conn, err := e.dial(ctx, network, addr)
				if err != nil {
					return nil, err
				}
				// The kernel would otherwise hold a whole answer in the consumer's place.
				return slowConn{conn, slowRead, &read}, conn.(*net.TCPConn).SetReadBuffer(128 * kiB)
			}))
		fetch, hungry := fetchFrom(partitions, largeBatch), true
		l.repeat(func() error {
			n, err := fetch(ctx, client.SeedBrokers()[0])
			if n > 0 && hungry {
				hungry = false
				served.Add(1)
			}
			return err
		})
	}
	conn, produce := harness.Dial(t, e.bootstrap, "bench"), produceTo(partitions, singleRecord)
	l.repeat(func() error {
		start := time.Now()
		_, err := produce(ctx, conn)
		longest.Store(max(longest.Load(), int64(time.Since(start))))
		l.done.Add(1)
		return err
	})

	start, before := time.Now(), read.Load()
	s := sample{
		producerRate:   l.measure(e.proxy, d).requests()[requestRate],
		longestProduce: 1000 * time.Duration(longest.Load()).Seconds(),
	}
	if consumers > 0 {
		s[consumerRate], s[consumersServed] = float64(read.Load()-before)/miB/time.Since(start).Seconds(), float64(served.Load())
	}
	return e.proxy.withMemory(t, s)
}

// slowConn reads so many bytes a second, and counts them.
type slowConn struct {
	net.Conn
	perSecond int
	read      *atomic.Int64
}

func (c slowConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p[:min(len(p), 64*kiB)])
	c.read.Add(int64(n))
	time.Sleep(time.Duration(n) * time.Second / time.Duration(c.perSecond))
	return n, err
}
