package kafka_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/kafkatest"
)

// With real ids a client has a connection for each broker, and these tests show
// that one broker's trouble stays on that one.

func TestTroubleAtOneBrokerDelaysNoOtherConnection(t *testing.T) {
	each(t, map[string]func(*kafkatest.Broker){
		"slow":       func(b *kafkatest.Broker) { b.Intercept(kafkatest.AnyKey, delay(2*time.Second)) },
		"frozen":     func(b *kafkatest.Broker) { b.Endpoint().Freeze() },
		"throttling": func(b *kafkatest.Broker) { throttle(b, kmsg.Produce, 5*time.Second, (*call).Execute) },
	}, func(t *testing.T, trouble func(*kafkatest.Broker)) {
		play(t, func(s *stage) {
			sick, healthy := s.proxy.ConnectJava(), s.proxy.ConnectJava()
			group := s.KeyOn(s.Brokers[1], "readers")
			s.wantOK(sick.Do(s.topic.Write("a", 0)), 0)
			s.wantOK(healthy.Do(s.topic.Write("a", 1)), 1)
			trouble(s.Brokers[0])
			for range 20 {
				sick.Send(s.topic.Write("a", 0))
				s.within(atOnce, "work for another broker", func() {
					response := kafkatest.Ask[*kmsg.ProduceResponse](healthy, s.topic.Write("a", 1))
					s.wantOK(response, 1)
					s.wantOK(healthy.Do(s.topic.Metadata()), s.topic.Partitions...)
					s.wantOK(healthy.Do(s.topic.Commit(group, offsets{0: 1})), 0)
					if response.ThrottleMillis != 0 {
						s.Errorf("told to pause for %d ms", response.ThrottleMillis)
					}
				})
				time.Sleep(time.Second)
			}
		})
	})
}

func TestAConnectionForOneBrokerWaitsForItAsADirectOneDoes(t *testing.T) {
	play(t, func(s *stage) {
		client, producer := s.proxy.ConnectJava(), &kafkatest.Producer{ID: 1}
		s.wantOK(client.Do(producer.Write(s.topic, "a", 0)), 0)
		s.Brokers[0].Endpoint().Freeze()
		time.AfterFunc(20*time.Second, s.Brokers[0].Endpoint().Restore)
		client.Send(producer.Write(s.topic, "b", 0), s.topic.ListOffsets(0))
		s.wantOK(client.Receive(), 0)
		s.wantOK(client.Receive(), 0)
	})
}

func TestAnyConnectionServesAnyRequest(t *testing.T) {
	play(t, func(s *stage) {
		s.client = s.proxy.ConnectFor(s.Brokers[0].ID)
		s.wantOK(s.client.Do(s.topic.Write("a", s.topic.Partitions...)), s.topic.Partitions...)
		s.consume(s.topic.Start(), len(s.topic.Partitions))
		for _, call := range s.Calls(kmsg.Produce) {
			if leader := s.topic.Leader(call.Partitions()[0]); leader != call.Broker {
				s.Errorf("a write for %v went to %v", leader, call.Broker)
			}
		}
	})
}

func TestAnIdleSessionCostsItsBrokerWhatADirectOneDoes(t *testing.T) {
	eachView(t, func(s *stage) {
		s.topic = s.CreateTopic("wide", 300)
		consumer := s.sessionConsumer(17)
		for range 3 {
			consumer.fetch()
		}
		s.ForgetCalls()
		for range 10 {
			consumer.fetch()
		}
		calls := s.Calls(kmsg.Fetch)
		if len(calls) == 0 || len(calls) > 11*len(s.Brokers) {
			s.Errorf("ten polls became %d fetches", len(calls))
		}
		for _, call := range calls {
			if request := call.Request.(*kmsg.FetchRequest); len(request.Topics) > 0 || request.SessionID == 0 {
				s.Fatalf("%v got a fetch of %d bytes in session %d", call.Broker, len(request.AppendTo(nil)), request.SessionID)
			}
		}
	})
}

