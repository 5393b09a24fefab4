package kafka_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func limited(maxBytes, partitionMaxBytes int32, request *kmsg.FetchRequest) *kmsg.FetchRequest {
	request.MaxBytes = maxBytes
	for i := range request.Topics[0].Partitions {
		request.Topics[0].Partitions[i].PartitionMaxBytes = partitionMaxBytes
	}
	return request
}

func recordBytes(response kmsg.Response) (total int) {
	for _, partition := range fetched(response) {
		total += len(partition.RecordBatches)
	}
	return total
}

func TestMaxBytesHoldsForTheMergedAnswerAndNoPartitionStarves(t *testing.T) {
	each(t, map[string]int32{"one batch": 1500, "a few batches": 3500, "a few partitions": 8000}, func(t *testing.T, maxBytes int32) {
		play(t, func(s *stage) {
			for _, p := range s.topic.Partitions {
				s.fill(p, 60, 1000)
			}
			position, lastServed := s.topic.Start(), map[int32]int{}
			for turn := range 40 {
				response := s.client.Do(limited(maxBytes, 3500, s.topic.Fetch(position)))
				s.wantOK(response, s.topic.Partitions...)
				if got := recordBytes(response); got == 0 || got > int(maxBytes) {
					s.Fatalf("answer %d holds %d bytes of records", turn, got)
				}
				time.Sleep(time.Millisecond) // or the scheduler decides which broker is heard
				for p := range position.Advance(response) {
					lastServed[p] = turn
				}
				for _, p := range s.topic.Partitions {
					if turn-lastServed[p] > 3*len(position) {
						s.Fatalf("partition %d got nothing from answer %d to %d", p, lastServed[p], turn)
					}
				}
			}
		})
	})
}

func TestOnlyTheFirstBatchMayExceedMaxBytes(t *testing.T) {
	play(t, func(s *stage) {
		for _, p := range s.topic.Partitions {
			s.fill(p, 1, 50_000)
		}
		position := s.topic.Start()
		for range s.topic.Partitions {
			if got := position.Advance(s.client.Do(limited(1000, 1000, s.topic.Fetch(position)))); len(got) != 1 {
				s.Fatalf("got oversized batches of %d partitions", len(got))
			}
		}
	})
}

func TestMaxBytesHoldsForRecordsFetchedUnderALargerLimit(t *testing.T) {
	play(t, func(s *stage) {
		position := offsets{0: 0, 1: 0}
		s.idle(position)
		s.Brokers[0].Intercept(kmsg.Fetch, delay(fetchWait/5))
		s.fill(0, 10, 1000)
		s.fill(1, 1, 1000)
		s.consume(position, 1) // the first broker's ten batches come too late for this answer
		for turn := 0; position[0] < 10 && turn < 20; turn++ {
			response := s.client.Do(limited(2500, 1<<20, s.topic.Fetch(position)))
			if position.Advance(response); recordBytes(response) > 2500 {
				s.Fatalf("an answer holds %d bytes of records", recordBytes(response))
			}
		}
		if position[0] != 10 {
			s.Errorf("read up to %d", position[0])
		}
	})
}
