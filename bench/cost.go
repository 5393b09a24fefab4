package main

import (
	"bytes"
	"context"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"culvert/test/harness"
)

// targets are the most that Culvert may cost, as multiples of plain HAProxy.
type targets struct{ produce, fetch, request, bulkStretch, requestStretch float64 }

func costGroup() group {
	rows := costRows(false, targets{produce: 0.8, fetch: 0.8, request: 1.15, requestStretch: 0.9}, direct, plainHAProxy, bufferedHAProxy, splicedHAProxy)
	against := func(m metric, peer path, limit, stretch float64) bar {
		return bar{metric: m, subject: culvertName, baseline: peer.name, limit: limit, stretch: stretch}
	}
	produce, fetch, idle := &rows[0], &rows[1], &rows[5]
	produce.bars = append(produce.bars, against(cpuPerGiB, bufferedHAProxy, 1, 0), against(cpuPerGiB, splicedHAProxy, 0, 1), against(throughput, plainHAProxy, 1, 0))
	fetch.bars = append(fetch.bars, against(cpuPerGiB, bufferedHAProxy, 0, 0), against(cpuPerGiB, splicedHAProxy, 1.3, 1), against(throughput, plainHAProxy, 1, 0))
	for _, delay := range rows[3:5] {
		delay.bars[0].limit, delay.bars[0].stretch = 0.3, 0.15
	}
	idle.bars = []bar{{metric: resident, subject: culvertName, limit: 55, stretch: 31}, {metric: peakResident, subject: culvertName, limit: 90}}
	return group{name: "cost", repeats: 5, rows: rows}
}

// tlsGroup has TLS on both sides of the proxy, where nothing can be spliced.
func tlsGroup() group {
	goals := targets{produce: 0.85, fetch: 0.9, request: 1.15, bulkStretch: 0.7, requestStretch: 0.7}
	return group{name: "tls", repeats: 7, rows: costRows(true, goals, direct, plainHAProxy, bufferedHAProxy)[:3]}
}

// watchingGroup shows what the access log and the usage metrics cost where they cost most.
func watchingGroup() group {
	paths := []path{
		culvert(culvertName, 0),
		culvert("With the access log", 0, "--access-log", os.DevNull),
		culvert("With usage metrics", 0, "--metric-labels", "client-id,topic"),
	}
	r := row{name: "request", title: "16 clients, one small record at a time", columns: bottomless().columns(paths, roundTrips), metrics: []metric{cpuPerRequest}}
	for _, p := range paths[1:] {
		r.bars = append(r.bars, bar{metric: cpuPerRequest, subject: p.name, baseline: culvertName})
	}
	return group{name: "watching", repeats: 5, rows: []row{r}}
}

func costRows(tls bool, goals targets, peers ...path) []row {
	bulk, storing := bottomless(), embedded{brokers: brokers, partitions: partitions, tls: tls}
	bulk.tls = tls
	all := slices.Concat(peers, culverts())
	// HAProxy's options for bulk data do nothing for small requests.
	few := slices.Concat(peers[:2], culverts())
	if !tls {
		all, few = append(all, oneID), append(few, oneID)
	}
	bulkBars := func(limit float64) []bar {
		return []bar{{metric: cpuPerGiB, subject: culvertName, baseline: plainHAProxy.name, limit: limit, stretch: goals.bulkStretch}}
	}
	waiting := func(name, title string, as ...kgo.Opt) row {
		return row{
			name: name, title: title, columns: storing.columns(few, deliveries(as...)), metrics: []metric{medianDelay},
			bars: []bar{{metric: medianDelay, subject: culvertName, baseline: direct.name, difference: true}},
		}
	}
	return []row{{
		name: "produce", title: "Produce, 8 KiB records",
		columns: bulk.columns(all, streaming(producing(), 1)),
		metrics: []metric{cpuPerGiB, throughput, peakResident},
		bars:    bulkBars(goals.produce),
	}, {
		name: "fetch", title: "Fetch, 8 KiB records",
		columns: bulk.columns(all, streaming(consuming, 1)),
		metrics: []metric{cpuPerGiB, throughput, peakResident},
		bars:    bulkBars(goals.fetch),
	}, {
		name: "request", title: "16 clients, one small record at a time", repeats: 15, // Its trials vary most.
		columns: bulk.columns(few, roundTrips),
		metrics: []metric{cpuPerRequest, requestRate},
		bars:    []bar{{metric: cpuPerRequest, subject: culvertName, baseline: plainHAProxy.name, limit: goals.request, stretch: goals.requestStretch}},
	}, waiting("delay", "A waiting consumer"), waiting("share", "A waiting share consumer", kgo.ShareGroup("bench")), {
		name: "idle", title: "1,000 idle clients", repeats: 3,
		columns: bulk.columns(few[1:], idleClients),
		metrics: []metric{resident, peakResident},
	}}
}

