package main

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"culvert/test/harness"
)

func costGroup() group {
	return group{name: "cost", repeats: 5, rows: costRows(false, direct, plainHAProxy, bufferedHAProxy, splicedHAProxy)}
}

// tlsGroup has TLS on both sides of the proxy, where nothing can be spliced.
// The targets are for plaintext, so it only reports.
func tlsGroup() group {
	rows := costRows(true, direct, plainHAProxy, bufferedHAProxy)
	for _, r := range rows {
		for i := range r.bars {
			r.bars[i].limit, r.bars[i].stretch = 0, 0
		}
	}
	return group{name: "tls", repeats: 3, rows: rows}
}

func costRows(tls bool, peers ...path) []row {
	bulk, storing := bottomless(), embedded{brokers: brokers, partitions: partitions, tls: tls}
	bulk.tls = tls
	all := slices.Concat(peers, culverts())
	// HAProxy's options for bulk data do nothing for small requests.
	few := slices.Concat(peers[:2], culverts())
	bulkBars := func() []bar {
		bars := []bar{{metric: cpuPerGiB, subject: culvertName, baseline: plainHAProxy.name, limit: 1, stretch: 0.7}}
		for _, tuned := range peers[2:] {
			bars = append(bars, bar{metric: cpuPerGiB, subject: culvertName, baseline: tuned.name})
		}
		return bars
	}
	if !tls {
		few = slices.Insert(few, 2, splicedHAProxy)
	}
	return []row{{
		name: "produce", title: "Produce, 8 KiB records",
		columns: bulk.columns(all, streaming(producing(), 1)),
		metrics: []metric{cpuPerGiB, throughput, peakResident},
		bars:    bulkBars(),
	}, {
		name: "fetch", title: "Fetch, 8 KiB records",
		columns: bulk.columns(all, streaming(consuming, 1)),
		metrics: []metric{cpuPerGiB, throughput, peakResident},
		bars:    bulkBars(),
	}, {
		name: "request", title: "16 clients, one small record at a time",
		columns: bulk.columns(few, roundTrips),
		metrics: []metric{cpuPerRequest, requestRate},
		bars:    []bar{{metric: cpuPerRequest, subject: culvertName, baseline: plainHAProxy.name, limit: 1.3, stretch: 1}},
	}, {
		name: "delay", title: "A waiting consumer",
		columns: storing.columns(few, deliveries),
		metrics: []metric{medianDelay, tailDelay},
		bars: []bar{
			{metric: medianDelay, subject: culvertName, baseline: direct.name, difference: true, limit: 1, stretch: 0.2},
			{metric: tailDelay, subject: culvertName, baseline: direct.name, difference: true, limit: 5},
		},
	}, {
		name: "idle", title: "1,000 idle clients", repeats: 2,
		columns: bulk.columns(few[1:], idleClients),
		metrics: []metric{resident, peakResident},
		bars:    []bar{{metric: resident, subject: culvertName, limit: 75, stretch: 50}},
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
func deliveries(t *testing.T, e entrance) sample {
	ctx := harness.Context(t)
	producer := e.insider(t, kgo.ProducerLinger(0), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	consumer := e.client(t, kgo.ConsumeTopics(topic))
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
	for partition := range int32(partitions) {
		deliver(partition)
	}

	defer e.proxy.profile(t, options.duration)()
	var delays []float64
	random := rand.New(rand.NewPCG(1, 2))
	for start := time.Now(); time.Since(start) < options.duration; {
		time.Sleep(3 * time.Millisecond) // The consumer's next Fetch has then begun to wait.
		delays = append(delays, 1000*deliver(random.Int32N(partitions)).Seconds())
	}
	slices.Sort(delays)
	return sample{medianDelay: median(delays), tailDelay: quantile(delays, 0.95)}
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
