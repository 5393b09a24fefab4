package interop

import (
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

// brokerIDs returns the ids that franz-go is shown now.
func brokerIDs(t *testing.T, client *kgo.Client) []int32 {
	t.Helper()
	brokers, err := kadm.NewClient(client).ListBrokers(harness.Context(t))
	harness.Check(t, err)
	return brokers.NodeIDs()
}

// forcedViews repeats, under the flags that change the view, what depends on a connection for each id.
func (c cluster) forcedViews(t *testing.T) {
	for _, test := range []struct {
		flag, library string
		brokers       int
		short         bool
		scenarios     []string
	}{
		// These take several ids at one address for one broker, and would stop reading.
		{"--virtual-brokers=3", "kcat", 1, true, []string{"acks=all", "classic group"}},
		{"--virtual-brokers=3", "librdkafka 2.8", 1, false, []string{"classic group"}},
		{"--virtual-brokers=3", "KafkaJS", 1, false, []string{"classic group"}},
		{"--virtual-brokers=3", "Java", 3, false, []string{"transactions", "classic group", "admin", "share group"}},
		{"--broker-ids=one", "Java", 1, false, []string{"transactions", "classic group", "KIP-848 group", "admin", "share group"}},
		{"--broker-ids=one", "franz-go", 1, true, []string{"transactions", "admin"}},
		{"--broker-ids=real", "kafka-go", 3, true, []string{"acks=all"}},
	} {
		if testing.Short() && !test.short {
			continue
		}
		t.Run(test.library+" "+test.flag, func(t *testing.T) {
			addr := c.Culvert(t, test.flag).Addr
			tr := trial{c, addr, connectWith(t, test.library, addr), test.brokers}
			for _, s := range c.scenarios() {
				if s.name == "metadata" || slices.Contains(test.scenarios, s.name) {
					t.Run(s.name, func(t *testing.T) { s.run(tr, t) })
				}
			}
		})
	}
}

// newcomer lets a broker with a large id join, take over a partition, give it
// back and leave, while producers and a group carry on through Culvert.
func (c cluster) newcomer(t *testing.T) {
	if testing.Short() {
		t.Skip("left to the full run")
	}
	addr := c.Culvert(t, "--dial-map", c.Advertised(harness.Newcomer)+"="+c.Bound(harness.Newcomer)).Addr
	topic, observer := c.Topic(t, partitions), harness.Client(t, addr)
	ledger := clients.StartWriters(t, c.Kafka, topic, 100*time.Millisecond, []clients.Writer{
		{Kind: clients.Kind{Library: "Java", Mode: clients.Idempotent}, Bootstrap: addr},
		{Kind: clients.Kind{Library: "librdkafka", Mode: clients.Idempotent}, Bootstrap: addr},
		{Kind: clients.Kind{Library: "franz-go", Mode: clients.Idempotent}, Bootstrap: addr},
	})
	var readers []*reader
	for _, library := range []string{"Java", "kcat"} {
		s := subscription(topic)
		s.Group = topic + library
		readers = append(readers, read(t, connectWith(t, library, addr), s))
	}
	awaitView := func(want ...int32) {
		t.Helper()
		harness.Eventually(t, "the brokers to change", func() error {
			if got := brokerIDs(t, observer); !slices.Equal(got, want) {
				return fmt.Errorf("they are %v, want %v", got, want)
			}
			return nil
		})
		ledger.AwaitFlow(t)
	}

	awaitView(1, 2, 3)
	c.Join(t)
	awaitView(1, 2, 3, harness.Newcomer)
	move(t, observer, topic, harness.Newcomer, 2, 3)
	ledger.AwaitFlow(t)
	move(t, observer, topic, 1, 2, 3)
	c.Stop(t, harness.Newcomer)
	awaitView(1, 2, 3)

	ledger.ExpectNoHarm(t, time.Time{})
	stored := c.Stored(t, topic)
	for _, r := range readers {
		expectAtLeast(t, stored, r)
	}
}

// move reassigns partition 0, and waits until the first of the replicas leads it.
func move(t *testing.T, client *kgo.Client, topic string, replicas ...int32) {
	t.Helper()
	ctx, admin := harness.Context(t), kadm.NewClient(client)
	moves, err := admin.AlterPartitionAssignments(ctx, kadm.AlterPartitionAssignmentsReq{topic: {0: replicas}})
	harness.Check(t, errors.Join(err, moves.Error()))
	harness.Eventually(t, "the move", func() error {
		topics, err := admin.ListTopics(ctx, topic)
		if p := topics[topic].Partitions[0]; err == nil && (p.Leader != replicas[0] || !slices.Equal(p.Replicas, replicas)) {
			return fmt.Errorf("%d leads the replicas %v", p.Leader, p.Replicas)
		}
		return err
	})
}

// expectAtLeast waits until a reader has what was stored at some time, each once and in order.
func expectAtLeast(t *testing.T, stored []*kgo.Record, r *reader) {
	t.Helper()
	var got, want []clients.Record
	ends := map[int32]int64{}
	for _, record := range stored {
		want = append(want, clients.Record{Partition: record.Partition, Value: string(record.Value)})
		ends[record.Partition] = record.Offset
	}
	harness.Eventually(t, "records to arrive", func() error {
		got = append(got, slices.DeleteFunc(r.take(t), func(r clients.Record) bool { return r.Offset > ends[r.Partition] })...)
		if len(got) < len(want) {
			return fmt.Errorf("%d of %d have", len(got), len(want))
		}
		return nil
	})
	sameRecords(t, "read", got, want)
}
