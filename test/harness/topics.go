package harness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Context ends after Patience, or with the test.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	t.Cleanup(cancel)
	return ctx
}

// Client returns a franz-go client, closed with the test, for a comma-separated bootstrap list.
func Client(t testing.TB, bootstrap string, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(strings.Split(bootstrap, ",")...), kgo.MetadataMinAge(250 * time.Millisecond),
	}, options...)...)
	Check(t, err)
	t.Cleanup(client.Close)
	return client
}

// Admin returns an admin client that goes to the brokers directly.
func (k *Kafka) Admin(t testing.TB) *kadm.Client {
	t.Helper()
	return kadm.NewClient(Client(t, k.Direct()))
}

// Topic creates a topic with a unique name and three replicas, without Culvert.
// Partition p is led by Leader(p). Configs are KEY=VALUE. It returns once every
// broker knows the topic, so that a client need not retry.
func (k *Kafka) Topic(t testing.TB, partitions int32, configs ...string) string {
	t.Helper()
	var replicas [][]int32
	for p := range partitions {
		replicas = append(replicas, []int32{Leader(p), Leader(p + 1), Leader(p + 2)})
	}
	return k.TopicOn(t, replicas, configs...)
}

// TopicOn is Topic with the replicas of each partition given, the leader first.
func (k *Kafka) TopicOn(t testing.TB, replicas [][]int32, configs ...string) string {
	t.Helper()
	name := Name(t)
	k.CreateTopic(t, name, replicas, configs...)
	return name
}

// CreateTopic is TopicOn with the name given.
func (k *Kafka) CreateTopic(t testing.TB, name string, replicas [][]int32, configs ...string) {
	t.Helper()
	client := Client(t, k.Direct())
	defer client.Close()
	topic := kmsg.NewCreateTopicsRequestTopic()
	topic.Topic, topic.NumPartitions, topic.ReplicationFactor = name, -1, -1
	for p, ids := range replicas {
		topic.ReplicaAssignment = append(topic.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{
			Partition: int32(p), Replicas: ids,
		})
	}
	for _, config := range configs {
		key, value, _ := strings.Cut(config, "=")
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: &value})
	}
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = append(request.Topics, topic)
	response, err := request.RequestWith(Context(t), client)
	Check(t, err)
	Check(t, kerr.ErrorForCode(response.Topics[0].ErrorCode))
	k.AwaitTopic(t, name, int32(len(replicas)))
}

// Leader is the preferred leader of partition p in a topic made by Topic.
func Leader(p int32) int32 { return BrokerIDs[int(p)%len(BrokerIDs)] }

// AwaitTopic waits until every broker lists a topic and all its partitions have a leader that serves them.
func (k *Kafka) AwaitTopic(t testing.TB, name string, partitions int32) {
	t.Helper()
	ctx, client := Context(t), Client(t, k.Direct())
	defer client.Close()
	list := kmsg.NewPtrListOffsetsRequest()
	list.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: name}}
	for p := range partitions {
		partition := kmsg.NewListOffsetsRequestTopicPartition()
		partition.Partition, partition.Timestamp = p, -1
		list.Topics[0].Partitions = append(list.Topics[0].Partitions, partition)
	}
	Eventually(t, "the leaders of "+name, func() error {
		var served int32
		for _, id := range BrokerIDs {
			response, err := list.RequestWith(ctx, client.Broker(int(id)))
			if err != nil {
				return err
			}
			for _, partition := range response.Topics[0].Partitions {
				switch err := kerr.ErrorForCode(partition.ErrorCode); {
				case err == nil:
					served++
				case !errors.Is(err, kerr.NotLeaderForPartition):
					return err
				}
			}
		}
		if served != partitions {
			return fmt.Errorf("%d of %d partitions are served", served, partitions)
		}
		return nil
	})
}

// Stored reads without Culvert what a topic holds now, leaving out aborted
// transactions, in the order of partition and offset.
func (k *Kafka) Stored(t testing.TB, topic string) []*kgo.Record {
	t.Helper()
	ctx := Context(t)
	client := Client(t, k.Direct(), kgo.ConsumeTopics(topic), kgo.FetchMaxWait(100*time.Millisecond),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords())
	defer client.Close()
	var ends kadm.ListedOffsets
	// A new leader gives no offset until its followers have caught up.
	Eventually(t, "the end of "+topic, func() (err error) {
		ends, err = kadm.NewClient(client).ListEndOffsets(ctx, topic)
		return errors.Join(err, ends.Error())
	})
	unread := ends[topic]
	maps.DeleteFunc(unread, func(_ int32, end kadm.ListedOffset) bool { return end.Offset == 0 })

	var records []*kgo.Record
	for len(unread) > 0 {
		fetches := client.PollFetches(ctx)
		Check(t, fetches.Err())
		fetches.EachRecord(func(record *kgo.Record) {
			if !record.Attrs.IsControl() {
				records = append(records, record)
			}
			if record.Offset+1 >= unread[record.Partition].Offset {
				delete(unread, record.Partition)
			}
		})
	}
	slices.SortStableFunc(records, func(a, b *kgo.Record) int { return cmp.Compare(a.Partition, b.Partition) })
	return records
}

// AwaitHealth waits until all replicas are in sync, and has the preferred ones lead again.
func (k *Kafka) AwaitHealth(t testing.TB) {
	t.Helper()
	admin := k.Admin(t)
	Eventually(t, "the cluster to heal", func() error { return heal(t.Context(), admin) })
}

func heal(ctx context.Context, admin *kadm.Client) error {
	topics, err := admin.ListTopicsWithInternal(ctx)
	if err != nil {
		return err
	}
	misled := kadm.TopicsSet{}
	for _, topic := range topics {
		for _, p := range topic.Partitions {
			if len(p.ISR) < len(p.Replicas) {
				return fmt.Errorf("%s-%d has only %v in sync", p.Topic, p.Partition, p.ISR)
			}
			if p.Leader != p.Replicas[0] {
				misled.Add(p.Topic, p.Partition)
			}
		}
	}
	if len(misled) == 0 {
		return nil
	}
	_, err = admin.ElectLeaders(ctx, kadm.ElectPreferredReplica, misled)
	return errors.Join(fmt.Errorf("leaders are still to move for %v", misled), err)
}
