package kafka_test

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka"
	"culvert/internal/kafka/kafkatest"
)

// speakEveryVersion widens the brokers' range for an API to all that kmsg
// knows, by running the versions that kfake lacks as the nearest that it has.
func (s *stage) speakEveryVersion(key kmsg.Key) {
	native := s.Brokers[0].Connect().Versions()[key]
	s.Intercept(kmsg.ApiVersions, func(call *call) kmsg.Response {
		response := call.Execute().(*kmsg.ApiVersionsResponse)
		for i, api := range response.ApiKeys {
			if api.ApiKey == key.Int16() {
				response.ApiKeys[i].MinVersion, response.ApiKeys[i].MaxVersion = 0, key.Request().MaxVersion()
			}
		}
		return response
	})
	s.Intercept(key, func(call *call) kmsg.Response {
		version, nearest := call.Request.GetVersion(), *call
		nearest.Request = key.Request()
		reflect.ValueOf(nearest.Request).Elem().Set(reflect.ValueOf(call.Request).Elem())
		nearest.Request.SetVersion(min(max(version, native.MinVersion), native.MaxVersion))
		response := nearest.Execute()
		if response != nil {
			response.SetVersion(version)
		}
		return response
	})
}

// everyVersion runs a test once for each version of an API, each time with a
// Culvert that knows no route yet. It then checks that the brokers were asked
// for their own partitions only, in the client's version and under its id.
func everyVersion(t *testing.T, key kmsg.Key, test func(s *stage, version int16)) {
	for version := range key.Request().MaxVersion() + 1 {
		t.Run(fmt.Sprint("v", version), func(t *testing.T) {
			prepare(t, func(s *stage) {
				s.speakEveryVersion(key)
				s.start(kafka.Options{})
				test(s, version)
				for _, call := range s.Calls(key) {
					if got := call.Request.GetVersion(); got != version || call.ClientID != s.client.ID {
						s.Errorf("%v got v%d from %q", call.Broker, got, call.ClientID)
					}
					for _, p := range call.Partitions() {
						if s.topic.Leader(p) != call.Broker {
							s.Errorf("%v was asked for partition %d", call.Broker, p)
						}
					}
				}
			})
		})
	}
}

func TestProduceInEveryVersion(t *testing.T) {
	everyVersion(t, kmsg.Produce, func(s *stage, version int16) {
		batches := kafkatest.Batches{}
		for _, p := range s.topic.Partitions {
			s.fill(p, int(p), 1)
			batches[p] = kafkatest.Batch(fmt.Sprint("for ", p))
		}
		response := kafkatest.Ask[*kmsg.ProduceResponse](s.client, kafkatest.V(version, s.topic.Produce(batches)))
		s.wantOK(response, s.topic.Partitions...)
		if len(response.Topics) != 1 || len(s.Calls(kmsg.Produce)) != len(s.Brokers) {
			s.Errorf("%d topic entries from %d parts", len(response.Topics), len(s.Calls(kmsg.Produce)))
		}
		for _, p := range response.Topics[0].Partitions {
			if p.BaseOffset != int64(p.Partition) {
				s.Errorf("partition %d got offset %d", p.Partition, p.BaseOffset)
			}
		}
		for _, call := range s.Calls(kmsg.Produce) {
			for _, p := range call.Request.(*kmsg.ProduceRequest).Topics[0].Partitions {
				if !bytes.Equal(p.Records, batches[p.Partition]) {
					s.Errorf("the batch for partition %d changed on its way", p.Partition)
				}
			}
		}
		s.wantOK(s.client.Do(kafkatest.V(version, s.topic.Write("one leader", 0, 3))), 0, 3)
		s.wantStored(0, "for 0", "one leader")
	})
}

func TestFetchInEveryVersion(t *testing.T) {
	everyVersion(t, kmsg.Fetch, func(s *stage, version int16) {
		position := s.topic.Start()
		for round := range int64(2) {
			for _, p := range s.topic.Partitions {
				s.topic.Append(p, fmt.Sprint(round, " in ", p))
			}
			for due, asked := len(position), 0; due > 0; asked++ {
				response := kafkatest.Ask[*kmsg.FetchResponse](s.client, kafkatest.V(version, s.topic.Fetch(position)))
				s.wantOK(response, s.topic.Partitions...)
				if len(response.Topics) != 1 || asked > len(position) {
					s.Fatalf("answer %d has %d topic entries, with %d records due", asked, len(response.Topics), due)
				}
				for p, got := range position.Advance(response) {
					if due--; !slices.Equal(got, []string{fmt.Sprint(round, " in ", p)}) || fetched(response)[p].HighWatermark != round+1 {
						s.Errorf("partition %d gave %q and watermark %d", p, got, fetched(response)[p].HighWatermark)
					}
				}
			}
		}
	})
}