func TestADrainClosesAClientsConnectionsOneAtATime(t *testing.T) {
	play(t, func(s *stage) {
		closed := make(chan time.Time)
		for range 3 {
			client := s.proxy.ConnectJava()
			go func() {
				client.ClosedWithin(time.Minute)
				client.Close()
				closed <- time.Now()
			}()
		}
		go s.proxy.Drain()
		first, second, third := <-closed, <-closed, <-closed
		if gap := min(second.Sub(first), third.Sub(second)); gap < 400*time.Millisecond {
			s.Errorf("two connections were closed %v apart", gap)
		}
	})
}

// librdkafka drops its connection to a fenced broker, and repeats what was in flight.
func TestHeldWritesGoBackToAClientThatForsakesTheirBroker(t *testing.T) {
	play(t, func(s *stage) {
		client := s.proxy.ConnectAs("librdkafka", "2.16.0")
		s.wantOK(client.Do(s.topic.Write("a", 0)), 0)
		s.Brokers[0].Stop()
		time.Sleep(time.Second)
		client.Send(s.topic.Write("b", 0), s.topic.Write("c", 0))
		time.Sleep(9 * time.Second)
		s.topic.Move(0, s.Brokers[1])
		s.wantCodes(client.Receive(), codes{0: notLeader})
		s.wantCodes(client.Receive(), codes{0: notLeader})
		s.wantOK(client.Do(s.topic.Write("b", 0)), 0)
		s.wantStored(0, "a", "b")
	})
}

func TestAnIdempotentProducerIsToldOfAMoveOnce(t *testing.T) {
	each(t, map[string]bool{"the old leader refuses": false, "Culvert knows already": true}, func(t *testing.T, known bool) {
		play(t, func(s *stage) {
			client, producer := s.proxy.ConnectJava(), &kafkatest.Producer{ID: 1}
			s.wantOK(client.Do(producer.Write(s.topic, "a", 0)), 0)
			time.Sleep(25 * time.Second)
			s.topic.Move(0, s.Brokers[1])
			if known {
				s.client.Do(s.topic.Metadata())
			}
			write := producer.Write(s.topic, "b", 0)
			response := kafkatest.Ask[*kmsg.ProduceResponse](client, write)
			s.wantCodes(response, codes{0: notLeader})
			if hint := response.Topics[0].Partitions[0].CurrentLeader; hint.LeaderID != s.Brokers[1].ID || len(response.Brokers) != 1 {
				s.Errorf("the answer names %+v at %+v", hint, response.Brokers)
			}
			s.wantOK(client.Do(write), 0)
			s.wantStored(0, "a", "b")
		})
	})
}

func TestAMoveIsToldOnEveryTopicOfAConnection(t *testing.T) {
	play(t, func(s *stage) {
		client, first := s.proxy.ConnectJava(), &kafkatest.Producer{ID: 1}
		s.wantOK(client.Do(first.Write(s.topic, "a", 0)), 0)
		second := s.CreateTopic("second", 1)
		// The pauses add up, so that some of them span a tidying of the connection's chains.
		for round := range int64(6) {
			producer := &kafkatest.Producer{ID: 2 + round}
			second.Move(0, s.Brokers[round%2])
			client.Do(second.Metadata())
			s.wantOK(client.Do(producer.Write(second, "a", 0)), 0)
			time.Sleep(25 * time.Second)
			second.Move(0, s.Brokers[2])
			s.wantCodes(client.Do(producer.Write(second, "b", 0)), codes{0: notLeader})
		}
	})
}

func TestAProducerThatComesBackWithItsLeaderIsNotSentAway(t *testing.T) {
	play(t, func(s *stage) {
		client, producer := s.proxy.ConnectJava(), &kafkatest.Producer{ID: 1}
		s.topic.Move(0, s.Brokers[1])
		s.wantOK(client.Do(producer.Write(s.topic, "a", 0)), 0)
		time.Sleep(time.Minute)
		s.topic.Move(0, s.Brokers[0])
		client.Do(s.topic.Metadata())
		s.wantOK(client.Do(producer.Write(s.topic, "b", 0)), 0)
		s.wantStored(0, "a", "b")
	})
}
