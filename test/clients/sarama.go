package clients

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"testing"

	"github.com/IBM/sarama"

	"culvert/test/harness"
)

// Sarama is github.com/IBM/sarama.
func Sarama(t testing.TB, bootstrap string) Client {
	t.Helper()
	harness.Check(t, nameSaramaVersion())
	admin, err := sarama.NewClusterAdmin([]string{bootstrap}, saramaConfig())
	harness.Check(t, err)
	t.Cleanup(func() { _ = admin.Close() })
	return &saramaClient{[]string{bootstrap}, admin}
}

type saramaClient struct {
	seeds []string
	admin sarama.ClusterAdmin
}

func saramaConfig() *sarama.Config {
	config := sarama.NewConfig()
	config.Version = sarama.V3_9_0_0
	return config
}

func (s *saramaClient) Produce(_ context.Context, p Production) error {
	config := saramaConfig()
	config.Producer.Return.Successes = true
	config.Producer.Partitioner = sarama.NewManualPartitioner
	config.Producer.MaxMessageBytes = maxBytes
	config.Producer.RequiredAcks = sarama.RequiredAcks(p.Acks)
	config.Producer.Transaction.ID = p.TransactionalID
	if config.Producer.Idempotent = p.Idempotent; p.Idempotent {
		config.Net.MaxOpenRequests = 1
	}
	if err := config.Producer.Compression.UnmarshalText([]byte(p.Codec)); err != nil {
		return err
	}
	producer, err := sarama.NewSyncProducer(s.seeds, config)
	if err != nil {
		return err
	}
	defer producer.Close()
	for _, batch := range p.Batches {
		var messages []*sarama.ProducerMessage
		for _, r := range batch.Records {
			messages = append(messages, &sarama.ProducerMessage{Topic: p.Topic, Partition: r.Partition, Value: sarama.StringEncoder(r.Value)})
		}
		switch {
		case !producer.IsTransactional():
			err = producer.SendMessages(messages)
		case batch.Abort:
			err = errors.Join(producer.BeginTxn(), producer.SendMessages(messages), producer.AbortTxn())
		default:
			err = errors.Join(producer.BeginTxn(), producer.SendMessages(messages), producer.CommitTxn())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *saramaClient) Consume(_ context.Context, sub Subscription) (Consumer, error) {
	config := saramaConfig()
	config.Consumer.Return.Errors = true
	config.Consumer.MaxWaitTime = millis(sub.FetchWaitMs)
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Offsets.AutoCommit.Enable = false
	config.Consumer.Group.Session.Timeout = millis(sub.SessionMs)
	config.Consumer.Group.Heartbeat.Interval = millis(sub.HeartbeatMs)
	if sub.ReadCommitted {
		config.Consumer.IsolationLevel = sarama.ReadCommitted
	}
	if sub.Group != "" {
		return joinSarama(s.seeds, sub, config)
	}
	consumer, err := sarama.NewConsumer(s.seeds, config)
	c := &saramaConsumer{newInbox(), consumer, sub.Topic, map[int32]sarama.PartitionConsumer{}}
	for p := int32(0); p < sub.Partitions && err == nil; p++ {
		err = c.open(p, sarama.OffsetOldest)
	}
	return c, err
}

func (s *saramaClient) Brokers(context.Context) ([]string, error) {
	brokers, _, err := s.admin.DescribeCluster()
	var addrs []string
	for _, broker := range brokers {
		addrs = append(addrs, broker.Addr())
	}
	return addrs, err
}

func (s *saramaClient) CreateTopic(_ context.Context, topic string, partitions int32) error {
	return s.admin.CreateTopic(topic, &sarama.TopicDetail{NumPartitions: partitions, ReplicationFactor: 3}, false)
}

func (s *saramaClient) DeleteTopic(_ context.Context, topic string) error {
	return s.admin.DeleteTopic(topic)
}

func (s *saramaClient) TopicConfig(_ context.Context, topic, key string) (string, error) {
	resources := []*sarama.ConfigResource{{Type: sarama.TopicResource, Name: topic, ConfigNames: []string{key}}}
	results, err := s.admin.DescribeConfigs(resources, sarama.DescribeConfigsOptions{})
	if err != nil {
		return "", err
	}
	if len(results[0].Configs) == 0 {
		return "", results[0].ErrorCode
	}
	return results[0].Configs[0].Value, nil
}

func (s *saramaClient) Groups(context.Context) ([]string, error) {
	groups, err := s.admin.ListConsumerGroups()
	return slices.Collect(maps.Keys(groups)), err
}

// saramaConsumer reads partitions outside a group.
type saramaConsumer struct {
	inbox
	consumer   sarama.Consumer
	topic      string
	partitions map[int32]sarama.PartitionConsumer
}

func (c *saramaConsumer) open(p int32, offset int64) error {
	partition, err := c.consumer.ConsumePartition(c.topic, p, offset)
	if err != nil {
		return err
	}
	c.partitions[p] = partition
	go func() {
		for m := range partition.Messages() {
			c.records <- Record{m.Partition, m.Offset, string(m.Value)}
		}
	}()
	go func() {
		for err := range partition.Errors() {
			c.fail(err)
		}
	}()
	return nil
}

func (c *saramaConsumer) Commit(context.Context) error { return errors.ErrUnsupported }

func (c *saramaConsumer) SeekTo(_ context.Context, partition int32, offset int64) error {
	return errors.Join(c.partitions[partition].Close(), c.open(partition, offset))
}

// SetPaused leaves a fetch that is under way alone, as sarama does.
func (c *saramaConsumer) SetPaused(_ context.Context, partition int32, paused bool) error {
	if paused {
		c.partitions[partition].Pause()
	} else {
		c.partitions[partition].Resume()
	}
	return nil
}

func (c *saramaConsumer) Close() error {
	var errs []error
	for _, partition := range c.partitions {
		errs = append(errs, partition.Close())
	}
	return errors.Join(append(errs, c.consumer.Close())...)
}

// saramaMember is a member of a group.
type saramaMember struct {
	inbox
	group   sarama.ConsumerGroup
	mu      sync.Mutex
	session sarama.ConsumerGroupSession
}

func joinSarama(seeds []string, s Subscription, config *sarama.Config) (Consumer, error) {
	group, err := sarama.NewConsumerGroup(seeds, s.Group, config)
	if err != nil {
		return nil, err
	}
	m := &saramaMember{inbox: newInbox(), group: group}
	go func() {
		for {
			if err := group.Consume(context.Background(), []string{s.Topic}, m); err != nil {
				m.fail(err)
				return
			}
		}
	}()
	go func() {
		for err := range group.Errors() {
			m.fail(err)
		}
	}()
	return m, nil
}

func (m *saramaMember) Setup(session sarama.ConsumerGroupSession) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.session = session
	return nil
}

func (m *saramaMember) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (m *saramaMember) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		session.MarkMessage(message, "")
		m.records <- Record{message.Partition, message.Offset, string(message.Value)}
	}
	return nil
}

func (m *saramaMember) Commit(context.Context) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.session.Commit()
	return nil
}

func (m *saramaMember) Close() error { return m.group.Close() }
