package interop

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/test/clients"
	"culvert/test/harness"
)

const idleLimit = 5 * time.Second

func TestIdleCloses(t *testing.T) {
	c := startCluster(t, harness.Kafka4, fmt.Sprint("connections.max.idle.ms=", idleLimit.Milliseconds()), "connection.failed.authentication.delay.ms=100")
	harness.Together(t,
		harness.Subtest{Name: "Elsewhere", Run: c.busyElsewhere},
		harness.Subtest{Name: "Crossing", Run: c.crossingCloses},
	)
}

// writeOnce sends a record that cannot be repeated, on a connection that is never reopened.
func writeOnce(t *testing.T, conn *harness.Conn, topic string, r clients.Record) (ok bool) {
	request := produceRequest(9, topic, [16]byte{}, r.Value, r.Partition)
	request.Acks = 1 // The brokers close their idle links to each other too.
	response, err := conn.Request(harness.Context(t), request)
	if err != nil {
		t.Errorf("write %s: %v", r.Value, err)
		return false
	}
	return checkCodes(t, reflect.ValueOf(response).Elem()) == 1 && !t.Failed()
}

// busyElsewhere sends a request a second: one for a broker, ten for another, then the first again.
func (c cluster) busyElsewhere(t *testing.T) {
	topic := c.Topic(t, partitions)
	conn, control := harness.Dial(t, c.Culvert(t).Addr, "idle"), harness.Dial(t, c.Bound(1), "control")
	_, err := control.Request(harness.Context(t), listRequest(topic, 0))
	harness.Check(t, err)

	var records []clients.Record
	second := time.Tick(time.Second)
	for i, partition := range slices.Concat([]int32{0}, slices.Repeat([]int32{1}, 10), []int32{0}) {
		records = append(records, clients.Record{Partition: partition, Value: fmt.Sprint(i)})
		if !writeOnce(t, conn, topic, records[i]) {
			t.FailNow()
		}
		<-second
	}
	c.awaitStored(t, topic, records)
	if _, err := control.Request(harness.Context(t), listRequest(topic, 0)); err == nil {
		t.Error("the broker kept an idle connection open, so nothing was tested")
	}
}

// crossingCloses times writes to meet the brokers' idle timers, which fire up
// to 300 ms late, while each close takes 20 ms to reach Culvert.
func (c cluster) crossingCloses(t *testing.T) {
	connections, rounds := 500, 20
	if testing.Short() {
		connections, rounds = 100, 3
	}
	topic := c.Topic(t, partitions)
	proxy, relays := c.relayed(t)
	for _, relay := range relays {
		relay.SetDelay(20 * time.Millisecond)
	}

	var writers sync.WaitGroup
	for i := range connections {
		conn := harness.Dial(t, proxy.Addr, "crossing")
		writers.Go(func() {
			time.Sleep(rand.N(idleLimit))
			for round := 0; writeOnce(t, conn, topic, clients.Record{Partition: int32(i % partitions), Value: fmt.Sprint(i, "/", round)}) && round < rounds; round++ {
				time.Sleep(idleLimit - 100*time.Millisecond + rand.N(400*time.Millisecond))
			}
		})
	}
	writers.Wait()
	if t.Failed() {
		return
	}

	want, distinct := connections*(1+rounds), map[string]bool{}
	stored := c.awaitCount(t, topic, want)
	for _, r := range stored {
		distinct[string(r.Value)] = true
	}
	if len(stored) != want || len(distinct) != want {
		t.Errorf("%d records are stored, %d of them distinct, want %d", len(stored), len(distinct), want)
	}
	var dials int64
	for _, relay := range relays {
		dials += relay.Accepted.Load()
	}
	t.Logf("%d timed writes from %d clients took %d broker connections", connections*rounds, connections, dials)
}

// stoppedBroker runs pykafka, which dials every listed broker as it starts,
// while the first seed is frozen and still listed.
func (c cluster) stoppedBroker(t *testing.T) {
	topic := c.TopicOn(t, [][]int32{{2, 3}, {3, 2}, {2, 3}})
	c.Freeze(t, 1)
	client := pykafka(t, c.Culvert(t).Addr)
	harness.Check(t, client.Produce(harness.Context(t), production(topic, wave("a"))))
	expect(t, wave("a"), read(t, client, subscription(topic)))

	metadata, err := (&kmsg.MetadataRequest{Version: 9}).RequestWith(harness.Context(t), harness.Dial(t, c.Internal(2), "control"))
	harness.Check(t, err)
	if len(metadata.Brokers) != len(harness.BrokerIDs) {
		t.Error("the frozen broker was no longer listed, so nothing was tested")
	}
}
