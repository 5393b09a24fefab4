package share_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka"
	"culvert/internal/kafka/kafkatest"
	"culvert/internal/kafka/view"
	"culvert/internal/observe"
)

const (
	group  = "workers"
	accept = 1
)

// consumer is a share consumer of one connection that never retries.
type consumer struct {
	*kafkatest.Client
	t          *testing.T
	topic      *kafkatest.Topic
	member     string
	epoch      int32
	maxRecords int32
}

// acquired is the records of some answer, by partition.
type acquired map[int32][]kmsg.ShareFetchResponseTopicPartitionAcquiredRecord

func (a acquired) count() (n int64) {
	for _, ranges := range a {
		for _, r := range ranges {
			n += r.LastOffset - r.FirstOffset + 1
		}
	}
	return n
}

// run gives a test a topic with a partition on each broker, and a share group
// that reads it from the start.
func run(t *testing.T, test func(*testing.T, *kafkatest.Cluster, *kafkatest.Topic)) {
	t.Helper()
	kafkatest.Run(t, func(t *testing.T, c *kafkatest.Cluster) {
		topic := c.CreateTopic("jobs", 3)
		c.Brokers[0].Connect().Do(&kmsg.IncrementalAlterConfigsRequest{Version: 1, Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group,
			Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "share.auto.offset.reset", Value: new("earliest")}},
		}}})
		test(t, c, topic)
	})
}

func connect(t *testing.T, p *kafkatest.Proxy, topic *kafkatest.Topic, member string) *consumer {
	return &consumer{Client: p.Connect(), t: t, topic: topic, member: member, maxRecords: 500}
}

// request returns the next ShareFetch, which adds partitions and accepts records.
func (c *consumer) request(done acquired, add ...int32) *kmsg.ShareFetchRequest {
	topic := kmsg.ShareFetchRequestTopic{TopicID: c.topic.ID}
	for _, p := range append(add, slices.Sorted(maps.Keys(done))...) {
		partition := kmsg.ShareFetchRequestTopicPartition{Partition: p}
		for _, r := range done[p] {
			partition.AcknowledgementBatches = append(partition.AcknowledgementBatches,
				kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch{FirstOffset: r.FirstOffset, LastOffset: r.LastOffset, AcknowledgeTypes: []int8{accept}})
		}
		topic.Partitions = append(topic.Partitions, partition)
	}
	c.epoch++
	return &kmsg.ShareFetchRequest{
		Version: 2, GroupID: new(group), MemberID: &c.member, ShareSessionEpoch: c.epoch - 1, ShareAcquireMode: 1,
		MaxWaitMillis: 500, MinBytes: 1, MaxBytes: 1 << 20, MaxRecords: c.maxRecords, BatchSize: c.maxRecords,
		Topics: []kmsg.ShareFetchRequestTopic{topic},
	}
}

// take returns an answer's records and its errors of acknowledgement. Any other
// error fails the test.
func (c *consumer) take(response kmsg.Response) (acquired, map[int32]int16) {
	c.t.Helper()
	resp, records, acks := response.(*kmsg.ShareFetchResponse), acquired{}, map[int32]int16{}
	if resp.ErrorCode != 0 || len(resp.Topics) > 1 {
		c.t.Fatalf("got error %d and %d topics", resp.ErrorCode, len(resp.Topics))
	}
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			if p.ErrorCode != 0 {
				c.t.Errorf("partition %d: error %d", p.Partition, p.ErrorCode)
			}
			if p.AcknowledgeErrorCode != 0 {
				acks[p.Partition] = p.AcknowledgeErrorCode
			}
			if len(p.AcquiredRecords) > 0 {
				records[p.Partition] = p.AcquiredRecords
			}
		}
	}
	return records, acks
}

// fetch expects every acknowledgement to succeed, and every record to be new.
func (c *consumer) fetch(done acquired, add ...int32) acquired {
	c.t.Helper()
	records, failed := c.take(c.Do(c.request(done, add...)))
	if len(failed) > 0 {
		c.t.Errorf("acknowledgements failed: %v", failed)
	}
	for p, ranges := range records {
		for _, r := range ranges {
			if r.DeliveryCount != 1 {
				c.t.Errorf("partition %d: %+v is no first delivery", p, r)
			}
		}
	}
	return records
}

