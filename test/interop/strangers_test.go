package interop

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/test/harness"
)

// twins are two clusters whose brokers have the same ids and advertise the same addresses.
type twins struct {
	ours, theirs cluster
}

func (c cluster) strangers(t *testing.T) {
	tw := twins{c, cluster{harness.StartKafka(t, harness.KafkaOptions{Imitates: c.Kafka})}}
	harness.Together(t,
		harness.Subtest{Name: "OneBroker", Run: tw.oneStranger},
		harness.Subtest{Name: "AllBrokers", Run: tw.replacedCluster},
		harness.Subtest{Name: "Pinned", Run: tw.pinnedCluster},
	)
}

// topic makes a topic of the same name in both clusters.
func (tw twins) topic(t *testing.T) string {
	t.Helper()
	topic := tw.ours.Topic(t, partitions)
	tw.theirs.CreateTopic(t, topic, [][]int32{{1}, {2}, {3}})
	return topic
}

// swap puts the brokers of another cluster at some of the addresses that Culvert dials.
func swap(relays map[int32]*harness.Relay, to cluster, ids ...int32) {
	for _, id := range ids {
		relays[id].Retarget(to.Bound(id))
	}
	for _, id := range ids {
		relays[id].Cut()
	}
}

func (c cluster) id(t *testing.T) string {
	t.Helper()
	metadata, err := c.Admin(t).BrokerMetadata(harness.Context(t))
	harness.Check(t, err)
	return metadata.Cluster
}

// tryWrite sends one record to a topic that it names, since an id would give the
// stranger away. Culvert holds a record for as long as its client waits, so this
// one gives up as clients do, by closing its connection.
func tryWrite(t *testing.T, conn *harness.Conn, topic string, partition int32) error {
	const timeout = 8 * time.Second
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	request := produceRequest(9, topic, [16]byte{}, "record", partition)
	request.TimeoutMillis = int32(timeout.Milliseconds())
	response, err := request.RequestWith(ctx, conn)
	if err != nil {
		conn.Close()
		return err
	}
	return kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode)
}

// awaitService waits until a new client can write to every partition, and returns its connection.
func awaitService(t *testing.T, addr, topic string) (conn *harness.Conn) {
	t.Helper()
	harness.Eventually(t, "a new client to be served", func() error {
		conn = harness.Dial(t, addr, "new")
		return errors.Join(tryWrite(t, conn, topic, 0), tryWrite(t, conn, topic, 1), tryWrite(t, conn, topic, 2))
	})
	return conn
}

func (tw twins) expectNoneStrayed(t *testing.T, topic string) {
	t.Helper()
	if strayed := tw.theirs.Stored(t, topic); len(strayed) > 0 {
		t.Errorf("the other cluster has stored %d records", len(strayed))
	}
}

// oneStranger replaces the leader of partition 0, and later brings it back.
func (tw twins) oneStranger(t *testing.T) {
	topic := tw.topic(t)
	proxy, relays := tw.ours.relayed(t)
	conn := awaitService(t, proxy.Addr, topic)

	swap(relays, tw.theirs, 1)
	for _, conn := range []*harness.Conn{conn, harness.Dial(t, proxy.Addr, "late")} {
		harness.Check(t, tryWrite(t, conn, topic, 1))
		if tryWrite(t, conn, topic, 0) == nil {
			t.Error("a write for the replaced broker is acknowledged")
		}
	}
	tw.expectNoneStrayed(t, topic)
	proxy.AwaitOutput(t, tw.theirs.id(t))

	swap(relays, tw.ours, 1)
	awaitService(t, proxy.Addr, topic)
}

// replacedCluster expects new clients to use the new cluster, and a connected
// one to be closed, as it would be directly, before a record of its gets there.
func (tw twins) replacedCluster(t *testing.T) {
	topic, later := tw.topic(t), tw.topic(t)
	proxy, relays := tw.ours.relayed(t)
	conn := awaitService(t, proxy.Addr, topic)

	swap(relays, tw.theirs, harness.BrokerIDs...)
	harness.Eventually(t, "the connection to close", func() error {
		err := tryWrite(t, conn, topic, 0)
		if err == nil {
			t.Fatal("a connected client carries on in the new cluster")
		}
		if errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatal("a connected client is left waiting")
		}
		if answer, answered := errors.AsType[*kerr.Error](err); answered {
			return answer
		}
		return nil
	})
	metadata, err := (&kmsg.MetadataRequest{Version: 9}).RequestWith(harness.Context(t), awaitService(t, proxy.Addr, later))
	harness.Check(t, err)
	if want := tw.theirs.id(t); *metadata.ClusterID != want {
		t.Errorf("a new client is told the cluster id %s, want %s", *metadata.ClusterID, want)
	}
	tw.theirs.awaitCount(t, later, partitions)
	tw.expectNoneStrayed(t, topic)
}

// pinnedCluster expects --cluster-id to keep even new clients out of another cluster.
func (tw twins) pinnedCluster(t *testing.T) {
	topic := tw.topic(t)
	proxy, relays := tw.ours.relayed(t, "--cluster-id", tw.ours.id(t))
	awaitService(t, proxy.Addr, topic)

	swap(relays, tw.theirs, harness.BrokerIDs...)
	for _, restart := range []bool{false, true} {
		if restart {
			proxy.Restart(t)
		}
		if tryWrite(t, harness.Dial(t, proxy.Addr, "late"), topic, 0) == nil {
			t.Error("a write is acknowledged by the other cluster")
		}
		proxy.AwaitOutput(t, tw.theirs.id(t))
	}
	tw.expectNoneStrayed(t, topic)

	swap(relays, tw.ours, harness.BrokerIDs...)
	awaitService(t, proxy.Addr, topic)
}
