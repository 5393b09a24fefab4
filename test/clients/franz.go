package clients

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"culvert/test/harness"
)

// FranzGo is github.com/twmb/franz-go.
func FranzGo(t testing.TB, bootstrap string) Client {
	t.Helper()
	return &franz{kgo.SeedBrokers(bootstrap), kadm.NewClient(harness.Client(t, bootstrap))}
}

type franz struct {
	seeds kgo.Opt
	admin *kadm.Client
}

func (f *franz) Produce(ctx context.Context, p Production) error {
	options := []kgo.Opt{
		f.seeds, kgo.MetadataMinAge(250 * time.Millisecond),
		kgo.DefaultProduceTopic(p.Topic), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchMaxBytes(maxBytes),
		kgo.RequiredAcks(map[int]kgo.Acks{0: kgo.NoAck(), 1: kgo.LeaderAck(), -1: kgo.AllISRAcks()}[p.Acks]),
		kgo.ProducerBatchCompression(map[string]kgo.CompressionCodec{
			"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
			"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
		}[p.Codec]),
	}
	if !p.Idempotent {
		options = append(options, kgo.DisableIdempotentWrite())
	}
	transactional := p.TransactionalID != ""
	if transactional {
		options = append(options, kgo.TransactionalID(p.TransactionalID))
	}
	client, err := kgo.NewClient(options...)
	if err != nil {
		return err
	}
	defer client.Close()
	for _, batch := range p.Batches {
		var records []*kgo.Record
		for _, r := range batch.Records {
			records = append(records, &kgo.Record{Partition: r.Partition, Value: []byte(r.Value)})
		}
		if transactional {
			err = errors.Join(client.BeginTransaction(), client.ProduceSync(ctx, records...).FirstErr(),
				client.EndTransaction(ctx, kgo.TransactionEndTry(!batch.Abort)))
		} else {
			err = client.ProduceSync(ctx, records...).FirstErr()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (f *franz) Consume(_ context.Context, s Subscription) (Consumer, error) {
	options := []kgo.Opt{f.seeds, kgo.ConsumeTopics(s.Topic), kgo.FetchMaxWait(millis(s.FetchWaitMs)), kgo.Rack(s.Rack)}
	if s.Group != "" {
		options = append(options, kgo.ConsumerGroup(s.Group), kgo.DisableAutoCommit(),
			kgo.SessionTimeout(millis(s.SessionMs)), kgo.HeartbeatInterval(millis(s.HeartbeatMs)))
	}
	if s.Protocol == "consumer" {
		options = append(options, kgo.ServerSideBalancer())
	}
	if s.ReadCommitted {
		options = append(options, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	}
	client, err := kgo.NewClient(options...)
	return &franzConsumer{client, s.Topic}, err
}

func (f *franz) Brokers(ctx context.Context) ([]string, error) {
	brokers, err := f.admin.ListBrokers(ctx)
	var addrs []string
	for _, broker := range brokers {
		addrs = append(addrs, fmt.Sprintf("%s:%d", broker.Host, broker.Port))
	}
	return addrs, err
}

func (f *franz) CreateTopic(ctx context.Context, topic string, partitions int32) error {
	_, err := f.admin.CreateTopic(ctx, partitions, 3, nil, topic)
	return err
}

func (f *franz) DeleteTopic(ctx context.Context, topic string) error {
	_, err := f.admin.DeleteTopic(ctx, topic)
	return err
}

func (f *franz) TopicConfig(ctx context.Context, topic, key string) (string, error) {
	resources, err := f.admin.DescribeTopicConfigs(ctx, topic)
	if err != nil {
		return "", err
	}
	for _, config := range resources[0].Configs {
		if config.Key == key {
			return config.MaybeValue(), nil
		}
	}
	return "", resources[0].Err
}

func (f *franz) Groups(ctx context.Context) ([]string, error) {
	groups, err := f.admin.ListGroups(ctx)
	return groups.Groups(), err
}

type franzConsumer struct {
	client *kgo.Client
	topic  string
}

func (c *franzConsumer) Poll(ctx context.Context) ([]Record, error) {
	ctx, cancel := context.WithTimeout(ctx, pollWait)
	defer cancel()
	fetches := c.client.PollFetches(ctx)
	var records []Record
	fetches.EachRecord(func(r *kgo.Record) { records = append(records, Record{r.Partition, r.Offset, string(r.Value)}) })
	if err := fetches.Err(); !errors.Is(err, context.DeadlineExceeded) {
		return records, err
	}
	return records, nil
}

func (c *franzConsumer) Commit(ctx context.Context) error {
	return c.client.CommitUncommittedOffsets(ctx)
}

func (c *franzConsumer) SeekTo(_ context.Context, partition int32, offset int64) error {
	c.client.SetOffsets(map[string]map[int32]kgo.EpochOffset{c.topic: {partition: {Epoch: -1, Offset: offset}}})
	return nil
}

func (c *franzConsumer) SetPaused(_ context.Context, partition int32, paused bool) error {
	if partitions := (map[string][]int32{c.topic: {partition}}); paused {
		c.client.PauseFetchPartitions(partitions)
	} else {
		c.client.ResumeFetchPartitions(partitions)
	}
	return nil
}

func (c *franzConsumer) Close() error {
	c.client.Close()
	return nil
}
