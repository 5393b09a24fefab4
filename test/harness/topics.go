package harness

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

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
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(strings.Split(bootstrap, ",")...))...)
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
	name, client := Name(t), Client(t, k.Direct())
	topic := kmsg.NewCreateTopicsRequestTopic()
	topic.Topic, topic.NumPartitions, topic.ReplicationFactor = name, -1, -1
	for p := range partitions {
		topic.ReplicaAssignment = append(topic.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{
			Partition: p, Replicas: []int32{Leader(p), Leader(p + 1), Leader(p + 2)},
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
	k.AwaitTopic(t, name, partitions)
	return name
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
