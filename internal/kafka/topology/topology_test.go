package topology

import (
	"errors"
	"log/slog"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/clock"
	"culvert/internal/kafka/wire"
)

var orders = wire.TopicPartition{Topic: wire.Topic{Name: "orders"}}

func newTopology() *Topology {
	return New(Options{Seeds: []string{"seed:9092"}, Log: slog.New(slog.DiscardHandler)})
}

// metadata describes a cluster of brokers 1 and 2, with one partition.
func metadata(topicID byte, leader wire.Leader) *kmsg.MetadataResponse {
	return &kmsg.MetadataResponse{
		Version: 12, ClusterID: new("ours"), ControllerID: 1,
		Brokers: []kmsg.MetadataResponseBroker{{NodeID: 1, Host: "one", Port: 1}, {NodeID: 2, Host: "two", Port: 2}},
		Topics: []kmsg.MetadataResponseTopic{{
			Topic: new("orders"), TopicID: [16]byte{topicID},
			Partitions: []kmsg.MetadataResponseTopicPartition{{Leader: leader.ID, LeaderEpoch: leader.Epoch}},
		}},
	}
}

func learn(t *testing.T, routes *Topology, m *kmsg.MetadataResponse) {
	t.Helper()
	if err := routes.LearnMetadata(1, m); err != nil {
		t.Fatal(err)
	}
}

func wantLeader(t *testing.T, routes *Topology, p wire.TopicPartition, want int32) {
	t.Helper()
	if leader, known := routes.Leader(p); known != (want >= 0) || known && leader.ID != want {
		t.Errorf("the leader is %v (known: %v), want %d", leader, known, want)
	}
}

func TestALaggingBrokerDoesNotUndoAMove(t *testing.T) {
	routes := newTopology()
	learn(t, routes, metadata(1, wire.Leader{ID: 2, Epoch: 5}))
	learn(t, routes, metadata(1, wire.Leader{ID: 1, Epoch: 4}))
	wantLeader(t, routes, orders, 2)
	wantLeader(t, routes, wire.TopicPartition{Topic: wire.Topic{ID: [16]byte{1}}}, 2)
}

func TestANewTopicUnderAnOldNameStartsAfresh(t *testing.T) {
	routes := newTopology()
	learn(t, routes, metadata(1, wire.Leader{ID: 2, Epoch: 5}))
	learn(t, routes, metadata(2, wire.Leader{ID: 1}))
	wantLeader(t, routes, orders, 1)
	wantLeader(t, routes, wire.TopicPartition{Topic: wire.Topic{ID: [16]byte{1}}}, NoBroker)
}

func TestADeniedTopicKeepsItsRoute(t *testing.T) {
	routes, denied := newTopology(), metadata(1, wire.NoLeader)
	learn(t, routes, metadata(1, wire.Leader{ID: 2}))
	denied.Topics[0].ErrorCode = 29
	learn(t, routes, denied)
	wantLeader(t, routes, orders, 2)
}

func TestARefusalCountsOnlyFromTheLeaderOnRecord(t *testing.T) {
	routes := newTopology()
	learn(t, routes, metadata(1, wire.Leader{ID: 2, Epoch: 5}))
	routes.LeaderRefused(orders, 1, wire.NoLeader)
	wantLeader(t, routes, orders, 2)
	routes.LeaderRefused(orders, 2, wire.Leader{ID: 1, Epoch: 6})
	wantLeader(t, routes, orders, 1)
	routes.LeaderRefused(orders, 1, wire.NoLeader)
	wantLeader(t, routes, orders, NoBroker)
}

func TestAMovedBrokerEndsTheWaitsOnItsOldAddress(t *testing.T) {
	routes, m := newTopology(), metadata(1, wire.NoLeader)
	learn(t, routes, m)
	before := routes.Snapshot()
	m.Brokers[1].Host = "elsewhere"
	learn(t, routes, m)
	if before.Broker(1).Alive.Err() != nil || before.Broker(2).Alive.Err() == nil {
		t.Error("the waits on broker 2, and only those, must end")
	}
	if got := routes.Snapshot().Broker(2).Address; got != "elsewhere:2" {
		t.Errorf("broker 2 is at %s", got)
	}
}

func TestAnotherClusterIsRefusedUntilOursIsGone(t *testing.T) {
	routes, theirs := newTopology(), metadata(1, wire.Leader{ID: 1})
	learn(t, routes, metadata(1, wire.Leader{ID: 2, Epoch: 5}))
	theirs.ClusterID = new("theirs")
	if err := routes.LearnMetadata(1, theirs); !errors.Is(err, ErrOtherCluster) || routes.Snapshot().Usable(1) {
		t.Errorf("broker 1 was not refused: %v", err)
	}
	wantLeader(t, routes, orders, 2)

	if err := routes.LearnMetadata(2, theirs); err != nil {
		t.Fatal(err)
	}
	if s := routes.Snapshot(); s.ClusterID != "theirs" || !slices.Equal(s.Listed(), []int32{1, 2}) || !s.Usable(1) {
		t.Errorf("the new cluster was not adopted: %+v", s)
	}
	wantLeader(t, routes, orders, 1)
}

func TestTheIdleLimitIsLearnedFromClosesButNotFromARestart(t *testing.T) {
	routes, now := newTopology(), clock.Now()
	for range 10 {
		routes.ClosedAfter(time.Second, now)
	}
	if limit := routes.IdleLimit(now); limit != math.MaxInt64 {
		t.Errorf("closes at one moment taught a limit of %v", limit)
	}
	now = now.Add(2 * time.Second)
	routes.ClosedAfter(1100*time.Millisecond, now)
	if limit := routes.IdleLimit(now); limit != time.Second {
		t.Errorf("the limit is %v, want 1s", limit)
	}
	if limit := routes.IdleLimit(now.Add(learnedFor)); limit != math.MaxInt64 {
		t.Errorf("a limit of %v outlived its evidence", limit)
	}
}
