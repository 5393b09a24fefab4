package kafka_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/kafkatest"
)

func TestPipelinedRequestsRunTogetherAndAreAnsweredInOrder(t *testing.T) {
	play(t, func(s *stage) {
		s.warm()
		s.Brokers[0].Intercept(kmsg.Produce, delay(300*time.Millisecond))
		s.Brokers[1].Intercept(kmsg.Produce, delay(200*time.Millisecond))
		s.within(300*time.Millisecond+atOnce, "the pipeline", func() {
			s.client.Send(s.topic.Write("a", 0), kmsg.NewPtrApiVersionsRequest(), s.topic.Write("b", 1), s.topic.Write("c", 2))
			s.wantOK(s.client.Receive(), 0)
			s.client.Receive()
			s.wantOK(s.client.Receive(), 1)
			s.wantOK(s.client.Receive(), 2)
		})
	})
}

func TestWritesToOneLeaderArePipelined(t *testing.T) {
	playAtDistance(t, 50*time.Millisecond, func(s *stage) {
		s.warm()
		producer := &kafkatest.Producer{ID: 1}
		s.within(100*time.Millisecond+atOnce, "five batches", func() {
			for _, value := range numbers(5) {
				s.client.Send(producer.Write(s.topic, value, 0))
			}
			for range 5 {
				s.wantOK(s.client.Receive(), 0)
			}
		})
	})
}

func TestWritesKeepTheirOrderFromAColdStart(t *testing.T) {
	playAtDistance(t, 5*time.Millisecond, func(s *stage) {
		values := numbers(150)
		go func() {
			for _, value := range values {
				if err := s.client.TrySend(s.topic.Write(value, s.topic.Partitions...)); err != nil {
					s.Error(err)
				}
				time.Sleep(time.Millisecond) // some arrive before the routes are known, some after
			}
		}()
		for range values {
			s.wantOK(s.client.Receive(), s.topic.Partitions...)
		}
		for _, p := range s.topic.Partitions {
			s.wantStored(p, values...)
		}
	})
}

func TestWritesKeepTheirOrderWhenTheClientSwitchesToTopicIDs(t *testing.T) {
	playAtDistance(t, 5*time.Millisecond, func(s *stage) {
		s.warm()
		s.topic.Move(0, s.Brokers[1])
		s.client.Send(withAcks(1, s.topic.Write("by name", 0)))
		s.proxy.Connect().Send(s.topic.Metadata())
		s.Brokers[0].Intercept(kmsg.Produce, delay(time.Second))
		time.Sleep(500 * time.Millisecond) // Culvert knows the new leader by now
		s.wantOK(s.client.Do(kafkatest.V(13, withAcks(1, s.topic.Write("by id", 0)))), 0)
		s.wantOK(s.client.Receive(), 0)
		s.wantStored(0, "by name", "by id")
	})
}

func TestAReadSeesTheWriteBeforeIt(t *testing.T) {
	playAtDistance(t, 5*time.Millisecond, func(s *stage) {
		s.client.Send(s.topic.Write("a", 0), s.topic.ListOffsets(0))
		s.wantOK(s.client.Receive(), 0)
		if end := s.client.Receive().(*kmsg.ListOffsetsResponse).Topics[0].Partitions[0].Offset; end != 1 {
			s.Errorf("the partition ends at %d", end)
		}
	})
}

func TestAcksZeroReachesEveryLeaderAndIsNotAnswered(t *testing.T) {
	play(t, func(s *stage) {
		values := numbers(50)
		for _, value := range values {
			s.client.Send(withAcks(0, s.topic.Write(value, 0, 1, 2)), withAcks(0, s.topic.Write(value, 3)))
		}
		s.wantOK(s.client.Do(s.topic.Write("answered", 4)), 4)
		if s.client.ClosedWithin(time.Second) {
			s.Fatal("the connection closed")
		}
		for p := range int32(4) {
			s.wantStored(p, values...)
		}
	})
}

func TestAcksZeroFollowsALeader(t *testing.T) {
	play(t, func(s *stage) {
		s.warm()
		s.topic.Move(0, s.Brokers[1])
		values := numbers(10)
		for _, value := range values {
			s.client.Send(withAcks(0, s.topic.Write(value, 0)))
		}
		if s.client.ClosedWithin(5 * time.Second) {
			s.Fatal("the connection closed")
		}
		s.wantStored(0, values...)
	})
}

func TestAProduceOutlivesItsClient(t *testing.T) {
	each(t, map[string]int16{"acks=0": 0, "acks=1": 1, "acks=all": -1}, func(t *testing.T, acks int16) {
		playAtDistance(t, 20*time.Millisecond, func(s *stage) {
			values := numbers(5)
			for _, value := range values {
				s.client.Send(withAcks(acks, s.topic.Write(value, 0, 1, 2)))
			}
			unfinished := kafkatest.Encode(s.client.ID, 99, s.topic.Write("unfinished", 0))
			s.write(s.client, unfinished[:len(unfinished)-1])
			s.client.Close()
			time.Sleep(5 * time.Second)
			for p := range int32(3) {
				s.wantStored(p, values...)
			}
		})
	})
}

// The client repeats them, so each one that is stored is doubled.
func TestABacklogOutlivesItsClientLittleLongerThanDirectly(t *testing.T) {
	play(t, func(s *stage) {
		s.warm()
		s.Intercept(kmsg.Produce, delay(100*time.Millisecond))
		var stored []int
		for p, client := range []*kafkatest.Client{s.client, s.Brokers[1].Connect()} {
			for _, value := range numbers(20) {
				client.Send(s.topic.Write(value, int32(p)))
			}
			client.Close()
			time.Sleep(time.Minute)
			stored = append(stored, len(s.topic.Values(int32(p))))
		}
		if through, direct := stored[0], stored[1]; through < direct || through > direct+3 {
			s.Errorf("%d are stored, and %d directly", through, direct)
		}
	})
}

func TestAClientThatHasFinishedSendingGetsItsAnswers(t *testing.T) {
	playAtDistance(t, 20*time.Millisecond, func(s *stage) {
		s.client.Send(s.topic.Write("a", 0, 1), s.topic.ListOffsets(0, 1))
		if err := s.client.Conn.(interface{ CloseWrite() error }).CloseWrite(); err != nil {
			s.Fatal(err)
		}
		s.wantOK(s.client.Receive(), 0, 1)
		s.wantOK(s.client.Receive(), 0, 1)
		if !s.client.ClosedWithin(atOnce) {
			s.Error("the connection stayed open")
		}
	})
}

func TestAClientThatLeavesTakesItsConnectionsWithIt(t *testing.T) {
	play(t, func(s *stage) {
		time.Sleep(time.Second)
		own := len(s.proxy.Upstream())
		s.warm()
		s.Intercept(kmsg.JoinGroup, delay(time.Minute))
		s.client.Send(withWait(time.Minute, s.topic.Fetch(s.topic.Start())))
		joiner := s.proxy.Connect()
		joiner.Send(joinGroup("readers", 2*time.Minute))
		time.Sleep(time.Second)

		s.client.Close()
		joiner.Close()
		time.Sleep(time.Second)
		if open := len(s.proxy.Upstream()); open > own || s.client.Link().ServerOpen() || joiner.Link().ServerOpen() {
			s.Errorf("%d connections to brokers are open, %d before the clients came", open, own)
		}
		if used := s.proxy.BudgetUsed(); used > 0 {
			s.Errorf("%d bytes are still held", used)
		}
	})
}
