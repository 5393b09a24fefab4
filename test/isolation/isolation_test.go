// Package isolation measures how far one troubled broker delays writes to the
// others and reads from them, through Culvert and directly at the same time. docs/chaos.md has the method.
package isolation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/test/clients"
	"culvert/test/harness"
)

const (
	// The troubled broker leads this partition, and holds no other.
	troubled, troubledPartition = 2, 1

	interval = 20 * time.Millisecond
	// Each trouble comes in spells, so that no client's timeout ends a wait, and in
	// enough of them for a p99 to rest on some tens of records.
	length, spells = 20 * time.Second, 3
	// quota is the bytes that all clients may move in a second at each broker, in each direction.
	quota = 100_000
	// bar is the highest ratio of Culvert's p99 to the direct one.
	bar = 1.2
)

var libraries = []clients.Kind{
	{Library: "Java", Mode: clients.Idempotent},
	{Library: "librdkafka", Mode: clients.AcksAll},
	{Library: "franz-go", Mode: clients.Idempotent},
}

type cluster struct{ *harness.Kafka }

var troubles = []struct {
	name    string
	inflict func(cluster, *testing.T)
}{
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

// throttle spends, on one broker, the quotas that all clients share.
func (c cluster) throttle(t *testing.T) {
	topic := c.TopicOn(t, [][]int32{{troubled}})
	hog := harness.Client(t, c.Direct(), kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.DefaultProduceTopic(topic))
	ctx, cancel := context.WithTimeout(t.Context(), length)
	defer cancel()
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.PartitionMaxBytes = 1 << 20
	fetch := kmsg.NewPtrFetchRequest()
	fetch.Version, fetch.Topics = 12, []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	var reading sync.WaitGroup
	defer reading.Wait()
	conn := harness.Dial(t, c.Internal(troubled), "hog")
	reading.Go(func() {
		for err := error(nil); err == nil; time.Sleep(interval) {
			_, err = fetch.RequestWith(ctx, conn)
		}
	})
	for ctx.Err() == nil {
		if err := hog.ProduceSync(ctx, kgo.SliceRecord(make([]byte, 4*quota))).FirstErr(); !errors.Is(err, context.DeadlineExceeded) {
			harness.Check(t, err)
		}
	}
}

func (c cluster) setQuotas(t *testing.T) {
	quotas, err := c.Admin(t).AlterClientQuotas(harness.Context(t), []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "user"}},
		Ops:    []kadm.AlterClientQuotaOp{{Key: "producer_byte_rate", Value: quota}, {Key: "consumer_byte_rate", Value: quota}},
	}})
	harness.Check(t, err)
	harness.Check(t, quotas[0].Err)
}

// groupElsewhere returns a new group whose coordinator is not the troubled broker.
func (c cluster) groupElsewhere(t *testing.T) (group string) {
	admin := c.Admin(t)
	harness.Eventually(t, "a group at another broker", func() error {
		group = harness.Name(t)
		found := admin.FindGroupCoordinators(t.Context(), group)[group]
		if found.Err == nil && found.NodeID == troubled {
			return errors.New("it is at the troubled one")
		}
		return found.Err
	})
	return group
}

// client is a producer or a consumer of one library, on both routes. In its ledger the
// one through Culvert has an even index, and the direct one the next.
type client struct {
	name   string
	ledger *clients.Ledger
	index  int
}

func (c cluster) startClients(t *testing.T) (all []client, writes *clients.Ledger) {
	var writers []clients.Writer
	var readers []clients.Reader
	routes := []string{c.Culvert(t).Addr, c.Direct()}
	for _, kind := range libraries {
		for _, bootstrap := range routes {
			writers = append(writers, clients.Writer{Kind: kind, Bootstrap: bootstrap})
			readers = append(readers, clients.Reader{Library: kind.Library, Group: c.groupElsewhere(t), Bootstrap: bootstrap})
		}
	}
	replicas := [][]int32{{1}, {troubled}, {3}}
	written, read := c.TopicOn(t, replicas), c.TopicOn(t, replicas)
	clients.StartWriters(t, c.Kafka, read, interval, writers[len(writers)-1:])
	writes = clients.StartWriters(t, c.Kafka, written, interval, writers)
	reads := clients.StartReaders(t, read, readers)
	for i, kind := range libraries {
		all = append(all, client{kind.Library + " producer", writes, 2 * i}, client{kind.Library + " consumer", reads, 2 * i})
	}
	writes.AwaitFlow(t)
	return all, writes
}

// spell is a time of trouble.
type spell struct{ from, until time.Time }

// p99s returns, in milliseconds, those of one ledger index for the troubled partition and for the others.
func p99s(t *testing.T, ledger *clients.Ledger, index int, during []spell) (own, others float64) {
	waits := map[bool][]time.Duration{}
	for _, s := range during {
		for write, wait := range ledger.Waits(s.from, s.until) {
			if isOwn := write.Partition() == troubledPartition; write.Writer == index {
				waits[isOwn] = append(waits[isOwn], wait)
			}
		}
	}
	// A client that stood still would otherwise have few waits, and perhaps short ones.
	if got, due := len(waits[false]), spells*int(length/interval)*2/3; got < due*3/4 {
		t.Fatalf("client %d has %d of about %d records", index, got, due)
	}
	return p99(waits[true]), p99(waits[false])
}

func TestIsolation(t *testing.T) {
	c := cluster{harness.StartKafka(t, harness.KafkaOptions{Properties: []string{
		"min.insync.replicas=1", "offsets.topic.replication.factor=1", "broker.session.timeout.ms=600000", "quota.window.num=3",
	}})}
	c.setQuotas(t)
	all, ledger := c.startClients(t)
	time.Sleep(length) // for the JVMs' compilers

	during := map[string][]spell{}
	for range spells {
		for _, trouble := range troubles {
			from := time.Now()
			t.Run(trouble.name, func(t *testing.T) { trouble.inflict(c, t) })
			until := time.Now()
			during[trouble.name] = append(during[trouble.name], spell{from, until})
			harness.Eventually(t, "the last outcomes", func() error { return ledger.Settled(until) })
		}
	}

	rows := [][]string{{"Trouble", "Client", "Its own p99, direct", "Others' p99, direct", "Others' p99, through Culvert", "Ratio"}}
	for _, trouble := range troubles {
		for _, client := range all {
			_, through := p99s(t, client.ledger, client.index, during[trouble.name])
			own, direct := p99s(t, client.ledger, client.index+1, during[trouble.name])
			rows = append(rows, []string{
				trouble.name, client.name, fmt.Sprintf("%.0f ms", own),
				fmt.Sprintf("%.1f ms", direct), fmt.Sprintf("%.1f ms", through), fmt.Sprintf("%.2f", through/direct),
			})
			if through/direct > bar {
				t.Errorf("%s, %s: the ratio is %.2f, above %.1f", trouble.name, client.name, through/direct, bar)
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
