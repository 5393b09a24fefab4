package kafka_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka"
	"culvert/internal/kafka/kafkatest"
)

func TestARecreatedTopicStartsItsEpochsAgain(t *testing.T) {
	each(t, map[string]func(*kafkatest.Broker){
		"the old leader lives": func(*kafkatest.Broker) {},
		"the old leader dies":  (*kafkatest.Broker).Stop,
	}, func(t *testing.T, fate func(*kafkatest.Broker)) {
		prepare(t, func(s *stage) {
			s.Intercept(kmsg.Metadata, func(call *call) kmsg.Response { // as from a cluster without topic ids
				response := call.Execute().(*kmsg.MetadataResponse)
				for i := range response.Topics {
					response.Topics[i].TopicID = [16]byte{}
				}
				return response
			})
			for s.topic.Epoch(0) < 6 {
				s.topic.Move(0, s.Brokers[0])
			}
			s.start(kafka.Options{})
			s.warm()
			if err := s.Fake.DeleteTopic(s.topic.Name); err != nil {
				s.Fatal(err)
			}
			s.topic = s.CreateTopic(s.topic.Name, 6)
			s.wantOK(s.client.Do(s.topic.Write("a", 0)), 0)

			s.topic.Move(0, s.Brokers[1])
			fate(s.Brokers[0])
			time.Sleep(time.Millisecond)
			s.within(time.Second, "following the leader", func() { s.wantOK(s.client.Do(withAcks(1, s.topic.Write("b", 0))), 0) })
		})
	})
}

func TestOneBrokersStaleMetadataFailsNoWrite(t *testing.T) {
	for stale := range 3 {
		play(t, func(s *stage) {
			s.Brokers[stale].FreezeMetadata(s.topic)
			s.warm()
			for _, value := range numbers(20) {
				s.rotate()
				for _, client := range []*kafkatest.Client{s.client, s.proxy.Connect()} {
					// Version 7 has no hints, so only lookups find the leaders.
					s.wantOK(client.Do(kafkatest.V(7, withAcks(1, s.topic.Write(value, 0, 1, 2)))), 0, 1, 2)
				}
				time.Sleep(time.Second)
			}
		})
	}
}

func TestBrokersThatAskForABootstrapSendCulvertToItsSeeds(t *testing.T) {
	prepare(t, func(s *stage) {
		seed := s.Brokers[2]
		s.start(kafka.Options{Seeds: []string{seed.Address()}})
		s.wantOK(s.client.Do(s.topic.Write("a", 0)), 0)
		for _, b := range s.Brokers[:2] {
			b.Intercept(kmsg.Metadata, func(call *call) kmsg.Response {
				return &kmsg.MetadataResponse{Version: call.Request.GetVersion(), ErrorCode: kerr.RebootstrapRequired.Code}
			})
		}
		for _, p := range s.topic.Partitions {
			s.topic.Move(p, seed)
		}
		s.within(5*time.Second, "finding the way back", func() {
			s.wantOK(s.client.Do(kafkatest.V(13, s.topic.Metadata())), s.topic.Partitions...)
			s.wantOK(s.client.Do(withAcks(1, s.topic.Write("b", 0, 1))), 0, 1)
		})
	})
}