// gather fetches, and acknowledges nothing, until it has so many records. Each
// leader's may come in an answer of their own.
func (c *consumer) gather(records int64, add ...int32) acquired {
	c.t.Helper()
	all := acquired{}
	for deadline := time.Now().Add(time.Second); all.count() < records && time.Now().Before(deadline); add = nil {
		maps.Copy(all, c.fetch(nil, add...))
	}
	expect(c.t, "records", all.count(), records)
	return all
}

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// acknowledgedAt lists the partitions for which a broker got acknowledgements.
func acknowledgedAt(b *kafkatest.Broker) string {
	var partitions []int32
	for _, call := range b.Calls(kmsg.ShareAcknowledge) {
		partitions = append(partitions, call.Partitions()...)
	}
	return fmt.Sprint(partitions)
}

func appendEverywhere(topic *kafkatest.Topic, batches int) {
	for _, p := range topic.Partitions {
		for range batches {
			topic.Append(p, "job")
		}
	}
}

func TestAcknowledgementsReachTheBrokersThatDelivered(t *testing.T) {
	run(t, func(t *testing.T, c *kafkatest.Cluster, topic *kafkatest.Topic) {
		appendEverywhere(topic, 2)
		worker := connect(t, c.Proxy(kafka.Options{}), topic, "a")
		records := worker.gather(6, 0, 1, 2)
		expect(t, "records after those", worker.fetch(records).count(), 0)
		for i, b := range c.Brokers {
			expect(t, b.String(), acknowledgedAt(b), fmt.Sprint([]int{i}))
		}
		time.Sleep(time.Minute)
		expect(t, "records after the locks would have run out", worker.fetch(nil).count(), 0)
	})
}

// A direct consumer, too, has a fetch waiting at each leader while it works.
func TestWhatIsAcquiredBetweenFetchesIsHeldForTheNext(t *testing.T) {
	run(t, func(t *testing.T, c *kafkatest.Cluster, topic *kafkatest.Topic) {
		proxy := c.Proxy(kafka.Options{})
		worker := connect(t, proxy, topic, "a")
		topic.Append(0, "job")
		worker.gather(1, 0, 1, 2)
		topic.Append(1, "job")
		time.Sleep(time.Second)

		c.ForgetCalls()
		topic.Append(2, "job")
		expect(t, "records of another member", connect(t, proxy, topic, "b").fetch(nil, 1, 2).count(), 1)
		expect(t, "held for the first", len(worker.fetch(nil)[1]), 1)
	})
}

func TestADeadLeaderIsReported(t *testing.T) {
	run(t, func(t *testing.T, c *kafkatest.Cluster, topic *kafkatest.Topic) {
		proxy := c.Proxy(kafka.Options{})
		worker := connect(t, proxy, topic, "a")
		worker.fetch(nil, 0, 1, 2)
		c.Brokers[1].Stop()
		var code int16
		for deadline := time.Now().Add(3 * time.Second); code == 0 && time.Now().Before(deadline); {
			code = kafkatest.Codes(worker.Do(worker.request(nil)))[1]
		}
		expect(t, "its partition's code", code, kerr.NotLeaderForPartition.Code)
		expect(t, "a fault under its id", slices.ContainsFunc(proxy.Options.Observer.Events(), func(e observe.Event) bool {
			return e.Kind == observe.Surfaced && e.Broker == "102"
		}), true)
	})
}

func TestLongPoll(t *testing.T) {
	run(t, func(t *testing.T, c *kafkatest.Cluster, topic *kafkatest.Topic) {
		worker := connect(t, c.Proxy(kafka.Options{}), topic, "a")
		for range 4 {
			began := time.Now()
			c.ForgetCalls()
			worker.fetch(nil, 0, 1, 2)
			expect(t, "an empty wait", time.Since(began).Round(10*time.Millisecond), 500*time.Millisecond)
		}
		expect(t, "requests at one idle broker", len(c.Brokers[0].Calls(kmsg.ShareFetch)), 1)

		worker.Send(worker.request(nil))
		time.Sleep(210 * time.Millisecond)
		topic.Append(2, "job")
		written := time.Now()
		records, _ := worker.take(worker.Receive())
		expect(t, "records", records.count(), 1)
		expect(t, "the delay", time.Since(written), 0)
	})
}