func TestListOffsetsInEveryVersion(t *testing.T) {
	everyVersion(t, kmsg.ListOffsets, func(s *stage, version int16) {
		for _, p := range s.topic.Partitions {
			s.fill(p, int(p)+1, 1)
		}
		response := kafkatest.Ask[*kmsg.ListOffsetsResponse](s.client, kafkatest.V(version, s.topic.ListOffsets(s.topic.Partitions...)))
		s.wantOK(response, s.topic.Partitions...)
		for _, p := range response.Topics[0].Partitions {
			if version == 0 {
				p.Offset = p.OldStyleOffsets[0]
			}
			if p.Offset != int64(p.Partition)+1 {
				s.Errorf("partition %d ends at %d", p.Partition, p.Offset)
			}
		}
		if len(response.Topics) != 1 || len(s.Calls(kmsg.ListOffsets)) != len(s.Brokers) {
			s.Errorf("%d topic entries from %d parts", len(response.Topics), len(s.Calls(kmsg.ListOffsets)))
		}
	})
}

func TestPartsAreSentConcurrently(t *testing.T) {
	play(t, func(s *stage) {
		const slow = 200 * time.Millisecond
		for _, request := range []kmsg.Request{s.topic.Write("a", 0, 1, 2), s.topic.ListOffsets(0, 1, 2)} {
			s.Intercept(kmsg.Key(request.Key()), delay(slow))
			s.within(slow+atOnce, "a request for three slow leaders", func() { s.wantOK(s.client.Do(request), 0, 1, 2) })
		}
	})
}

func TestEachTopicIsListedOnce(t *testing.T) {
	each(t, map[string]int16{"by name": 11, "by id": 13}, func(t *testing.T, version int16) {
		play(t, func(s *stage) {
			other := s.CreateTopic("other", 3)
			request := kafkatest.V(version, s.topic.Write("a", 0, 1))
			request.Topics = slices.Concat(request.Topics, other.Write("b", 0, 1, 2).Topics, s.topic.Write("c", 2).Topics)
			response := kafkatest.Ask[*kmsg.ProduceResponse](s.client, request)
			if len(response.Topics) != 2 {
				s.Fatalf("got %d topic entries", len(response.Topics))
			}
			for i := range response.Topics {
				s.wantOK(&kmsg.ProduceResponse{Topics: response.Topics[i : i+1]}, 0, 1, 2)
			}
			s.wantStored(1, "a")
			s.wantStored(2, "c")
			if got := other.Values(2); !slices.Equal(got, []string{"b"}) {
				s.Errorf("the other topic holds %q", got)
			}
		})
	})
}

func TestWhatDoesNotExistGetsTheBrokersError(t *testing.T) {
	missing := &kafkatest.Topic{Name: "missing", ID: [16]byte{1}}
	type expectation struct {
		request func(*kafkatest.Topic) kmsg.Request
		missing int16
	}
	each(t, map[string]expectation{
		"Produce":       {func(t *kafkatest.Topic) kmsg.Request { return t.Write("a", 0, 99) }, unknownPartition},
		"Produce by id": {func(t *kafkatest.Topic) kmsg.Request { return kafkatest.V(13, t.Write("a", 0, 99)) }, unknownTopicID},
		"Fetch":         {func(t *kafkatest.Topic) kmsg.Request { return t.Fetch(offsets{0: 0, 99: 0}) }, unknownPartition},
		"Fetch by id":   {func(t *kafkatest.Topic) kmsg.Request { return kafkatest.V(16, t.Fetch(offsets{0: 0, 99: 0})) }, unknownTopicID},
		"ListOffsets":   {func(t *kafkatest.Topic) kmsg.Request { return t.ListOffsets(0, 99) }, unknownPartition},
	}, func(t *testing.T, want expectation) {
		kafkatest.Run(t, func(t *testing.T, c *kafkatest.Cluster) {
			s := &stage{T: t, Cluster: c, topic: c.CreateTopic("orders", 1)}
			s.start(kafka.Options{})
			s.within(time.Second, "answering for what does not exist", func() {
				s.wantCodes(s.client.Do(want.request(s.topic)), codes{0: 0, 99: unknownPartition})
				s.wantCodes(s.client.Do(want.request(missing)), codes{0: want.missing, 99: want.missing})
			})
			if c.Fake.TopicInfo(missing.Name) != nil {
				t.Error("looking for a route created the topic")
			}
		}, kfake.AllowAutoTopicCreation())
	})
}

