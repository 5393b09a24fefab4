package clients

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"
)

// KafkaGo is github.com/segmentio/kafka-go.
func KafkaGo(t testing.TB, bootstrap string) Client {
	transport := new(kafka.Transport)
	t.Cleanup(transport.CloseIdleConnections)
	return &kafkaGo{bootstrap, &kafka.Client{Addr: kafka.TCP(bootstrap), Transport: transport}}
}

type kafkaGo struct {
	bootstrap string
	admin     *kafka.Client
}

func (k *kafkaGo) Produce(ctx context.Context, p Production) error {
	// A transport of its own has no cached metadata that lacks the topic.
	transport := new(kafka.Transport)
	defer transport.CloseIdleConnections()
	writer := &kafka.Writer{
		Addr: k.admin.Addr, Transport: transport, Topic: p.Topic, RequiredAcks: kafka.RequiredAcks(p.Acks),
		BatchBytes: maxBytes, BatchTimeout: 10 * time.Millisecond,
		Balancer: kafka.BalancerFunc(func(m kafka.Message, _ ...int) int { return m.Partition }),
	}
	defer writer.Close()
	err := writer.Compression.UnmarshalText([]byte(p.Codec))
	for _, batch := range p.Batches {
		var messages []kafka.Message
		for _, r := range batch.Records {
			messages = append(messages, kafka.Message{Partition: int(r.Partition), Value: []byte(r.Value)})
		}
		err = errors.Join(err, writer.WriteMessages(ctx, messages...))
	}
	return err
}

func (k *kafkaGo) Consume(_ context.Context, s Subscription) (Consumer, error) {
	c := &kafkaGoConsumer{inbox: newInbox(), topic: s.Topic, latest: map[int32]int64{}}
	readers := int(s.Partitions)
	if s.Group != "" {
		readers = 1
	}
	for p := range readers {
		reader := kafka.NewReader(kafka.ReaderConfig{
			Brokers: []string{k.bootstrap}, Topic: s.Topic, Partition: p, GroupID: s.Group, MaxBytes: maxBytes,
			MaxWait: millis(s.FetchWaitMs), SessionTimeout: millis(s.SessionMs), HeartbeatInterval: millis(s.HeartbeatMs),
		})
		c.readers = append(c.readers, reader)
		go c.read(reader)
	}
	return c, nil
}

func (k *kafkaGo) Brokers(ctx context.Context) ([]string, error) {
	metadata, err := k.admin.Metadata(ctx, &kafka.MetadataRequest{})
	if err != nil {
		return nil, err
	}
	var addrs []string
	for _, broker := range metadata.Brokers {
		addrs = append(addrs, fmt.Sprintf("%s:%d", broker.Host, broker.Port))
	}
	return addrs, nil
}

func (k *kafkaGo) CreateTopic(ctx context.Context, topic string, partitions int32) error {
	response, err := k.admin.CreateTopics(ctx, &kafka.CreateTopicsRequest{
		Topics: []kafka.TopicConfig{{Topic: topic, NumPartitions: int(partitions), ReplicationFactor: 3}},
	})
	if err != nil {
		return err
	}
	return response.Errors[topic]
}

func (k *kafkaGo) DeleteTopic(ctx context.Context, topic string) error {
	response, err := k.admin.DeleteTopics(ctx, &kafka.DeleteTopicsRequest{Topics: []string{topic}})
	if err != nil {
		return err
	}
	return response.Errors[topic]
}

func (k *kafkaGo) TopicConfig(ctx context.Context, topic, key string) (string, error) {
	response, err := k.admin.DescribeConfigs(ctx, &kafka.DescribeConfigsRequest{
		Resources: []kafka.DescribeConfigRequestResource{{ResourceType: kafka.ResourceTypeTopic, ResourceName: topic, ConfigNames: []string{key}}},
	})
	if err != nil {
		return "", err
	}
	if err := response.Resources[0].Error; err != nil {
		return "", err
	}
	return response.Resources[0].ConfigEntries[0].ConfigValue, nil
}

func (k *kafkaGo) Groups(ctx context.Context) ([]string, error) {
	response, err := k.admin.ListGroups(ctx, &kafka.ListGroupsRequest{})
	if err != nil {
		return nil, err
	}
	var groups []string
	for _, group := range response.Groups {
		groups = append(groups, group.GroupID)
	}
	return groups, response.Error
}

// kafkaGoConsumer has one reader for a group, and otherwise one per partition.
type kafkaGoConsumer struct {
	inbox
	topic   string
	readers []*kafka.Reader
	// latest holds each partition's last offset since the previous commit.
	latest map[int32]int64
}

func (c *kafkaGoConsumer) read(reader *kafka.Reader) {
	for {
		m, err := reader.FetchMessage(context.Background())
		if err != nil {
			c.fail(err)
			return
		}
		c.records <- Record{int32(m.Partition), m.Offset, string(m.Value)}
	}
}

func (c *kafkaGoConsumer) Poll(ctx context.Context) ([]Record, error) {
	records, err := c.inbox.Poll(ctx)
	for _, r := range records {
		c.latest[r.Partition] = r.Offset
	}
	return records, err
}

func (c *kafkaGoConsumer) Commit(ctx context.Context) error {
	var messages []kafka.Message
	for partition, offset := range c.latest {
		messages = append(messages, kafka.Message{Topic: c.topic, Partition: int(partition), Offset: offset})
	}
	clear(c.latest)
	return c.readers[0].CommitMessages(ctx, messages...)
}

func (c *kafkaGoConsumer) SeekTo(_ context.Context, partition int32, offset int64) error {
	return c.readers[partition].SetOffset(offset)
}

func (c *kafkaGoConsumer) Close() error {
	var errs []error
	for _, reader := range c.readers {
		errs = append(errs, reader.Close())
	}
	return errors.Join(errs...)
}
