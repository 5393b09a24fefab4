package kafka_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/kafkatest"
	"culvert/internal/memnet"
)

var losses = map[string]func(*call) kmsg.Response{
	"request lost": kafkatest.LoseRequest,
	"answer lost":  kafkatest.LoseAnswer,
	"answer cut short": func(call *call) kmsg.Response {
		call.Link.Down.CutAfter(9)
		return call.Execute()
	},
}

func TestWhatIsSafeToRepeatIsResent(t *testing.T) {
	each(t, losses, func(t *testing.T, loss func(*call) kmsg.Response) {
		play(t, func(s *stage) {
			s.warm()
			for _, request := range []kmsg.Request{
				new(kafkatest.Producer).Write(s.topic, "a", 0, 1, 2),
				s.topic.ListOffsets(0, 1, 2),
				s.topic.Commit("readers", offsets{0: 1, 1: 1, 2: 1}),
				s.topic.Fetch(offsets{0: 0, 1: 0, 2: 0}),
			} {
				s.Intercept(kmsg.Key(request.Key()), kafkatest.Once(loss))
				s.within(time.Second, "a resend", func() { s.wantOK(s.client.Do(request), 0, 1, 2) })
			}
			s.Intercept(kmsg.Metadata, kafkatest.Once(loss))
			s.wantOK(s.client.Do(s.topic.Metadata()), s.topic.Partitions...)
			for p := range int32(3) {
				s.wantStored(p, "a")
			}
			s.wantNoBrokerDown()
		})
	})
}

func TestAPlainWriteWithAnUnknownOutcomeIsReportedAndNotResent(t *testing.T) {
	each(t, losses, func(t *testing.T, loss func(*call) kmsg.Response) {
		play(t, func(s *stage) {
			s.Brokers[0].Intercept(kmsg.Produce, kafkatest.Once(loss))
			s.wantCodes(s.client.Do(s.topic.Write("a", 0, 1)), codes{0: timedOut, 1: 0})
			s.wantOK(s.client.Do(s.topic.Write("b", 0)), 0)
			time.Sleep(time.Minute)
			if sent := len(s.Brokers[0].Calls(kmsg.Produce)); sent != 2 {
				s.Errorf("two writes reached the broker %d times", sent)
			}
		})
	})
}

func TestOnlyTheIdempotentBatchesOfARequestAreResent(t *testing.T) {
	play(t, func(s *stage) {
		s.Intercept(kmsg.Produce, kafkatest.Once(kafkatest.LoseAnswer))
		request := s.topic.Produce(kafkatest.Batches{0: new(kafkatest.Producer).Batch(0, "a"), 3: kafkatest.Batch("b")})
		if got := kafkatest.Codes(s.client.Do(request)); got[3] != timedOut || got[0] != 0 && got[0] != timedOut {
			s.Errorf("got codes %v", got)
		}
		s.wantStored(0, "a")
		s.wantStored(3, "b")
	})
}

// After an error KafkaJS would repeat the other brokers' batches too.
func TestOnlyKafkaJSHasOneBatchOfSeveralResent(t *testing.T) {
	js := kafkatest.KafkaJSBatch("a")
	for name, c := range map[string]struct {
		version int16
		batches kafkatest.Batches
		want    codes
	}{
		"several":         {7, kafkatest.Batches{0: js, 1: js}, codes{0: 0, 1: 0}},
		"only one":        {7, kafkatest.Batches{0: js}, codes{0: timedOut}},
		"a newer version": {8, kafkatest.Batches{0: js, 1: js}, codes{0: timedOut, 1: 0}},
		"another library": {7, kafkatest.Batches{0: kafkatest.Batch("a"), 1: kafkatest.Batch("a")}, codes{0: timedOut, 1: 0}},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, func(s *stage) {
				s.Brokers[0].Intercept(kmsg.Produce, kafkatest.Once(kafkatest.LoseRequest))
				s.wantCodes(s.client.Do(kafkatest.V(c.version, s.topic.Produce(c.batches))), c.want)
				if sent := len(s.Brokers[1].Calls(kmsg.Produce)); sent != len(c.batches)-1 {
					s.Errorf("the other broker got %d requests", sent)
				}
			})
		})
	}
}

