package demo

import (
	"context"
	"fmt"
	"hash/crc32"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/wire"
)

const (
	batchRecords = 10
	// produceVersion is the last that names its topics.
	produceVersion = 12
)

// producer is an idempotent producer that hides nothing: it has one connection
// for life, and hands every error to its caller. A library would retry.
type producer struct {
	conn *wire.Conn
	id   int64
	// acknowledged counts records by partition, and so is the next sequence number.
	acknowledged [partitions]int32
}

func newProducer(ctx context.Context, address string) (*producer, error) {
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	p := &producer{conn: wire.NewConn(socket, address, "demo-tour")}
	if err := p.register(ctx); err != nil {
		p.conn.Close()
		return nil, err
	}
	return p, nil
}

func (p *producer) register(ctx context.Context) error {
	if err := p.conn.Handshake(ctx, wire.Software{Name: "culvert-demo", Version: "1"}); err != nil {
		return err
	}
	response, err := p.conn.Ask(ctx, kmsg.NewPtrInitProducerIDRequest())
	if err != nil {
		return err
	}
	granted := response.(*kmsg.InitProducerIDResponse)
	p.id = granted.ProducerID
	return kerr.ErrorForCode(granted.ErrorCode)
}

// outcome is the answer to one write.
type outcome struct {
	took    time.Duration
	written int
	// failed lists partitions by the name of their error.
	failed map[string][]int32
}

// write sends one request with the next batch of every partition. A batch that
// fails is the next one again.
func (p *producer) write(ctx context.Context) (outcome, error) {
	topic := kmsg.ProduceRequestTopic{Topic: tourTopic}
	for partition := range int32(partitions) {
		topic.Partitions = append(topic.Partitions, kmsg.ProduceRequestTopicPartition{Partition: partition, Records: p.batch(partition)})
	}
	start := time.Now()
	response, err := p.conn.Request(ctx, &kmsg.ProduceRequest{
		Version: produceVersion, Acks: -1, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{topic},
	})
	if err != nil {
		return outcome{}, err
	}
	result := outcome{took: time.Since(start), failed: make(map[string][]int32)}
	for _, topic := range response.(*kmsg.ProduceResponse).Topics {
		for _, answer := range topic.Partitions {
			if answer.ErrorCode != 0 {
				name := wire.ErrorName(answer.ErrorCode)
				result.failed[name] = append(result.failed[name], answer.Partition)
				continue
			}
			result.written++
			p.acknowledged[answer.Partition] += batchRecords
		}
	}
	return result, nil
}

func order(partition, sequence int32) string {
	return fmt.Sprintf("order %d-%03d", partition, sequence)
}

func (p *producer) batch(partition int32) []byte {
	now := time.Now().UnixMilli()
	batch := kmsg.RecordBatch{
		PartitionLeaderEpoch: -1, Magic: 2, FirstTimestamp: now, MaxTimestamp: now,
		ProducerID: p.id, FirstSequence: p.acknowledged[partition],
		NumRecords: batchRecords, LastOffsetDelta: batchRecords - 1,
	}
	for i := range int32(batchRecords) {
		record := kmsg.Record{OffsetDelta: i, Value: []byte(order(partition, batch.FirstSequence+i))}
		record.Length = int32(len(record.AppendTo(nil)) - 1) // A length of zero takes one byte.
		batch.Records = record.AppendTo(batch.Records)
	}
	// The length and the checksum each cover what follows them.
	const lengthEnd, checksumEnd = 12, 21
	draft := batch.AppendTo(nil)
	batch.Length = int32(len(draft) - lengthEnd)
	batch.CRC = int32(crc32.Checksum(draft[checksumEnd:], crc32.MakeTable(crc32.Castagnoli)))
	return batch.AppendTo(nil)
}
