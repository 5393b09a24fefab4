package kafka_test

import (
	"maps"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/kafkatest"
)

const (
	backlogBatches = 10
	tunnelDelay    = 50 * time.Millisecond
	brokerDelay    = 5 * time.Millisecond
)

// catchUp plays a distant consumer whose partition has a backlog, of which one
// batch fits a Fetch.
func catchUp(t *testing.T, test func(*stage, *sessionConsumer)) {
	t.Helper()
	playAtDistance(t, brokerDelay, func(s *stage) {
		s.fill(0, backlogBatches, 700_000)
		consumer := s.sessionConsumer(12)
		consumer.position = offsets{0: 0}
		consumer.fetch()
		time.Sleep(tunnelDelay)
		test(s, consumer)
	})
}

func TestADistantConsumerDoesNotWaitForTheBrokerToo(t *testing.T) {
	catchUp(t, func(s *stage, consumer *sessionConsumer) {
		for consumer.position[0] < backlogBatches {
			before := consumer.position[0]
			s.within(brokerDelay, "a batch", func() { consumer.fetch() })
			if consumer.position[0] != before+1 {
				s.Fatalf("the consumer went from %d to %d", before, consumer.position[0])
			}
			time.Sleep(tunnelDelay)
		}
		if fetches := len(s.Calls(kmsg.Fetch)); fetches != backlogBatches {
			s.Errorf("%d batches took %d fetches", backlogBatches, fetches)
		}
	})
}

func TestReadingAheadSkipsNothingForAConsumerThatAsksAgain(t *testing.T) {
	catchUp(t, func(s *stage, consumer *sessionConsumer) {
		stay := maps.Clone(consumer.position)
		for range 3 {
			response := kafkatest.Ask[*kmsg.FetchResponse](s.client, kafkatest.V(12, consumer.Fetch(s.topic, stay)))
			consumer.Answered(response)
			var batch kmsg.RecordBatch
			if err := batch.ReadFrom(response.Topics[0].Partitions[0].RecordBatches); err != nil || batch.FirstOffset != stay[0] {
				s.Fatalf("asked for offset %d and got %d (%v)", stay[0], batch.FirstOffset, err)
			}
			time.Sleep(tunnelDelay)
		}
	})
}
