package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/test/harness"
)

const (
	// The brokers have a part each, and lead the partition of their number.
	slowBroker, neighboursBroker, quietBroker = 0, 1, 2
	// slowRate is what the slow broker takes in a second from each neighbour.
	slowRate = 64 * kiB
	// wideTopics with the longest names make an answer to Metadata about 0.5 MB.
	wideTopics = 1700
)

// goodBatch is what the well-behaved clients write and read at a time: 100 kB.
var goodBatch = batchShape{records: 12, recordBytes: largeRecord}

func encode(times int, request kmsg.Request) []byte {
	return slices.Repeat(kmsg.NewRequestFormatter(kmsg.FormatterClientID(neighbourID)).AppendRequest(nil, request, 1), times)
}

func produceOf(partition int32, shape batchShape) *kmsg.ProduceRequest {
	batch := harness.Batch(slices.Repeat([]string{string(payload(shape.recordBytes))}, shape.records)...)
	return &kmsg.ProduceRequest{Version: 11, Acks: -1, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: batch}}},
	}}
}

func fetchOf(partition int32, bytes int) *kmsg.FetchRequest {
	request, wanted := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
	request.Version, request.MaxWaitMillis, request.MinBytes, request.MaxBytes = 12, 500, 1, 50*miB
	wanted.Partition, wanted.PartitionMaxBytes = partition, int32(bytes)
	request.Topics = []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{wanted}}}
	return request
}

// leaves sends some bytes, and goes once an answer begins or a second has passed.
func leaves(raw []byte) visit {
	return func(_ context.Context, conn net.Conn) error {
		_, _ = conn.Write(raw)
		_ = conn.SetReadDeadline(time.Now().Add(time.Second))
		_, _ = io.ReadFull(conn, make([]byte, 1))
		return nil
	}
}

// atHome comes before a visit whose requests any broker could take. Culvert sends those
// to the broker that the connection has last used, which must be the one that gets them directly.
func atHome(then visit) visit {
	ask := encode(1, &kmsg.ListOffsetsRequest{Version: 4, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{
		{Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Partition: neighboursBroker, CurrentLeaderEpoch: -1, Timestamp: -1}}},
	}})
	return func(ctx context.Context, conn net.Conn) error {
		var size uint32
		_, _ = conn.Write(ask)
		_ = binary.Read(conn, binary.BigEndian, &size)
		_, _ = io.CopyN(io.Discard, conn, int64(size))
		return then(ctx, conn)
	}
}

func allNeighbours() []neighbour {
	const mostNames = 100_000 // Culvert refuses more without decoding them, which costs it less.
	names := &kmsg.MetadataRequest{Version: 1, Topics: slices.Repeat([]kmsg.MetadataRequestTopic{{Topic: new("")}}, mostNames)}
	groups := &kmsg.FindCoordinatorRequest{Version: 4}
	for i := range mostNames {
		groups.CoordinatorKeys = append(groups.CoordinatorKeys, fmt.Sprint("group-", i))
	}
	waiting := fetchOf(neighboursBroker, 1)
	waiting.MaxWaitMillis, waiting.MinBytes = 300_000, giB
	megabyte := batchShape{records: 120, recordBytes: largeRecord}
	return []neighbour{
		{"slow-broker", "30 producers on a slow broker", 30, slowBroker, stays(encode(5, produceOf(slowBroker, megabyte)))},
		{"unread-records", "30 consumers that stop reading", 30, neighboursBroker, stays(encode(5, fetchOf(neighboursBroker, 4*miB)))},
		{"trickle", "30 uploads at a byte in 20 s", 30, neighboursBroker, trickles(encode(1, produceOf(neighboursBroker, megabyte)))},
		{"names", "4 that name 100,000 empty topics", 4, neighboursBroker, atHome(leaves(encode(1, names)))},
		{"unread-metadata", "4 that leave Metadata unread", 4, neighboursBroker, atHome(stays(encode(32, &kmsg.MetadataRequest{Version: 12})))},
		{"groups", "4 that ask for 100,000 groups", 4, neighboursBroker, atHome(leaves(encode(1, groups)))},
		{"two-fetches", "30 that leave two Fetches", 30, neighboursBroker, leaves(encode(2, waiting))},
	}
}

// neighboursGroup has real brokers, except for a thousand neighbours, which are more than they have memory for.
func neighboursGroup() group {
	k, kinds, paths := new(realKafka), allNeighbours(), append([]path{direct}, culverts()...)
	onKafka := func(work workload) []column {
		return columns(paths, work, func(*testing.T, path) cluster { return k.cluster })
	}
	twins := func(t *testing.T, p path) cluster { return startTwins(t, p.name == direct.name) }
	mixed := rowBeside("mixed", "1,000 of them, mixed", columns(paths, beside(goodKafkaClients, mix(kinds, 1000), 20), twins))
	return group{name: "neighbours", repeats: 3, prepare: k.prepareForNeighbours, rows: append(rowsBeside(kinds, goodKafkaClients, onKafka), mixed)}
}

func (k *realKafka) prepareForNeighbours(t *testing.T) {
	k.start(t, "-Xms1g -Xmx1g")
	ctx, admin := harness.Context(t), k.Admin(t)
	k.CreateTopic(t, topic, [][]int32{{harness.Leader(0)}, {harness.Leader(1)}, {harness.Leader(2)}})
	var names []string
	for i := range wideTopics {
		names = append(names, fmt.Sprint(strings.Repeat("w", 240), i))
	}
	created, err := admin.CreateTopics(ctx, 1, 1, nil, names...)
	harness.Check(t, errors.Join(err, created.Error()))
	k.AwaitTopic(t, names[wideTopics-1], 1)
	quotas, err := admin.AlterClientQuotas(ctx, []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "client-id", Name: new(neighbourID)}},
		Ops:    []kadm.AlterClientQuotaOp{{Key: "producer_byte_rate", Value: 30 * slowRate}},
	}})
	harness.Check(t, err)
	harness.Check(t, quotas[0].Err)
	for _, broker := range []int32{neighboursBroker, quietBroker} {
		conn, produce := harness.Dial(t, k.direct[broker], "fill"), produceOf(broker, goodBatch)
		for range 10 * options.duration / goodPause {
			harness.Check(t, stored(produce.RequestWith(ctx, conn)))
		}
	}
	// The first trial is not to pay for the brokers' compilers or for the offsets topic.
	t.Run("warm-up", func(t *testing.T) {
		beside(goodKafkaClients, mix(allNeighbours(), 30), 10)(t, direct.open(t, k.cluster))
	})
}

func goodKafkaClients(t *testing.T, e entrance) map[metric]func() error {
	patience, produce, fetch := harness.Context(t), produceOf(quietBroker, goodBatch), fetchOf(quietBroker, 100*kiB)
	producer, consumer := harness.Dial(t, e.addressOf(quietBroker), "producer"), harness.Dial(t, e.addressOf(quietBroker), "consumer")
	return map[metric]func() error{
		produceTail: func() error { return stored(produce.RequestWith(patience, producer)) },
		fetchTail: func() (err error) {
			for got := false; !got && err == nil; {
				got, err = gotRecords(fetch.RequestWith(patience, consumer))
			}
			fetch.Topics[0].Partitions[0].FetchOffset += int64(goodBatch.records)
			return err
		},
	}
}
