package kafka_test

import (
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/kafkatest"
)

type sessionConsumer struct {
	kafkatest.Session
	client   *kafkatest.Client
	topic    *kafkatest.Topic
	version  int16
	position offsets
}

func (s *stage) sessionConsumer(version int16) *sessionConsumer {
	return &sessionConsumer{client: s.client, topic: s.topic, version: version, position: s.topic.Start()}
}

func (c *sessionConsumer) fetch() *kmsg.FetchResponse {
	response := kafkatest.Ask[*kmsg.FetchResponse](c.client, kafkatest.V(c.version, c.Fetch(c.topic, c.position)))
	c.Answered(response)
	c.position.Advance(response)
	return response
}

func TestASessionCarriesOnlyWhatChanged(t *testing.T) {
	each(t, map[string]int16{"oldest": 7, "by name": 12, "by id": 17}, func(t *testing.T, version int16) {
		play(t, func(s *stage) {
			consumer := s.sessionConsumer(version)
			s.wantOK(consumer.fetch(), s.topic.Partitions...)
			if consumer.ID == 0 {
				s.Fatal("got no session")
			}
			s.wantOK(consumer.fetch())

			for _, p := range s.topic.Partitions {
				s.topic.Append(p, "a")
				s.within(atOnce, "a record", func() { s.wantOK(consumer.fetch(), p) })
			}
			s.wantOK(consumer.fetch())

			delete(consumer.position, 1)
			s.topic.Append(1, "while forgotten")
			s.wantOK(consumer.fetch())
			consumer.position[1] = 1
			s.wantOK(consumer.fetch(), 1)

			consumer.position[2] = 50
			for range 2 {
				s.wantCodes(consumer.fetch(), codes{2: offsetOutOfRange})
			}
			if want := (offsets{0: 1, 1: 2, 2: 50, 3: 1, 4: 1, 5: 1}); !maps.Equal(consumer.position, want) {
				s.Errorf("the consumer is at %v, want %v", consumer.position, want)
			}
		})
	})
}

func TestASessionOutlivesMovesAndRestarts(t *testing.T) {
	play(t, func(s *stage) {
		consumer := s.sessionConsumer(17)
		consumer.fetch()
		id := consumer.ID
		for round := range int64(3) {
			s.rotate()
			synctest.Wait()
			s.Brokers[round].Renumber()
			s.topic.Append(0, "a")
			for deadline := time.Now().Add(2 * time.Second); consumer.position[0] == round; {
				response := consumer.fetch()
				s.wantOK(response, slices.Collect(maps.Keys(fetched(response)))...)
				if response.ErrorCode != 0 || response.SessionID != id || time.Now().After(deadline) {
					s.Fatalf("in round %d, got %+v", round, response)
				}
			}
		}
	})
}

func TestASessionThatIsOutOfStepIsRefused(t *testing.T) {
	play(t, func(s *stage) {
		consumer := s.sessionConsumer(12)
		want := func(code int16, client *kafkatest.Client, id, epoch int32) {
			s.Helper()
			request := s.topic.Fetch(s.topic.Start())
			request.SessionID, request.SessionEpoch = id, epoch
			if got := kafkatest.Ask[*kmsg.FetchResponse](client, request); got.ErrorCode != code || got.SessionID != 0 {
				s.Errorf("session %d, epoch %d: got code %d and session %d, want code %d", id, epoch, got.ErrorCode, got.SessionID, code)
			}
		}
		consumer.fetch()
		want(sessionNotFound, s.client, consumer.ID+1, 1)
		want(sessionNotFound, s.proxy.Connect(), consumer.ID, 1)
		want(invalidSessionEpoch, s.client, consumer.ID, 5)
		want(0, s.client, consumer.ID, -1) // closes it
		want(sessionNotFound, s.client, consumer.ID, 1)
	})
}

func TestAWideConsumerMovesAtMostTwiceTheBytesOfADirectOne(t *testing.T) {
	play(t, func(s *stage) {
		s.topic = s.CreateTopic("wide", kafkatest.Many(5000))
		const rounds = 4
		// Each round has one record for each leader, and then a wait. The opening
		// request is counted apart, since it would outweigh the rest.
		linkBytes := func(consumers ...*sessionConsumer) (opening, steady int64) {
			moved := func() (total int64) {
				for _, consumer := range consumers {
					total += consumer.client.Link().Up.Bytes() + consumer.client.Link().Down.Bytes()
				}
				return total
			}
			for _, consumer := range consumers {
				consumer.fetch()
			}
			opening = moved()
			for round := range int32(rounds) {
				for _, consumer := range consumers {
					for p := 3 * round; p < 3*round+3; p++ {
						if _, mine := consumer.position[p]; mine {
							s.fill(p, 1, 100)
							for end, fetches := consumer.position[p]+1, 0; consumer.position[p] < end; fetches++ {
								if consumer.fetch(); fetches > 3 {
									s.Fatalf("the record in partition %d never came", p)
								}
							}
						}
					}
					consumer.fetch()
				}
			}
			return opening, moved() - opening
		}

		proxied := s.sessionConsumer(17)
		opening, steady := linkBytes(proxied)
		var direct []*sessionConsumer
		for i, b := range s.Brokers {
			consumer := &sessionConsumer{client: b.Connect(), topic: s.topic, version: 17, position: maps.Clone(proxied.position)}
			maps.DeleteFunc(consumer.position, func(p int32, _ int64) bool { return int(p)%len(s.Brokers) != i })
			direct = append(direct, consumer)
		}
		directOpening, directSteady := linkBytes(direct...)
		s.Logf("through Culvert %d bytes and then %d; direct %d and then %d", opening, steady, directOpening, directSteady)
		if opening > 2*directOpening || steady > 2*directSteady {
			s.Fail()
		}
	})
}
