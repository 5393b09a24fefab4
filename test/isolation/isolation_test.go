// Package isolation measures how far one troubled broker delays writes to the
// others, through Culvert and directly at the same time. docs/chaos.md has the method.
package isolation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"culvert/test/clients"
	"culvert/test/harness"
)

const (
	// The troubled broker leads this partition, and holds no other.
	troubled, troubledPartition = 2, 1

	copies   = 2
	interval = 25 * time.Millisecond
	length   = 24 * time.Second
	// bar is the highest ratio of Culvert's p99 to the direct one.
	bar = 1.2
)

var libraries = []clients.Kind{
	{Library: "Java", Mode: clients.Idempotent},
	{Library: "librdkafka", Mode: clients.AcksAll},
	{Library: "franz-go", Mode: clients.Idempotent},
}

type cluster struct {
	*harness.Kafka
	topic string
}

var troubles = []struct {
	name    string
	inflict func(cluster, *testing.T)
}{
	{"None", func(cluster, *testing.T) { time.Sleep(length) }},
	{"Slow", func(c cluster, t *testing.T) {
		for range length / time.Second {
			c.pause(t, 500*time.Millisecond)
			time.Sleep(500 * time.Millisecond)
		}
	}},
	{"Frozen", func(c cluster, t *testing.T) { c.pause(t, length) }},
	{"Throttling", cluster.throttle},
}

func (c cluster) pause(t *testing.T, length time.Duration) {
	defer c.Freeze(t, troubled)()
	time.Sleep(length)
}

// throttle spends, on one broker, a quota that all clients share.
func (c cluster) throttle(t *testing.T) {
	const bytesPerSecond = 50_000
	quotas, err := c.Admin(t).AlterClientQuotas(harness.Context(t), []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "user"}},
		Ops:    []kadm.AlterClientQuotaOp{{Key: "producer_byte_rate", Value: bytesPerSecond}},
	}})
	harness.Check(t, err)
	harness.Check(t, quotas[0].Err)
	hog := harness.Client(t, c.Direct(), kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.DefaultProduceTopic(c.TopicOn(t, [][]int32{{troubled}})))
	ctx, cancel := context.WithTimeout(t.Context(), length)
	defer cancel()
	for ctx.Err() == nil {
		if err := hog.ProduceSync(ctx, kgo.SliceRecord(make([]byte, 4*bytesPerSecond))).FirstErr(); !errors.Is(err, context.DeadlineExceeded) {
			harness.Check(t, err)
		}
	}
}

func TestIsolation(t *testing.T) {
	kafka := harness.StartKafka(t, harness.KafkaOptions{Properties: []string{"min.insync.replicas=1", "broker.session.timeout.ms=600000"}})
	c := cluster{kafka, kafka.TopicOn(t, [][]int32{{1}, {troubled}, {3}})}
	proxy := kafka.Culvert(t).Addr
	var writers []clients.Writer
	for _, kind := range libraries {
		writers = append(writers, slices.Repeat([]clients.Writer{{Kind: kind, Bootstrap: proxy}, {Kind: kind, Bootstrap: kafka.Direct()}}, copies)...)
	}
	ledger := clients.StartWriters(t, kafka, c.topic, interval, writers)
	ledger.AwaitFlow(t)
	time.Sleep(length) // for the JVMs' compilers

	rows := [][]string{{"Trouble", "Producer", "Its own p99, direct", "Others' p99, direct", "Others' p99, through Culvert", "Ratio"}}
	for _, trouble := range troubles {
		from := time.Now()
		t.Run(trouble.name, func(t *testing.T) { trouble.inflict(c, t) })
		until := time.Now()
		harness.Eventually(t, "the last outcomes", func() error { return ledger.Settled(until) })

		own, others := map[clients.Writer][]time.Duration{}, map[clients.Writer][]time.Duration{}
		for write, wait := range ledger.Waits(from, until) {
			if w := writers[write.Writer]; write.Partition() == troubledPartition {
				own[w] = append(own[w], wait)
			} else {
				others[w] = append(others[w], wait)
			}
		}
		for _, kind := range libraries {
			direct, through := clients.Writer{Kind: kind, Bootstrap: kafka.Direct()}, clients.Writer{Kind: kind, Bootstrap: proxy}
			ratio := p99(others[through]) / p99(others[direct])
			rows = append(rows, []string{
				trouble.name, kind.Library, fmt.Sprintf("%.0f ms", p99(own[direct])),
				fmt.Sprintf("%.1f ms", p99(others[direct])), fmt.Sprintf("%.1f ms", p99(others[through])), fmt.Sprintf("%.2f", ratio),
			})
			if ratio > bar && trouble.name != "None" {
				t.Errorf("%s, %s: the ratio is %.2f, above %.1f", trouble.name, kind.Library, ratio, bar)
			}
		}
	}
	if failures := ledger.Failures(); len(failures) > 0 {
		t.Fatalf("records without a time have failed: %v", failures)
	}
	t.Log("\n" + harness.Table(rows))
	harness.Publish(t, "chaos.md", "isolation", harness.Table(rows))
}

// p99 is in milliseconds.
func p99(waits []time.Duration) float64 {
	slices.Sort(waits)
	return 1000 * waits[len(waits)*99/100].Seconds()
}