func TestALateAcknowledgementHoldsUpNoOtherLeader(t *testing.T) {
	run(t, func(t *testing.T, c *kafkatest.Cluster, topic *kafkatest.Topic) {
		consumer := connect(t, c.Proxy(kafka.Options{}), topic, "m")
		topic.Append(0, "first")
		first := consumer.gather(1, 0, 1, 2)
		time.AfterFunc(20*time.Millisecond, func() { topic.Append(1, "second") })
		second := consumer.fetch(nil) // The first leader is asked again before its record is acknowledged.
		expect(t, "records of the second leader", second.count(), 1)

		topic.Append(2, "third")
		began := time.Now()
		expect(t, "records of the third leader", consumer.fetch(first).count(), 1)
		if took := time.Since(began); took > 10*time.Millisecond {
			t.Errorf("they took %v", took)
		}
	})
}

func TestLimitHoldsAndNoBrokerStarves(t *testing.T) {
	for _, limit := range []int32{1, 2, 7} {
		run(t, func(t *testing.T, c *kafkatest.Cluster, topic *kafkatest.Topic) {
			appendEverywhere(topic, 20)
			worker := connect(t, c.Proxy(kafka.Options{}), topic, "a")
			worker.maxRecords = limit
			records := worker.fetch(nil, 0, 1, 2)
			served := acquired{}
			for range 6 {
				time.Sleep(time.Millisecond)
				if n := records.count(); n == 0 || n > int64(limit) {
					t.Errorf("got %d records with a limit of %d", n, limit)
				}
				maps.Copy(served, records)
				records = worker.fetch(records)
			}
			expect(t, "partitions served", len(served), 3)
		})
	}
}

func TestForgottenPartitionIsNotFetched(t *testing.T) {
	run(t, func(t *testing.T, c *kafkatest.Cluster, topic *kafkatest.Topic) {
		topic.Move(1, c.Brokers[0])
		worker := connect(t, c.Proxy(kafka.Options{}), topic, "a")
		worker.fetch(nil, 0, 1, 2)
		appendEverywhere(topic, 1)
		req := worker.request(nil)
		req.ForgottenTopicsData = []kmsg.ShareFetchRequestForgottenTopicsData{{TopicID: topic.ID, Partitions: []int32{1, 2}}}
		records, _ := worker.take(worker.Do(req))
		expect(t, "partitions", fmt.Sprint(slices.Collect(maps.Keys(records))), "[0]")
	})
}

func TestLeaderMoves(t *testing.T) {
	run(t, func(t *testing.T, c *kafkatest.Cluster, topic *kafkatest.Topic) {
		worker := connect(t, c.Proxy(kafka.Options{}), topic, "a")
		topic.Append(0, "job")
		old := worker.fetch(nil, 0, 1, 2)
		topic.Move(0, c.Brokers[1])
		topic.Append(0, "job")
		worker.Do(topic.Metadata())

		records, failed := worker.take(worker.Do(worker.request(old)))
		expect(t, "acknowledged at the old leader", acknowledgedAt(c.Brokers[0]), "[0]")
		expect(t, "its verdict", failed[0], kerr.NotLeaderForPartition.Code)
		if records.count() == 0 { // An earlier fetch was still waiting at the new leader.
			records = worker.gather(1)
		}
		worker.fetch(records)
		expect(t, "acknowledged at the new leader", acknowledgedAt(c.Brokers[1]), "[0]")

		topic.Move(0, c.Brokers[2])
		topic.Append(0, "job")
		worker.gather(1) // Nobody has announced this move.
	})
}

func TestLostLaneFailsOnlyItsAcknowledgements(t *testing.T) {
	run(t, func(t *testing.T, c *kafkatest.Cluster, topic *kafkatest.Topic) {
		appendEverywhere(topic, 1)
		worker := connect(t, c.Proxy(kafka.Options{}), topic, "a")
		records := worker.gather(3, 0, 1, 2)
		c.Brokers[1].Calls(kmsg.ShareFetch)[0].Link.Reset()
		topic.Append(1, "job")
		time.Sleep(10 * time.Millisecond)

		records, failed := worker.take(worker.Do(worker.request(records)))
		expect(t, "failed", fmt.Sprint(failed), "map[1:6]")
		expect(t, "partitions with records", fmt.Sprint(slices.Collect(maps.Keys(records))), "[1]")
		worker.take(worker.Do(worker.request(records)))
		expect(t, "acknowledged in the new session", acknowledgedAt(c.Brokers[1]), "[1]")
	})
}

