// Package clients puts one interface over the Kafka clients of several
// languages, so that a scenario is written once and runs with each of them.
// A driver only translates calls: it neither retries nor judges.
package clients

import (
	"context"
	"time"
)

// maxBytes is the size limit that every driver gives its client.
const maxBytes = 16 << 20

// pollWait is how long Poll waits for a first record.
const pollWait = 100 * time.Millisecond

// Client is a client library pointed at one bootstrap address.
type Client interface {
	// Produce opens a producer, sends the batches in order and closes it.
	Produce(ctx context.Context, p Production) error
	// Consume opens a consumer that starts at the oldest record, or at its group's offsets.
	Consume(ctx context.Context, s Subscription) (Consumer, error)
	// Brokers lists the cluster's brokers as host:port.
	Brokers(ctx context.Context) ([]string, error)
}

// Admin is a Client that can also administer a cluster.
type Admin interface {
	CreateTopic(ctx context.Context, topic string, partitions int32) error
	DeleteTopic(ctx context.Context, topic string) error
	TopicConfig(ctx context.Context, topic, key string) (string, error)
	Groups(ctx context.Context) ([]string, error)
}

// Consumer reads one topic. Its methods are not called concurrently.
type Consumer interface {
	// Poll returns what has arrived, which may be nothing.
	Poll(ctx context.Context) ([]Record, error)
	// Commit stores the group's position behind all that Poll has returned.
	Commit(ctx context.Context) error
	Close() error
}

// Seeker is a Consumer that can move within a partition.
type Seeker interface {
	SeekTo(ctx context.Context, partition int32, offset int64) error
}

// Pauser is a Consumer that can pause and resume a partition.
type Pauser interface {
	SetPaused(ctx context.Context, partition int32, paused bool) error
}

// Record is a record with a text value. Producers ignore Offset.
type Record struct {
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
	Value     string `json:"value"`
}

// Production is the whole life of a producer.
type Production struct {
	Topic string `json:"topic"`
	// Codec is none, gzip, snappy, lz4 or zstd.
	Codec string `json:"codec"`
	// Acks is 0, 1, or -1 for all.
	Acks       int  `json:"acks"`
	Idempotent bool `json:"idempotent"`
	// With a TransactionalID, each batch is one transaction.
	TransactionalID string  `json:"transactionalId"`
	Batches         []Batch `json:"batches"`
}

// Batch is records that are sent together and then awaited.
type Batch struct {
	Records []Record `json:"records"`
	Abort   bool     `json:"abort"`
}

// Subscription describes a consumer.
type Subscription struct {
	Topic string `json:"topic"`
	// Without a Group, the consumer reads the first Partitions partitions.
	Group      string `json:"group"`
	Partitions int32  `json:"partitions"`
	// Protocol is the group's: classic, or consumer for KIP-848.
	Protocol      string `json:"protocol"`
	ReadCommitted bool   `json:"readCommitted"`
	FetchWaitMs   int    `json:"fetchWaitMs"`
	// Rack is the consumer's client.rack, for Java, librdkafka and franz-go.
	Rack string `json:"rack"`
	// SessionMs and HeartbeatMs apply to classic groups.
	SessionMs   int `json:"sessionMs"`
	HeartbeatMs int `json:"heartbeatMs"`
}

func millis(n int) time.Duration { return time.Duration(n) * time.Millisecond }

// inbox adapts clients that push records to Poll.
type inbox struct {
	records chan Record
	errs    chan error
}

func newInbox() inbox { return inbox{make(chan Record, 1<<14), make(chan error, 1)} }

// fail keeps the first error for the next Poll.
func (in inbox) fail(err error) {
	select {
	case in.errs <- err:
	default:
	}
}

func (in inbox) Poll(context.Context) ([]Record, error) {
	select {
	case err := <-in.errs:
		return nil, err
	case <-time.After(pollWait):
		return nil, nil
	case record := <-in.records:
		records := []Record{record}
		for len(in.records) > 0 {
			records = append(records, <-in.records)
		}
		return records, nil
	}
}