func TestAPlainWriteThatNeverLeftWholeIsResent(t *testing.T) {
	play(t, func(s *stage) {
		s.warm()
		for _, link := range s.Brokers[0].Endpoint().Links() {
			link.Up.CutAfter(1000)
		}
		large := string(make([]byte, 4*memnet.DefaultBufferBytes))
		s.wantOK(s.client.Do(s.topic.Write(large, 0)), 0)
		s.wantStored(0, large)
	})
}

func TestAWriteThatMayBeStoredNeverEndsInNotLeader(t *testing.T) {
	each(t, map[string]func(*stage){
		"the leader dies": func(s *stage) { s.Brokers[0].Stop() },
		"nobody accepts it": func(s *stage) {
			s.Intercept(kmsg.Produce, func(call *call) kmsg.Response { return refuseProduce(call, notLeader) })
		},
		"the topic is gone": func(s *stage) { _ = s.Fake.DeleteTopic(s.topic.Name) },
	}, func(t *testing.T, then func(*stage)) {
		play(t, func(s *stage) {
			s.Intercept(kmsg.Produce, kafkatest.Once(func(call *call) kmsg.Response {
				call.Execute()
				then(s)
				return nil
			}))
			s.within(29700*time.Millisecond, "a write with a timeout of 30 s", func() {
				s.wantCodes(s.client.Do(new(kafkatest.Producer).Write(s.topic, "a", 0)), codes{0: timedOut})
			})
		})
	})
}

// refuseProduce answers a Produce for one topic with a code, and stores nothing.
func refuseProduce(call *call, code int16) kmsg.Response {
	request := call.Request.(*kmsg.ProduceRequest)
	topic := kmsg.ProduceResponseTopic{Topic: request.Topics[0].Topic, TopicID: request.Topics[0].TopicID}
	for _, p := range call.Partitions() {
		partition := kmsg.NewProduceResponseTopicPartition()
		partition.Partition, partition.ErrorCode = p, code
		topic.Partitions = append(topic.Partitions, partition)
	}
	return &kmsg.ProduceResponse{Version: request.Version, Topics: []kmsg.ProduceResponseTopic{topic}}
}

func TestNotLeaderAfterAnAppendIsNotResent(t *testing.T) {
	play(t, func(s *stage) {
		// A leader that is deposed while it waits for its followers answers like this.
		s.Intercept(kmsg.Produce, kafkatest.Once(func(call *call) kmsg.Response {
			call.Execute()
			s.topic.Move(0, s.Brokers[1])
			return refuseProduce(call, notLeader)
		}))
		s.wantCodes(s.client.Do(s.topic.Write("a", 0)), codes{0: notLeader})
		s.wantOK(s.client.Do(s.topic.Write("b", 0)), 0)
		s.wantStored(0, "a", "b")
	})
}

func TestALostPipelineIsResentInOrder(t *testing.T) {
	each(t, losses, func(t *testing.T, loss func(*call) kmsg.Response) {
		playAtDistance(t, 5*time.Millisecond, func(s *stage) {
			s.warm()
			s.Intercept(kmsg.Produce, kafkatest.Once(loss))
			producer, values := &kafkatest.Producer{ID: 1}, numbers(5)
			for _, value := range values {
				s.client.Send(producer.Write(s.topic, value, 0))
				time.Sleep(4 * time.Millisecond) // the last ones come after the loss is known
			}
			for i := range values {
				response := s.client.Receive()
				s.wantOK(response, 0)
				if got := response.(*kmsg.ProduceResponse).Topics[0].Partitions[0].BaseOffset; got != int64(i) {
					s.Errorf("batch %d got offset %d", i, got)
				}
			}
			s.wantStored(0, values...)
		})
	})
}

func TestWritesThatAreOvertakenAllFail(t *testing.T) {
	playAtDistance(t, 5*time.Millisecond, func(s *stage) {
		s.warm()
		s.Brokers[0].Intercept(kmsg.Produce, kafkatest.Once(kafkatest.LoseRequest))
		s.Brokers[1].Intercept(kmsg.Produce, func(call *call) kmsg.Response {
			time.Sleep(time.Second)
			return refuseProduce(call, notEnoughReplicas)
		})
		// The plain write may have been stored, so the two before it cannot go again.
		producer := &kafkatest.Producer{ID: 1}
		s.client.Send(producer.Write(s.topic, "a", 0, 1), producer.Write(s.topic, "b", 0), s.topic.Write("c", 0))
		s.wantCodes(s.client.Receive(), codes{0: timedOut, 1: notEnoughReplicas})
		s.wantCodes(s.client.Receive(), codes{0: timedOut})
		s.wantCodes(s.client.Receive(), codes{0: timedOut})
	})
}

