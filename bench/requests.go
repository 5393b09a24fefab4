package main

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/test/harness"
)

// An exchange sends one request for the first so many partitions of the topic,
// which no client library would put in one, and never retries. It returns the
// number of partitions that were served.
type exchange func(ctx context.Context, conn kmsg.Requestor) (served int, err error)

// tally counts the partitions of an answer and keeps the first error among them.
type tally struct {
	served int
	err    error
}

func (t *tally) add(code int16, served bool) {
	if t.err == nil {
		t.err = kerr.ErrorForCode(code)
	}
	if served {
		t.served++
	}
}

// stored returns the failure of a Produce to one partition, if any.
func stored(response *kmsg.ProduceResponse, err error) error {
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode)
}

// gotRecords reads the answer to a Fetch from one partition.
func gotRecords(response *kmsg.FetchResponse, err error) (bool, error) {
	if err != nil || len(response.Topics) == 0 {
		return false, err
	}
	p := response.Topics[0].Partitions[0]
	return len(p.RecordBatches) > 0, kerr.ErrorForCode(cmp.Or(response.ErrorCode, p.ErrorCode))
}

// A batchShape describes the record batches of a topic.
type batchShape struct{ records, recordBytes int }

var singleRecord = batchShape{records: 1, recordBytes: smallRecord}

func produceTo(partitions int, shape batchShape) exchange {
	batch := harness.Batch(slices.Repeat([]string{string(payload(shape.recordBytes))}, shape.records)...)
	request := &kmsg.ProduceRequest{Version: 11, Acks: -1, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{{Topic: topic}}}
	for p := range int32(partitions) {
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: p, Records: batch})
	}
	return func(ctx context.Context, conn kmsg.Requestor) (int, error) {
		response, err := request.RequestWith(ctx, conn)
		if err != nil {
			return 0, err
		}
		var count tally
		for _, t := range response.Topics {
			for _, p := range t.Partitions {
				count.add(p.ErrorCode, true)
			}
		}
		return count.served, count.err
	}
}

// fetchFrom takes one batch at a time from each partition, without a fetch
// session. The limit of a partition leaves room for the headers, but not for a second batch.
func fetchFrom(partitions int, shape batchShape) exchange {
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.MaxWaitMillis, request.MinBytes, request.MaxBytes = 12, 500, 1, 50*miB
	wanted := make([]kmsg.FetchRequestTopicPartition, partitions)
	for p := range wanted {
		wanted[p].Default()
		wanted[p].Partition, wanted[p].PartitionMaxBytes = int32(p), int32(shape.records*(shape.recordBytes+16)+64)
	}
	request.Topics = []kmsg.FetchRequestTopic{{Topic: topic, Partitions: wanted}}
	return func(ctx context.Context, conn kmsg.Requestor) (int, error) {
		response, err := request.RequestWith(ctx, conn)
		if err != nil {
			return 0, err
		}
		var count tally
		for _, t := range response.Topics {
			for _, p := range t.Partitions {
				count.add(p.ErrorCode, len(p.RecordBatches) > 0)
				if len(p.RecordBatches) > 0 {
					wanted[p.Partition].FetchOffset += int64(shape.records)
				}
			}
		}
		return count.served, errors.Join(kerr.ErrorForCode(response.ErrorCode), count.err)
	}
}

func listOffsetsOf(partitions int, _ batchShape) exchange {
	request := kmsg.NewPtrListOffsetsRequest()
	request.Version, request.Topics = 7, []kmsg.ListOffsetsRequestTopic{{Topic: topic}}
	for p := range int32(partitions) {
		latest := kmsg.ListOffsetsRequestTopicPartition{Partition: p, CurrentLeaderEpoch: -1, Timestamp: -1}
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, latest)
	}
	return func(ctx context.Context, conn kmsg.Requestor) (int, error) {
		response, err := request.RequestWith(ctx, conn)
		if err != nil {
			return 0, err
		}
		var count tally
		for _, t := range response.Topics {
			for _, p := range t.Partitions {
				count.add(p.ErrorCode, true)
			}
		}
		return count.served, count.err
	}
}

func metadataOf(int, batchShape) exchange {
	request := &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: new(topic)}}}
	return func(ctx context.Context, conn kmsg.Requestor) (int, error) {
		response, err := request.RequestWith(ctx, conn)
		if err != nil {
			return 0, err
		}
		var count tally
		for _, t := range response.Topics {
			for _, p := range t.Partitions {
				count.add(p.ErrorCode, true)
			}
		}
		return count.served, count.err
	}
}
