// Package interop runs real clients through Culvert against real Kafka.
package interop

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"culvert/test/clients"
	"culvert/test/harness"
)

var direct = flag.Bool("direct", false, "run the matrix and the tools without Culvert, to tell a client's fault from Culvert's")

// cluster is the Kafka that a test and its subtests share.
type cluster struct{ *harness.Kafka }

const password = "right"

func startCluster(t *testing.T, version string, properties ...string) cluster {
	t.Helper()
	return cluster{harness.StartKafka(t, harness.KafkaOptions{Version: version, Password: password, Properties: append([]string{
		"message.max.bytes=16777216", "transaction.abort.timed.out.transaction.cleanup.interval.ms=1000",
		// librdkafka gives up on a heartbeat after one interval, so this one cannot be short.
		"group.consumer.heartbeat.interval.ms=2000", "group.consumer.min.heartbeat.interval.ms=2000",
		"group.share.heartbeat.interval.ms=500", "group.share.min.heartbeat.interval.ms=500",
		"broker.rack=rack-@ID@", "replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector",
		fmt.Sprint("connection.failed.authentication.delay.ms=", refusalDelay.Milliseconds()),
		// A frozen broker stays listed, and a starved one keeps its partitions.
		"broker.session.timeout.ms=600000",
	}, properties...)})}
}

var oneID = harness.Views[1].Flags

func TestKafka4(t *testing.T) {
	c := startCluster(t, harness.Kafka4)
	t.Run("ColdCache", c.coldCache)
	t.Run("SameOutput", c.sameOutput)
	t.Run("Million", inEachView(c.million))
	t.Run("Matrix", c.matrix)
	harness.Together(t,
		harness.Subtest{Name: "Tools", Run: c.tools},
		harness.Subtest{Name: "Advertise", Run: c.advertise},
		harness.Subtest{Name: "HostOverride", Run: c.hostOverride},
		harness.Subtest{Name: "Heartbeats", Run: c.heartbeats(clients.Sarama)},
		harness.Subtest{Name: "ReadToEnd", Run: inEachView(c.readToEnd)},
		harness.Subtest{Name: "SlowRefusal", Run: c.slowRefusal},
		harness.Subtest{Name: "Strangers", Run: c.strangers},
	)
	c.views(t)
	// This one leaves a broker dead.
	t.Run("ShareOfDeadLeader", c.shareOfDeadLeader)
}

func TestKafka3(t *testing.T) {
	c := startCluster(t, harness.Kafka3)
	t.Run("Matrix", c.matrix)
	t.Run("Heartbeats", c.heartbeats(pykafka))
	t.Run("StoppedBroker", c.stoppedBroker)
	if !testing.Short() {
		t.Run("SameOutput", c.sameOutput)
		t.Run("Million", inEachView(c.million))
		c.views(t)
	}
}

// views runs the tests of what clients see that both releases share.
func (c cluster) views(t *testing.T) {
	harness.Together(t,
		harness.Subtest{Name: "ForcedViews", Run: c.forcedViews},
		harness.Subtest{Name: "Listings", Run: c.listings},
		harness.Subtest{Name: "Rack", Run: inEachView(c.rack)},
		harness.Subtest{Name: "IdleFetches", Run: c.idleFetches},
	)
	t.Run("Newcomer", c.newcomer)
}

// inEachView runs a test with the flags of each view.
func inEachView(test func(t *testing.T, flags []string)) func(*testing.T) {
	return func(t *testing.T) {
		for _, view := range harness.Views {
			t.Run(view.Name, func(t *testing.T) { test(t, view.Flags) })
		}
	}
}

// relayed starts a Culvert that reaches each broker through a relay.
func (c cluster) relayed(t *testing.T, flags ...string) (*harness.Culvert, map[int32]*harness.Relay) {
	t.Helper()
	relays := map[int32]*harness.Relay{}
	via := c.FlagsVia(t, func(id int32) string {
		relays[id] = harness.NewRelay(t, c.Bound(id))
		return relays[id].Addr
	})
	return harness.StartCulvert(t, slices.Concat([]string{"kafka"}, via, flags)...), relays
}

// front returns the address at which clients find the cluster.
func (c cluster) front(t *testing.T) string {
	t.Helper()
	if *direct {
		return c.Internal(1)
	}
	return c.Culvert(t).Addr
}

// write stores records without Culvert.
func (c cluster) write(t *testing.T, topic string, records []clients.Record) {
	t.Helper()
	client := harness.Client(t, c.Direct(), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()))
	defer client.Close()
	var batch []*kgo.Record
	for _, r := range records {
		batch = append(batch, &kgo.Record{Topic: topic, Partition: r.Partition, Value: []byte(r.Value)})
	}
	harness.Check(t, client.ProduceSync(harness.Context(t), batch...).FirstErr())
}

// awaitStored waits until a topic holds as many records as want, compares
// them, and returns them as the brokers have them.
func (c cluster) awaitStored(t *testing.T, topic string, want []clients.Record) []*kgo.Record {
	t.Helper()
	stored := c.awaitCount(t, topic, len(want))
	var got []clients.Record
	for _, r := range stored {
		got = append(got, clients.Record{Partition: r.Partition, Value: string(r.Value)})
	}
	sameRecords(t, "stored", got, want)
	return stored
}

func (c cluster) awaitCount(t *testing.T, topic string, count int) (stored []*kgo.Record) {
	t.Helper()
	harness.Eventually(t, "the records of "+topic, func() error {
		if stored = c.Stored(t, topic); len(stored) < count {
			return fmt.Errorf("%d of %d are stored", len(stored), count)
		}
		return nil
	})
	return stored
}

// writeFile saves lines in a new file, and returns its path.
func writeFile(t *testing.T, lines ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	harness.Check(t, os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\n"), 0o600))
	return path
}