func TestARefusedLookupGivesItsError(t *testing.T) {
	play(t, func(s *stage) {
		s.Fake.Fault(kfake.Fault{Topic: s.topic.Name, Err: kerr.TopicAuthorizationFailed, Count: -1})
		want := codes{0: kerr.TopicAuthorizationFailed.Code}
		s.wantCodes(s.client.Do(s.topic.Write("a", 0)), want)
		s.wantCodes(s.client.Do(s.topic.Fetch(offsets{0: 0})), want)
	})
}

func TestATopicThatAppearsOrGrowsIsFound(t *testing.T) {
	play(t, func(s *stage) {
		late := &kafkatest.Topic{Name: "late"}
		s.wantCodes(s.client.Do(late.Write("early", 0)), codes{0: unknownPartition})
		late = s.CreateTopic(late.Name, 1)
		s.wantOK(s.client.Do(late.Write("a", 0)), 0)

		grow := &kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: late.Name, Count: 3}}}
		s.Brokers[2].Connect().Do(grow)
		s.wantOK(s.client.Do(late.Write("b", 0, 1, 2)), 0, 1, 2)
	})
}

func TestARecreatedTopicStartsAfresh(t *testing.T) {
	each(t, map[string]int16{"by name": 11, "by id": 13}, func(t *testing.T, version int16) {
		play(t, func(s *stage) {
			for range 5 {
				s.topic.Move(0, s.Brokers[1]) // an epoch that the new topic will not reach
			}
			s.wantOK(s.client.Do(kafkatest.V(version, s.topic.Write("old", 0))), 0)
			s.consume(offsets{0: 0}, 1)
			if err := s.Fake.DeleteTopic(s.topic.Name); err != nil {
				s.Fatal(err)
			}
			s.topic = s.CreateTopic(s.topic.Name, 1)
			s.wantOK(s.client.Do(withAcks(1, kafkatest.V(version, s.topic.Write("new", 0)))), 0)
			if got := s.consume(offsets{0: 0}, 1)[0]; !slices.Equal(got, []string{"new"}) {
				s.Errorf("read %q", got)
			}
		})
	})
}

func TestALargeRecordPassesBothWays(t *testing.T) {
	play(t, func(s *stage) {
		large := strings.Repeat("0123456789", kafkatest.Many(1<<20))
		s.wantOK(s.client.Do(s.topic.Write(large, 0, 1)), 0, 1)
		if got := s.consume(offsets{0: 0, 1: 0}, 2); got[0][0] != large || got[1][0] != large {
			s.Error("the record changed")
		}
	})
}

func TestACompleteClientRunsATransactionAndAGroup(t *testing.T) {
	play(t, func(s *stage) {
		producer := s.proxy.Franz(s.proxy.Address, kgo.TransactionalID("ledger"),
			kgo.DefaultProduceTopic(s.topic.Name), kgo.RecordPartitioner(kgo.RoundRobinPartitioner()))
		const records = 12
		for _, end := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit} {
			err := producer.BeginTransaction()
			for i := 0; i < records && err == nil; i++ {
				err = producer.ProduceSync(s.Context(), kgo.StringRecord(fmt.Sprint(end))).FirstErr()
			}
			if err == nil {
				err = producer.EndTransaction(s.Context(), end)
			}
			if err != nil {
				s.Fatal(err)
			}
		}

		consumer := s.proxy.Franz(s.proxy.Address, kgo.ConsumerGroup("readers"), kgo.ConsumeTopics(s.topic.Name),
			kgo.FetchIsolationLevel(kgo.ReadCommitted()))
		defer consumer.Close()
		defer time.AfterFunc(time.Minute, consumer.Close).Stop()
		for read := 0; read < records; {
			fetches := consumer.PollFetches(s.Context())
			if err := fetches.Err(); err != nil {
				s.Fatalf("after %d records: %v", read, err)
			}
			for record := range fetches.RecordsAll() {
				if read++; string(record.Value) != fmt.Sprint(kgo.TryCommit) {
					s.Fatal("read an aborted record")
				}
			}
		}
	})
}
