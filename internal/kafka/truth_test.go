package kafka_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/kafkatest"
)

// These tests show that Culvert invents no fact and swallows no signal.

// librdkafka takes a watermark at its own offset for the end of a partition.
func TestAConsumerThatReadsToTheEndMissesNoAcknowledgedRecord(t *testing.T) {
	for _, software := range []string{"librdkafka", "apache-kafka-java", "unheard-of"} {
		play(t, func(s *stage) {
			consumer, position := s.proxy.ConnectAs(software, "2.8.0"), s.topic.Start()
			for i, b := range s.Brokers {
				b.Intercept(kmsg.Fetch, func(call *call) kmsg.Response {
					defer time.Sleep(time.Duration(i) * 70 * time.Millisecond) // The answer ages on its way.
					return call.Execute()
				})
			}
			for end := int64(1); end <= 12; end++ {
				s.wantOK(s.client.Do(s.topic.Write("a", s.topic.Partitions...)), s.topic.Partitions...)
				for atEnd, deadline := map[int32]bool{}, time.Now().Add(5*time.Second); len(atEnd) < len(position); {
					response := consumer.Do(s.topic.Fetch(position))
					position.Advance(response)
					for p, got := range fetched(response) {
						if got.HighWatermark == position[p] {
							atEnd[p] = true
						}
						if atEnd[p] && position[p] < end {
							s.Fatalf("%s: partition %d seems to end at %d, and holds %d records", software, p, position[p], end)
						}
					}
					if time.Now().After(deadline) {
						s.Fatalf("%s: only %v have shown their end", software, atEnd)
					}
				}
				time.Sleep(time.Duration(end) * 90 * time.Millisecond)
			}
		})
	}
}

func TestMetadataWaitsOutAFrozenCluster(t *testing.T) {
	each(t, map[string]time.Duration{"28s": 28 * time.Second, "85s": 85 * time.Second}, func(t *testing.T, freeze time.Duration) {
		eachView(t, func(s *stage) {
			s.warm()
			for _, b := range s.Brokers {
				b.Endpoint().Freeze()
				time.AfterFunc(freeze, b.Endpoint().Restore)
			}
			s.wantOK(s.client.Do(s.topic.Metadata()), s.topic.Partitions...)
		})
	})
}

func TestMetadataIsNeverMadeUp(t *testing.T) {
	play(t, func(s *stage) {
		s.warm()
		for _, b := range s.Brokers {
			b.Stop()
		}
		s.client.Send(s.topic.Metadata())
		if !s.client.ClosedWithin(10 * time.Second) {
			s.Error("the connection stayed open")
		}
	})
}

func TestARefusedWriteWithoutAcksClosesItsClient(t *testing.T) {
	eachView(t, func(s *stage) {
		s.warm()
		old := s.topic
		if err := s.Fake.DeleteTopic(old.Name); err != nil {
			s.Fatal(err)
		}
		other := s.CreateTopic("other", 1)
		s.topic = s.CreateTopic(old.Name, 6)
		s.client.Send(kafkatest.V(13, withAcks(0, old.Write("for the old id", 0))), withAcks(0, other.Write("a", 0)))
		if !s.client.ClosedWithin(time.Second) {
			s.Error("the client was never told to refresh its metadata")
		}
		time.Sleep(time.Second)
		if got := other.Values(0); len(got) != 1 {
			s.Errorf("the other topic holds %q", got)
		}
	})
}

func TestWritesWithoutAcksWaitForTheNextLeader(t *testing.T) {
	eachView(t, func(s *stage) {
		s.warm()
		s.Brokers[0].Stop()
		time.AfterFunc(12*time.Second, func() { s.topic.Move(0, s.Brokers[1]) })
		values := numbers(150)
		for _, value := range values {
			time.Sleep(100 * time.Millisecond)
			s.client.Send(withAcks(0, s.topic.Write(value, 0)))
		}
		time.Sleep(time.Second)
		s.wantStored(0, values...)
	})
}

// The client hears of the next leader, and goes on over that one's connection.
func TestHeldWritesAreNotOvertakenOnAnotherConnection(t *testing.T) {
	for _, held := range []int{3, 600} { // The second is more than Culvert reads at a time.
		play(t, func(s *stage) {
			old, next, values := s.proxy.ConnectJava(), s.proxy.ConnectJava(), numbers(held+1)
			s.wantOK(next.Do(s.topic.Write("warm", 1)), 1)
			s.Brokers[0].Stop()
			for _, value := range values[:held] {
				old.Send(s.topic.Write(value, 0))
			}
			time.Sleep(9*time.Second + 100*time.Millisecond)
			s.topic.Move(0, s.Brokers[1])
			next.Do(s.topic.Metadata())
			began := time.Now()
			s.wantOK(next.Do(s.topic.Write(values[held], 0)), 0)
			s.wantStored(0, values...)
			if took := time.Since(began); took > time.Second {
				s.Errorf("the later write took %v", took)
			}
		})
	}
}

