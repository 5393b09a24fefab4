package interop

import (
	"fmt"
	"reflect"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/test/harness"
)

// coldCache makes each request the first that a new Culvert sees, from a client
// that never retries. Every request spans all three brokers.
func (c cluster) coldCache(t *testing.T) {
	ctx, admin, topic := harness.Context(t), c.Admin(t), c.Topic(t, partitions)
	c.write(t, topic, wave("a"))
	names := c.spread(t, topic)
	details, err := admin.ListTopics(ctx, topic)
	harness.Check(t, err)

	for _, request := range spanningRequests(topic, details[topic].ID, names) {
		t.Run(fmt.Sprintf("%s v%d", kmsg.NameForKey(request.Key()), request.GetVersion()), func(t *testing.T) {
			response, err := harness.Dial(t, c.Culvert(t).Addr, "cold").Request(harness.Context(t), request)
			harness.Check(t, err)
			if answers := checkCodes(t, reflect.ValueOf(response).Elem()); answers < 3 {
				t.Errorf("%d items are answered: %+v", answers, response)
			}
		})
	}
	if stored := c.Stored(t, topic); len(stored) != partitions*(waveSize+1) {
		t.Errorf("%d records are left, want each partition's wave, plus two produced, less one deleted", len(stored))
	}
}

// checkCodes fails the test for any error code in a response, and counts those below its top level.
func checkCodes(t *testing.T, response reflect.Value) (items int) {
	t.Helper()
	if code := response.FieldByName("ErrorCode"); code.IsValid() && code.Int() != 0 {
		t.Errorf("%s: %v", response.Type(), kerr.ErrorForCode(int16(code.Int())))
	}
	for _, field := range response.Fields() {
		for i := 0; field.Kind() == reflect.Slice && field.Type().Elem().Kind() == reflect.Struct && i < field.Len(); i++ {
			if items += checkCodes(t, field.Index(i)); field.Index(i).FieldByName("ErrorCode").IsValid() {
				items++
			}
		}
	}
	return items
}

func produceRequest(version int16, topic string, id [16]byte, value string, to ...int32) *kmsg.ProduceRequest {
	request := &kmsg.ProduceRequest{Version: version, Acks: -1, TimeoutMillis: 60_000, Topics: []kmsg.ProduceRequestTopic{{Topic: topic, TopicID: id}}}
	for _, p := range to {
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: p, Records: harness.Batch(value)})
	}
	return request
}

func listRequest(topic string, of ...int32) *kmsg.ListOffsetsRequest {
	request := &kmsg.ListOffsetsRequest{Version: 7, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{{Topic: topic}}}
	for _, p := range of {
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: p, CurrentLeaderEpoch: -1, Timestamp: -1})
	}
	return request
}

func spanningRequests(topic string, id [16]byte, names []string) []kmsg.Request {
	fetch := kmsg.NewFetchRequest()
	fetch.MaxWaitMillis, fetch.MinBytes, fetch.Topics = 30_000, 1, []kmsg.FetchRequestTopic{{Topic: topic, TopicID: id}}
	epochs := &kmsg.OffsetForLeaderEpochRequest{Version: 4, ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{Topic: topic}}}
	trim := &kmsg.DeleteRecordsRequest{Version: 2, TimeoutMillis: 60_000, Topics: []kmsg.DeleteRecordsRequestTopic{{Topic: topic}}}
	offsets := &kmsg.OffsetFetchRequest{Version: 8}
	for p := range int32(partitions) {
		partition := kmsg.NewFetchRequestTopicPartition()
		partition.Partition, partition.PartitionMaxBytes = p, 1<<20
		fetch.Topics[0].Partitions = append(fetch.Topics[0].Partitions, partition)
		epochs.Topics[0].Partitions = append(epochs.Topics[0].Partitions, kmsg.OffsetForLeaderEpochRequestTopicPartition{Partition: p, CurrentLeaderEpoch: -1})
		trim.Topics[0].Partitions = append(trim.Topics[0].Partitions, kmsg.DeleteRecordsRequestTopicPartition{Partition: p, Offset: 1})
		offsets.Groups = append(offsets.Groups, kmsg.OffsetFetchRequestGroup{Group: names[p], MemberEpoch: -1})
	}
	// Up to v10 a follower refuses to serve a consumer, so the answer proves the route.
	fetchByName, fetchByID := fetch, fetch
	fetchByName.Version, fetchByID.Version = 10, 17
	return []kmsg.Request{
		produceRequest(9, topic, id, "by name", 0, 1, 2), produceRequest(13, topic, id, "by id", 0, 1, 2),
		&fetchByName, &fetchByID, listRequest(topic, 0, 1, 2), epochs, trim, offsets,
		&kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: topic, Partitions: []int32{0, 1, 2}}}},
		&kmsg.DescribeGroupsRequest{Version: 6, Groups: names},
		&kmsg.DescribeTransactionsRequest{TransactionalIDs: names},
		&kmsg.DeleteGroupsRequest{Version: 2, Groups: names},
	}
}