// streaming measures a load that counts bytes, for a multiple of the usual time.
func streaming(start func(*testing.T, entrance) *load, multiple int) workload {
	return func(t *testing.T, e entrance) sample {
		return e.proxy.withMemory(t, start(t, e).measure(e.proxy, time.Duration(multiple)*options.duration).bytes())
	}
}

func roundTrips(t *testing.T, e entrance) sample {
	value, l := payload(smallRecord), newLoad(t)
	for range 16 {
		client := e.client(t, kgo.ProducerLinger(0))
		l.repeat(func() error {
			defer l.done.Add(1)
			return client.ProduceSync(l.ctx, &kgo.Record{Value: value}).FirstErr()
		})
	}
	return e.proxy.withMemory(t, l.measure(e.proxy, options.duration).requests())
}

// deliveries times single records from just before they are written, straight
// to a broker, until a consumer behind the entrance has them.
func deliveries(as ...kgo.Opt) workload {
	return func(t *testing.T, e entrance) sample {
		return timeDeliveries(t, e, e.client(t, append(as, kgo.ConsumeTopics(topic))...))
	}
}

func timeDeliveries(t *testing.T, e entrance, consumer *kgo.Client) sample {
	ctx := harness.Context(t)
	producer := e.insider(t, kgo.ProducerLinger(0), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	deliver := func(partition int32) time.Duration {
		value, start := payload(smallRecord), time.Now()
		producer.Produce(ctx, &kgo.Record{Partition: partition, Value: value}, nil)
		fetches := consumer.PollFetches(ctx)
		delay := time.Since(start)
		harness.Check(t, fetches.Err())
		if got := fetches.Records(); len(got) != 1 || !bytes.Equal(got[0].Value, value) {
			t.Fatalf("got %d records that are not the one written to partition %d", len(got), partition)
		}
		return delay
	}
	awaitReading(t, producer, consumer)

	defer e.proxy.profile(t, options.duration)()
	var delays []float64
	random := rand.New(rand.NewPCG(1, 2))
	for start := time.Now(); time.Since(start) < options.duration; {
		time.Sleep(3 * time.Millisecond) // The consumer's next Fetch has then begun to wait.
		delays = append(delays, 1000*deliver(random.Int32N(partitions)).Seconds())
	}
	slices.Sort(delays)
	return sample{medianDelay: median(delays)}
}

// awaitReading returns once the consumer gets the records of every partition. A
// share consumer misses those that were written before it had joined.
func awaitReading(t *testing.T, producer, consumer *kgo.Client) {
	harness.Eventually(t, "the consumer to read every partition", func() error {
		value, unread := payload(smallRecord), partitions
		for partition := range int32(partitions) {
			harness.Check(t, producer.ProduceSync(t.Context(), &kgo.Record{Partition: partition, Value: value}).FirstErr())
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		for unread > 0 && ctx.Err() == nil {
			consumer.PollFetches(ctx).EachRecord(func(r *kgo.Record) {
				if bytes.Equal(r.Value, value) {
					unread--
				}
			})
		}
		return ctx.Err()
	})
}

// arrivalsAtOnce is how many clients of a crowd connect at the same time.
const arrivalsAtOnce = 20

// idleClients lets 1,000 clients arrive and write to every broker.
func idleClients(t *testing.T, e entrance) sample {
	ctx, value := harness.Context(t), payload(smallRecord)
	var arrivals errgroup.Group
	arrivals.SetLimit(arrivalsAtOnce)
	for range 1000 {
		var records []*kgo.Record
		for partition := range int32(brokers) {
			records = append(records, &kgo.Record{Partition: partition, Value: value})
		}
		client := e.client(t, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ConnIdleTimeout(10*time.Minute))
		arrivals.Go(func() error { return client.ProduceSync(ctx, records...).FirstErr() })
	}
	harness.Check(t, arrivals.Wait())
	time.Sleep(8 * time.Second) // A proxy may give back what the crowd's arrival took.
	return e.proxy.withMemory(t, sample{})
}
