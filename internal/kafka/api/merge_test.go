package api_test

import (
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka"
	"culvert/internal/kafka/kafkatest"
	"culvert/internal/kafka/wire"
)

func TestMergeListsEachTopicOnce(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		req, other := f.topic.ListOffsets(2, 9), f.CreateTopic("other", 2)
		req.Topics = slices.Concat(req.Topics, other.ListOffsets(1, 0).Topics, f.topic.ListOffsets(0).Topics)
		got := values(f.Proxy(kafka.Options{}).Connect().Do(req), "Topic", "Partition", "ErrorCode")
		equal(t, "answer", got, []string{"orders", "2", "0", "9", "3", "0", "0", "other", "1", "0", "0", "0"})
	})
}

func TestOneStoppedBrokerFailsItsPartAlone(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		client := f.Proxy(kafka.Options{}).Connect()
		for _, key := range f.keys {
			client.Do(f.topic.Commit(key, kafkatest.Offsets{0: 0}))
		}
		equal(t, "groups", values(client.Do(f.sample(kmsg.ListGroups, 5)), "Group"), f.keys)
		f.Brokers[1].Stop()

		resp := client.Do(f.topic.ListOffsets(0, 1, 2))
		equal(t, "codes", values(resp, "ErrorCode"), []string{"0", "6", "0"})
		equal(t, "offsets", values(resp, "Offset"), []string{"0", "-1", "0"})
		equal(t, "DescribeGroups", values(client.Do(f.sample(kmsg.DescribeGroups, 5)), "ErrorCode"), []string{"0", "16", "0"})
		equal(t, "a listing", values(client.Do(f.sample(kmsg.ListGroups, 5)), "ErrorCode", "Group"), []string{"14"})

		dirs := kafkatest.Ask[*kmsg.DescribeLogDirsResponse](client, f.sample(kmsg.DescribeLogDirs, 4)).Dirs
		equal(t, "directories", values(dirs, "ErrorCode"), []string{"0", "56", "0"})
		equal(t, "distinct paths", len(slices.Compact(values(dirs, "Dir"))), 3)
	})
}

func TestMovedRoutesAreFollowed(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		client := f.Proxy(kafka.Options{}).Connect()
		requests := []kmsg.Request{f.topic.ListOffsets(0, 1, 2), f.topic.Commit(f.keys[0], f.topic.Start()), f.sample(kmsg.DescribeGroups, 5)}
		for range 2 {
			for _, req := range requests {
				equal(t, kmsg.NameForKey(req.Key()), errorCodes(client.Do(req)), nil)
			}
			f.topic.Move(0, f.Brokers[1])
			f.MoveCoordinator(f.keys[0])
		}
	})
}

func TestThrottleIsTheLongest(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.Intercept(kafkatest.AnyKey, func(call *kafkatest.Call) kmsg.Response {
			resp := call.Execute()
			if key := kmsg.Key(resp.Key()); key == kmsg.ListOffsets || key == kmsg.ListGroups {
				resp.(kmsg.SetThrottleResponse).SetThrottle([]int32{10, 30, 20}[slices.Index(f.Brokers, call.Broker)])
			}
			return resp
		})
		client := f.Proxy(kafka.Options{}).Connect()
		equal(t, "split", values(client.Do(f.topic.ListOffsets(0, 1, 2)), "ThrottleMillis"), []string{"30"})
		equal(t, "listing", values(client.Do(f.sample(kmsg.ListGroups, 5)), "ThrottleMillis"), []string{"30"})
	})
}

func TestBarrierKeepsThePipelineInOrder(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.Intercept(kmsg.CreateTopics, func(call *kafkatest.Call) kmsg.Response {
			time.Sleep(time.Second)
			return call.Execute()
		})
		client := f.Proxy(kafka.Options{}).Connect()
		client.Send(
			&kmsg.CreateTopicsRequest{Version: 7, TimeoutMillis: 5000, Topics: []kmsg.CreateTopicsRequestTopic{{Topic: "new", NumPartitions: 1, ReplicationFactor: 1}}},
			&kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: new("new")}}})
		equal(t, "CreateTopics", errorCodes(client.Receive()), nil)
		equal(t, "Metadata", errorCodes(client.Receive()), nil)
	})
}

func TestProducerWithoutTransactions(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		client, req := f.Proxy(kafka.Options{}).Connect(), kafkatest.V(4, kmsg.NewPtrInitProducerIDRequest())
		f.Intercept(kmsg.InitProducerID, kafkatest.Once(kafkatest.LoseAnswer))
		equal(t, "after one loss", errorCodes(client.Do(req)), nil)
		equal(t, "lookups", len(f.Calls(kmsg.FindCoordinator)), 0)
		f.Intercept(kmsg.InitProducerID, kafkatest.LoseAnswer)
		equal(t, "after many", errorCodes(client.Do(req)), []int16{kerr.CoordinatorLoadInProgress.Code})
	})
}

func TestTooManyEntriesClose(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		client := f.Proxy(kafka.Options{}).Connect()
		client.Send(&kmsg.DescribeGroupsRequest{Version: 5, Groups: make([]string, wire.MaxPartitions+1)})
		equal(t, "closed", client.ClosedWithin(time.Second), true)
	})
}