func TestTwoConnectionsThatHoldWritesYieldToEachOther(t *testing.T) {
	play(t, func(s *stage) {
		old, next := s.proxy.ConnectJava(), s.proxy.ConnectJava()
		s.warm()
		s.Brokers[0].Stop()
		s.Brokers[1].Stop()
		next.Send(withAcks(0, s.topic.Write("elsewhere", 1)))
		time.Sleep(time.Second)
		old.Send(withAcks(0, s.topic.Write("first", 0)))
		time.Sleep(9*time.Second + 100*time.Millisecond)
		s.topic.Move(0, s.Brokers[2])
		s.client.Do(s.topic.Metadata())
		next.Send(withAcks(0, s.topic.Write("second", 0)))
		time.Sleep(time.Second)
		s.wantStored(0, "first", "second")
	})
}

// Told of a gap, librdkafka takes a new epoch, under which a broker cannot recognise its repeats.
func TestABatchBehindAFailedOneIsNotToldOfTheGap(t *testing.T) {
	playAtDistance(t, 5*time.Millisecond, func(s *stage) {
		producer := &kafkatest.Producer{ID: 1}
		s.wantOK(s.client.Do(producer.Write(s.topic, "a", 0)), 0)
		refusals := []int16{notEnoughReplicas, outOfOrder, outOfOrder}
		s.Intercept(kmsg.Produce, func(call *call) kmsg.Response {
			defer func() { refusals = refusals[1:] }()
			return refuseProduce(call, refusals[0])
		})
		first := producer.Write(s.topic, "b", 0)
		s.client.Send(first, producer.Write(s.topic, "c", 0))
		s.wantCodes(s.client.Receive(), codes{0: notEnoughReplicas})
		s.wantCodes(s.client.Receive(), codes{0: notLeader})
		s.wantCodes(s.client.Do(first), codes{0: outOfOrder}) // This gap is real.
	})
}

func TestWritesWithoutAcksAreNotOvertakenAfterAHangUp(t *testing.T) {
	play(t, func(s *stage) {
		old, next := s.proxy.ConnectJava(), s.proxy.ConnectJava()
		s.Brokers[0].Intercept(kmsg.Produce, func(call *call) kmsg.Response {
			if len(s.Brokers[0].Calls(kmsg.Produce)) == 1 {
				time.Sleep(time.Second)
			}
			return call.Execute()
		})
		missing := s.topic.Write("refused", 0)
		missing.Topics[0].Partitions[0].Partition = 99
		old.Send(withAcks(0, s.topic.Write("first", 0)), withAcks(0, missing))
		if !old.ClosedWithin(time.Second / 2) {
			s.Fatal("the client was never told to refresh its metadata")
		}
		s.wantOK(next.Do(s.topic.Write("second", 0)), 0)
		s.wantStored(0, "first", "second")
	})
}

// A coordinator that unloads says so also for a heartbeat that it has stored.
func TestAHeartbeatOfTheNewProtocolIsNotResent(t *testing.T) {
	play(t, func(s *stage) {
		s.Intercept(kmsg.ConsumerGroupHeartbeat, func(call *call) kmsg.Response {
			return &kmsg.ConsumerGroupHeartbeatResponse{Version: call.Request.GetVersion(), ErrorCode: kerr.NotCoordinator.Code}
		})
		request := &kmsg.ConsumerGroupHeartbeatRequest{Version: 1, Group: "readers", MemberID: "m", MemberEpoch: 3}
		code := kafkatest.Ask[*kmsg.ConsumerGroupHeartbeatResponse](s.client, request).ErrorCode
		if sent := len(s.Calls(kmsg.ConsumerGroupHeartbeat)); code != notCoordinator || sent != 1 {
			s.Errorf("got code %d after %d attempts", code, sent)
		}
	})
}

func TestRecordsThatWaitedInASessionCarryNoOldEnd(t *testing.T) {
	play(t, func(s *stage) {
		consumer := s.sessionConsumer(12)
		consumer.fetch()
		time.AfterFunc(100*time.Millisecond, func() { s.topic.Append(1, "ends the wait") })
		consumer.fetch()
		for _, value := range numbers(2) {
			s.topic.Append(0, value)
			time.Sleep(time.Second)
		}
		if end := fetched(consumer.fetch())[0].HighWatermark; end != 2 {
			s.Errorf("the partition seems to end at %d", end)
		}
	})
}
