package interop

import (
	"crypto/rand"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"culvert/test/clients"
	"culvert/test/harness"
)

// advertise puts a port mapping in front of Culvert.
func (c cluster) advertise(t *testing.T) {
	outside := harness.FreeAddr(t)
	c.throughRelay(t, harness.NewRelayAt(t, outside, c.Culvert(t, "--advertise", outside).Addr), "kcat")
}

// hostOverride does the same from the client's side, and leaves other clients alone.
func (c cluster) hostOverride(t *testing.T) {
	proxy := c.Culvert(t)
	relay := harness.NewRelay(t, proxy.Addr)
	c.throughRelay(t, relay, "host_override="+relay.Addr)
	trial{c, proxy.Addr, clients.Kcat(t, relay.Addr), 1}.metadata(t)
}

// throughRelay produces with franz-go and consumes with kcat in a group. The
// relay must have carried the records both ways.
func (c cluster) throughRelay(t *testing.T, relay *harness.Relay, clientID string) {
	t.Helper()
	topic, records := c.Topic(t, partitions), bulk()
	producer := harness.Client(t, relay.Addr, kgo.ClientID(clientID), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()))
	for _, r := range records {
		harness.Check(t, producer.ProduceSync(harness.Context(t), &kgo.Record{Topic: topic, Partition: r.Partition, Value: []byte(r.Value)}).FirstErr())
	}
	output := harness.Run(t, exec.Command("kcat", "-b", relay.Addr, "-X", "client.id="+clientID, "-X", "auto.offset.reset=earliest",
		"-c", fmt.Sprint(len(records)), "-G", topic, topic))
	for _, r := range records {
		if !strings.Contains(output, r.Value) {
			t.Fatalf("kcat did not read a record of partition %d", r.Partition)
		}
	}
	if sent, received := relay.Sent.Load(), relay.Received.Load(); min(sent, received) < bulkBytes {
		t.Errorf("the relay carried %d bytes in and %d out, of %d each way", sent, received, bulkBytes)
	}
}

const bulkBytes = partitions << 18

// bulk returns a record for each partition, so large that other traffic is small beside them.
func bulk() []clients.Record {
	var records []clients.Record
	for p := range int32(partitions) {
		records = append(records, clients.Record{Partition: p, Value: strings.Repeat(rand.Text()[:16], bulkBytes/partitions/16)})
	}
	return records
}