func TestAnAdminChangeWithAnUnknownOutcomeIsNotResent(t *testing.T) {
	play(t, func(s *stage) {
		s.Intercept(kmsg.DeleteTopics, kafkatest.Once(kafkatest.LoseAnswer))
		request := &kmsg.DeleteTopicsRequest{Version: 4, TimeoutMillis: 30_000, TopicNames: []string{s.topic.Name}}
		code := kafkatest.Ask[*kmsg.DeleteTopicsResponse](s.client, request).Topics[0].ErrorCode
		if sent := len(s.Calls(kmsg.DeleteTopics)); code != timedOut || sent != 1 {
			s.Errorf("got code %d after %d attempts", code, sent)
		}
	})
}

func TestResendsAreBounded(t *testing.T) {
	play(t, func(s *stage) {
		s.Brokers[0].Intercept(kmsg.ListOffsets, kafkatest.LoseRequest)
		s.within(27*time.Second, "a request that kills every connection", func() {
			s.wantCodes(s.client.Do(s.topic.ListOffsets(0, 1)), codes{0: notLeader, 1: 0})
		})
		time.Sleep(time.Minute)
		if sent := len(s.Brokers[0].Calls(kmsg.ListOffsets)); sent > 50 {
			s.Errorf("it was sent %d times", sent)
		}
	})
}

func TestABrokersNonsenseStaysWithItsPartitions(t *testing.T) {
	play(t, func(s *stage) {
		for _, key := range []kmsg.Key{kmsg.Produce, kmsg.ListOffsets} {
			s.Brokers[0].Intercept(key, func(*call) kmsg.Response { return &kmsg.HeartbeatResponse{ErrorCode: -1} })
		}
		s.wantCodes(s.client.Do(s.topic.Write("a", 0, 1)), codes{0: timedOut, 1: 0})
		s.wantCodes(s.client.Do(s.topic.ListOffsets(0, 1)), codes{0: notLeader, 1: 0})
	})
}

func TestAnIdempotentBatchThatADeposedLeaderStoredEndsAsUnknown(t *testing.T) {
	play(t, func(s *stage) {
		s.warm()
		s.Brokers[1].Stop()
		s.Intercept(kmsg.Produce, kafkatest.Once(func(call *call) kmsg.Response {
			call.Execute()
			s.topic.Move(0, s.Brokers[1])
			return refuseProduce(call, notLeader)
		}))
		s.wantCodes(s.client.Do((&kafkatest.Producer{ID: 1}).Write(s.topic, "a", 0)), codes{0: timedOut})
	})
}

func TestACommitWaitsForASlowPing(t *testing.T) {
	play(t, func(s *stage) {
		group := s.KeyOn(s.Brokers[0], "readers")
		s.wantOK(s.client.Do(s.topic.Commit(group, offsets{0: 1})), 0)
		time.Sleep(5 * time.Second)
		s.Brokers[0].Intercept(kmsg.ApiVersions, kafkatest.Once(delay(5*time.Second)))
		s.wantOK(s.client.Do(s.topic.Commit(group, offsets{0: 2})), 0)
		time.Sleep(10 * time.Second)
		if sent := len(s.Calls(kmsg.OffsetCommit)); sent != 2 {
			s.Errorf("two commits reached the broker %d times", sent)
		}
	})
}

func TestARefusedWriteIsNotResentOnceItsClientHasLeft(t *testing.T) {
	play(t, func(s *stage) {
		s.warm()
		s.Brokers[0].Intercept(kmsg.Produce, delay(2*time.Second))
		s.client.Send(withAcks(1, s.topic.Write("a", 0)))
		time.Sleep(100 * time.Millisecond)
		s.topic.Move(0, s.Brokers[1])
		s.client.Link().Reset()

		again := s.proxy.Connect()
		again.Do(s.topic.Metadata())
		s.wantOK(again.Do(s.topic.Write("a", 0)), 0)
		s.wantOK(again.Do(s.topic.Write("b", 0)), 0)
		time.Sleep(5 * time.Second)
		s.wantStored(0, "a", "b")
	})
}
