package kafkatest

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"maps"
	"reflect"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Places in a record batch.
const (
	lengthEnd = 12
	crcStart  = 17
	crcEnd    = 21
)

// Batch returns a record batch that is not idempotent.
func Batch(values ...string) []byte { return encodeBatch(-1, -1, -1, values) }

// KafkaJSBatch is Batch with the epoch by which that library gives itself away.
func KafkaJSBatch(values ...string) []byte { return encodeBatch(-1, 0, 0, values) }

// Producer numbers the batches of an idempotent producer. The brokers accept any ID.
type Producer struct {
	ID        int64
	sequences map[int32]int32
}

// Batch returns the next batch for a partition.
func (p *Producer) Batch(partition int32, values ...string) []byte {
	if p.sequences == nil {
		p.sequences = map[int32]int32{}
	}
	first := p.sequences[partition]
	p.sequences[partition] += int32(len(values))
	return encodeBatch(p.ID, 0, first, values)
}

// Write is [Topic.Write] with idempotent batches.
func (p *Producer) Write(topic *Topic, value string, partitions ...int32) *kmsg.ProduceRequest {
	batches := Batches{}
	for _, partition := range partitions {
		batches[partition] = p.Batch(partition, value)
	}
	return topic.Produce(batches)
}

func encodeBatch(producer int64, epoch int16, sequence int32, values []string) []byte {
	batch := kmsg.RecordBatch{
		PartitionLeaderEpoch: -1,
		Magic:                2,
		LastOffsetDelta:      int32(len(values) - 1),
		ProducerID:           producer,
		ProducerEpoch:        epoch,
		FirstSequence:        sequence,
		NumRecords:           int32(len(values)),
	}
	for i, value := range values {
		record := kmsg.Record{OffsetDelta: int32(i), Value: []byte(value)}
		body := record.AppendTo(nil)[1:] // without its length, which is still zero
		batch.Records = append(binary.AppendVarint(batch.Records, int64(len(body))), body...)
	}
	raw := batch.AppendTo(nil)
	binary.BigEndian.PutUint32(raw[lengthEnd-4:], uint32(len(raw)-lengthEnd))
	binary.BigEndian.PutUint32(raw[crcStart:], checksum(raw))
	return raw
}

func checksum(batch []byte) uint32 {
	return crc32.Checksum(batch[crcEnd:], crc32.MakeTable(crc32.Castagnoli))
}

// Advance consumes a Fetch response for one topic: it returns the values by
// partition and moves the offsets past them. It panics on a damaged batch and
// on a gap.
func (o Offsets) Advance(response kmsg.Response) map[int32][]string {
	values := map[int32][]string{}
	for _, topic := range response.(*kmsg.FetchResponse).Topics {
		for _, partition := range topic.Partitions {
			p := partition.Partition
			for raw := partition.RecordBatches; len(raw) > 0; {
				var batch kmsg.RecordBatch
				if batch.ReadFrom(raw) != nil || uint32(batch.CRC) != checksum(raw[:lengthEnd+batch.Length]) {
					panic(fmt.Sprintf("partition %d: damaged batch", p))
				}
				if batch.FirstOffset > o[p] {
					panic(fmt.Sprintf("partition %d: got offset %d at %d", p, batch.FirstOffset, o[p]))
				}
				fresh := Values(raw)[min(o[p]-batch.FirstOffset, int64(batch.NumRecords)):]
				values[p], o[p] = append(values[p], fresh...), o[p]+int64(len(fresh))
				raw = raw[lengthEnd+batch.Length:]
			}
		}
	}
	return values
}

// Values returns the values in the first batch of raw, which is not compressed.
func Values(raw []byte) (values []string) {
	var batch kmsg.RecordBatch
	if err := batch.ReadFrom(raw); err != nil {
		panic(err)
	}
	for raw = batch.Records; len(raw) > 0; {
		var record kmsg.Record
		if err := record.ReadFrom(raw); err != nil {
			panic(err)
		}
		length, n := binary.Varint(raw)
		values, raw = append(values, string(record.Value)), raw[n+int(length):]
	}
	return values
}

// Codes returns the error codes, by partition, of any response that lists the
// partitions of one topic. It panics if one is listed twice.
func Codes(response kmsg.Response) map[int32]int16 {
	codes := map[int32]int16{}
	for partition, entry := range partitionsOf(response) {
		codes[partition] = int16(entry.FieldByName("ErrorCode").Int())
	}
	return codes
}

// Partitions returns the partitions that the call names, for a request about one topic.
func (call *Call) Partitions() []int32 { return slices.Sorted(maps.Keys(partitionsOf(call.Request))) }

func partitionsOf(message any) map[int32]reflect.Value {
	entries := map[int32]reflect.Value{}
	for _, topic := range reflect.ValueOf(message).Elem().FieldByName("Topics").Seq2() {
		for _, entry := range topic.FieldByName("Partitions").Seq2() {
			partition := int32(entry.FieldByName("Partition").Int())
			if entries[partition].IsValid() {
				panic(fmt.Sprintf("%T lists partition %d twice", message, partition))
			}
			entries[partition] = entry
		}
	}
	return entries
}