func TestSilentBrokerHoldsNoRecordPastItsLock(t *testing.T) {
	run(t, func(t *testing.T, c *kafkatest.Cluster, topic *kafkatest.Topic) {
		worker := connect(t, c.Proxy(kafka.Options{}), topic, "a")
		worker.fetch(nil, 0, 1, 2)
		c.Brokers[1].Endpoint().Freeze()
		defer c.Brokers[1].Endpoint().Restore()
		topic.Append(0, "job")
		records := worker.fetch(nil)
		expect(t, "records", records.count(), 1)

		topic.Append(2, "job")
		began := time.Now()
		expect(t, "records once it is known to be down", worker.fetch(records).count(), 1)
		if took := time.Since(began); took > 100*time.Millisecond {
			t.Errorf("that took %v", took)
		}
	})
}

func TestCloseReachesEveryBroker(t *testing.T) {
	run(t, func(t *testing.T, c *kafkatest.Cluster, topic *kafkatest.Topic) {
		appendEverywhere(topic, 1)
		proxy := c.Proxy(kafka.Options{})
		worker := connect(t, proxy, topic, "a")
		records := worker.gather(3, 0, 1, 2)
		worker.epoch = -1
		worker.fetch(acquired{0: records[0]})

		other := connect(t, proxy, topic, "b")
		released := acquired{}
		for range 3 {
			got, _ := other.take(other.Do(other.request(nil, 0, 1, 2)))
			maps.Copy(released, got)
		}
		expect(t, "released partitions", fmt.Sprint(slices.Sorted(maps.Keys(released))), "[1 2]")
	})
}

func TestRefusals(t *testing.T) {
	run(t, func(t *testing.T, c *kafkatest.Cluster, topic *kafkatest.Topic) {
		worker := connect(t, c.Proxy(kafka.Options{}), topic, "a")
		refused := func(epoch int32, done acquired, want *kerr.Error) {
			t.Helper()
			worker.epoch = epoch
			expect(t, want.Message, kafkatest.Ask[*kmsg.ShareFetchResponse](worker.Client, worker.request(done, 0)).ErrorCode, want.Code)
		}
		refused(1, nil, kerr.ShareSessionNotFound)
		refused(-1, nil, kerr.ShareSessionNotFound)
		refused(0, acquired{0: {{}}}, kerr.InvalidRequest)
		worker.epoch = 0
		worker.fetch(nil, 0)
		refused(7, nil, kerr.InvalidShareSessionEpoch)

		worker.epoch = 1
		expect(t, "an unknown partition", kafkatest.Codes(worker.Do(worker.request(nil, 9)))[9], kerr.UnknownTopicOrPartition.Code)
		time.Sleep(time.Second) // The fetch that waits at the leader ends.
		c.Intercept(kmsg.ShareFetch, func(*kafkatest.Call) kmsg.Response {
			return &kmsg.ShareFetchResponse{Version: 2, ErrorCode: kerr.GroupAuthorizationFailed.Code}
		})
		refused(0, nil, kerr.GroupAuthorizationFailed)
	})
}

// A broker has one session for each member, and a member one for each virtual broker.
func TestSessionsOfSeveralVirtualBrokersDoNotCollide(t *testing.T) {
	run(t, func(t *testing.T, c *kafkatest.Cluster, topic *kafkatest.Topic) {
		topic.Move(1, c.Brokers[0])
		proxy := c.Proxy(kafka.Options{View: view.Options{Brokers: 2}})
		one, two := connect(t, proxy, topic, "a"), connect(t, proxy, topic, "a")
		one.Client, two.Client = proxy.ConnectJava(), proxy.ConnectJava()
		first, second := one.fetch(nil, 0), two.fetch(nil, 1)
		for range 3 {
			appendEverywhere(topic, 1)
			first, second = one.fetch(first), two.fetch(second)
			expect(t, "records", first.count()+second.count(), 2)
		}
	})
}

func TestFranzGetsEveryRecordOnce(t *testing.T) {
	run(t, func(t *testing.T, c *kafkatest.Cluster, topic *kafkatest.Topic) {
		appendEverywhere(topic, 100)
		proxy := c.Proxy(kafka.Options{})
		client := proxy.Franz(proxy.Address, kgo.ShareGroup(group), kgo.ConsumeTopics(topic.Name), kgo.ShareMaxRecords(20))
		seen := map[[2]int64]int{}
		ctx, cancel := context.WithTimeout(t.Context(), 40*time.Second) // longer than a lock
		defer cancel()
		for ctx.Err() == nil {
			client.PollFetches(ctx).EachRecord(func(r *kgo.Record) { seen[[2]int64{int64(r.Partition), r.Offset}]++ })
		}
		expect(t, "records", len(seen), 300)
		expect(t, "most deliveries of one", slices.Max(append(slices.Collect(maps.Values(seen)), 0)), 1)
	})
}
