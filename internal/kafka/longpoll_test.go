package kafka_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka"
	"culvert/internal/kafka/kafkatest"
)

// fetchWait is the wait in a request from Topic.Fetch.
const fetchWait = 500 * time.Millisecond

func TestARecordOnAnyLeaderEndsTheWaitAtOnce(t *testing.T) {
	each(t, map[string]time.Duration{"near": 0, "far": 10 * time.Millisecond}, func(t *testing.T, latency time.Duration) {
		playAtDistance(t, latency, func(s *stage) {
			position, random := s.topic.Start(), rand.New(rand.NewPCG(3, 4))
			s.idle(position)
			var delays []time.Duration
			for range 100 {
				p := s.topic.Partitions[random.IntN(len(position))]
				due := time.Now().Add(2*latency + time.Duration(random.IntN(1_200_000))*time.Microsecond)
				time.AfterFunc(time.Until(due), func() { s.topic.Append(p, "a") })
				s.consume(position, 1)
				delays = append(delays, time.Since(due)-latency)
			}
			// A direct consumer, too, can miss a record by a round trip between two fetches.
			slices.Sort(delays)
			if p90, worst := delays[90], delays[99]; p90 > time.Millisecond || worst > 2*latency+time.Millisecond {
				s.Errorf("records were late by %v at the 90th percentile and by %v at worst", p90, worst)
			}
		})
	})
}

func TestAnIdleConsumerCostsNoMoreThanADirectOne(t *testing.T) {
	play(t, func(s *stage) {
		position := s.topic.Start()
		s.idle(position)
		s.ForgetCalls()
		const fetches = 40
		for range fetches {
			if took := timed(func() { s.idle(position) }); took < fetchWait || took > fetchWait+atOnce {
				s.Fatalf("a wait of %v took %v", fetchWait, took)
			}
		}
		for _, b := range s.Brokers {
			if asked := len(b.Calls(kmsg.Fetch)); asked > fetches+1 {
				s.Errorf("%v was asked %d times, where a direct consumer asks %d", b, asked, fetches)
			}
		}
		if used := connections(s.Calls(kmsg.Fetch)); used > len(s.Brokers) {
			s.Errorf("waiting took %d connections", used)
		}

		time.Sleep(time.Second)
		s.ForgetCalls()
		time.Sleep(time.Minute)
		if asked := len(s.Calls(kmsg.Fetch)); asked > 0 {
			s.Errorf("%d fetches were sent for a consumer that had stopped", asked)
		}
	})
}

func TestABusyLeaderDoesNotMakeCulvertPollTheOthers(t *testing.T) {
	play(t, func(s *stage) {
		position := s.topic.Start()
		s.idle(position)
		s.ForgetCalls()
		took := timed(func() {
			for range 200 {
				time.AfterFunc(10*time.Millisecond, func() { s.topic.Append(0, "a") })
				s.consume(position, 1)
			}
		})
		if asked, direct := len(s.Brokers[1].Calls(kmsg.Fetch)), int(took/fetchWait); asked > direct+2 {
			s.Errorf("an idle leader was asked %d times, where a direct consumer asks %d", asked, direct)
		}
	})
}

func TestAFetchWithoutAWaitHearsEveryLeader(t *testing.T) {
	play(t, func(s *stage) {
		s.Brokers[2].Intercept(kmsg.Fetch, delay(3*time.Millisecond))
		position := s.topic.Start()
		for range 3 {
			for _, p := range s.topic.Partitions {
				s.topic.Append(p, "a")
			}
			s.within(atOnce, "a fetch without a wait", func() {
				if got := position.Advance(s.client.Do(withWait(0, s.topic.Fetch(position)))); len(got) != len(position) {
					s.Errorf("got %v", got)
				}
			})
		}
	})
}

func TestMinBytesHoldsTheAnswerBack(t *testing.T) {
	play(t, func(s *stage) {
		position := s.topic.Start()
		request := s.topic.Fetch(position)
		request.MinBytes = 10_000
		s.client.Do(request)

		time.AfterFunc(100*time.Millisecond, func() { s.fill(1, 1, 6000) })
		time.AfterFunc(200*time.Millisecond, func() { s.fill(1, 1, 6000) })
		s.within(200*time.Millisecond+atOnce, "reaching min bytes", func() {
			if got := position.Advance(s.client.Do(request)); len(got[1]) != 2 {
				s.Errorf("got %d records", len(got[1]))
			}
		})
	})
}

func TestWaitingPartitionsShowTheirTrueWatermarksOrNone(t *testing.T) {
	play(t, func(s *stage) {
		position := offsets{0: 0, 1: 7, 2: 3}
		s.fill(1, 7, 1)
		s.fill(2, 3, 1)
		check := func(mayBeUnknown bool) {
			response := s.client.Do(s.topic.Fetch(position))
			s.wantOK(response, 0, 1, 2)
			position.Advance(response)
			for p, got := range fetched(response) {
				unknown := p != 0 && got.HighWatermark == -1 && mayBeUnknown
				if got.RecordBatches == nil || got.PreferredReadReplica != -1 || !unknown && (got.HighWatermark != position[p] || got.LastStableOffset != position[p]) {
					s.Errorf("at %v, partition %d shows %+v", position, p, got)
				}
			}
		}
		for range 3 {
			s.topic.Append(0, "a")
			check(true)
			time.Sleep(10 * time.Millisecond)
		}
		check(false)
	})
}

func TestASeekIsServedWhileItsLeaderIsParked(t *testing.T) {
	play(t, func(s *stage) {
		s.topic.Append(0, "old")
		s.topic.Append(3, "unassigned")
		position := offsets{0: 1, 1: 0}
		s.idle(position)
		time.AfterFunc(10*time.Millisecond, func() { s.topic.Append(1, "a") })
		s.consume(position, 1) // leaves a fetch parked at the first broker

		position[0] = 0
		s.within(atOnce, "a seek", func() { s.consume(position, 1) })
		position[3] = 0
		s.within(fetchWait+atOnce, "a new assignment", func() { s.consume(position, 1) })
	})
}

func TestRecordsFetchedAheadAreNotServedAfterASeek(t *testing.T) {
	play(t, func(s *stage) {
		position := offsets{0: 0, 1: 0}
		s.idle(position)
		time.AfterFunc(10*time.Millisecond, func() { s.topic.Append(1, "a") })
		s.consume(position, 1)
		s.topic.Append(0, "skipped") // answers the parked fetch
		time.Sleep(10 * time.Millisecond)
		s.topic.Append(0, "wanted")

		position[0] = 1
		response := s.client.Do(s.topic.Fetch(position))
		if got := position.Advance(response)[0]; !slices.Equal(got, []string{"wanted"}) {
			s.Errorf("got %q", got)
		}
	})
}

func TestAPartitionsErrorEndsTheWait(t *testing.T) {
	play(t, func(s *stage) {
		s.within(atOnce, "an offset out of range", func() {
			s.wantCodes(s.client.Do(s.topic.Fetch(offsets{0: 0, 1: 50})), codes{0: 0, 1: offsetOutOfRange})
		})
	})
}

func TestAFetchOfNothingIsAnswered(t *testing.T) {
	play(t, func(s *stage) {
		request := s.topic.Fetch(nil)
		request.Topics = nil
		s.within(fetchWait+atOnce, "an empty fetch", func() { s.wantOK(s.client.Do(request)) })
	})
}

// Java leaves out of a Fetch the partitions whose records it has not handed to
// the application yet, and has one Fetch in flight for each broker.
func TestAHotPartitionAmongIdleOnesRunsAtFullSpeed(t *testing.T) {
	play(t, func(s *stage) {
		const responses = 100
		s.fill(0, responses, 1000)
		position := s.topic.Start()
		s.within(responses*10*time.Millisecond, "reading the hot partition", func() {
			for buffered := false; position[0] < responses; {
				request := s.topic.Fetch(position)
				request.Topics[0].Partitions[0].PartitionMaxBytes = 1500
				if buffered {
					request.Topics[0].Partitions = request.Topics[0].Partitions[1:]
				}
				buffered = len(position.Advance(s.client.Do(request))) > 0
			}
		})

		// A partition that stays out was paused, and the waits grow back.
		delete(position, 0)
		s.ForgetCalls()
		for start := time.Now(); time.Since(start) < 10*fetchWait; {
			s.idle(position)
		}
		asked := len(s.Brokers[1].Calls(kmsg.Fetch))
		if took := timed(func() { s.idle(position) }); took < fetchWait || asked > 11 {
			s.Errorf("a wait still ends after %v, and a leader was asked %d times in the time of 10", took, asked)
		}
	})
}

func TestADistantConsumerGetsEveryLeadersBacklogInEachRoundTrip(t *testing.T) {
	prepare(t, func(s *stage) {
		const batches, oneWay = 20, 25 * time.Millisecond
		for i, b := range s.Brokers {
			b.Intercept(kmsg.Fetch, delay(time.Duration(i)*time.Millisecond))
			s.fill(int32(i), batches, 70_000)
		}
		s.proxy = s.Proxy(kafka.Options{})
		s.Net.At(s.proxy.Address).SetLatency(oneWay)
		client, position, trips := s.proxy.Connect(), offsets{0: 0, 1: 0, 2: 0}, 0
		for ; position[0]+position[1]+position[2] < 3*batches && trips < 10*batches; trips++ {
			position.Advance(client.Do(limited(1<<20, 100_000, s.topic.Fetch(position))))
		}
		if trips > batches+2 {
			s.Errorf("%d round trips, where a direct consumer needs %d", trips, batches)
		}
	})
}

func TestARequestBehindAFetchEndsItsWait(t *testing.T) {
	play(t, func(s *stage) {
		position := s.topic.Start()
		s.idle(position)
		s.client.Send(withWait(time.Minute, s.topic.Fetch(position)))
		time.Sleep(100 * time.Millisecond)
		s.within(atOnce, "Metadata behind a Fetch", func() {
			s.wantOK(s.client.Do(s.topic.Metadata()), s.topic.Partitions...)
			s.client.Receive()
		})
		s.topic.Append(2, "a")
		s.within(atOnce, "the next record", func() { s.consume(position, 1) })
	})
}

func TestPipelinedFetchesAreEachAnswered(t *testing.T) {
	play(t, func(s *stage) {
		for p := range int32(3) {
			s.topic.Append(p, "a")
			s.client.Send(s.topic.Fetch(offsets{p: 0}))
		}
		for p := range int32(3) {
			response := s.client.Receive()
			s.wantOK(response, p)
			if len(fetched(response)[p].RecordBatches) == 0 {
				s.Errorf("the fetch of partition %d came back without its record", p)
			}
		}
	})
}

// sarama and pykafka send one request at a time, all on one connection.
func TestHeartbeatsThatShareAConnectionWithFetchesAreOnTime(t *testing.T) {
	play(t, func(s *stage) {
		member := kafkatest.Ask[*kmsg.JoinGroupResponse](s.client, joinGroup("readers", time.Minute))
		s.client.Do(&kmsg.SyncGroupRequest{Group: "readers", Generation: member.Generation, MemberID: member.MemberID})
		heartbeat := &kmsg.HeartbeatRequest{Group: "readers", Generation: member.Generation, MemberID: member.MemberID}

		const wait = 10 * time.Second
		s.ForgetCalls()
		took := timed(func() {
			for range 10 {
				due := time.Now().Add(3 * time.Second)
				for time.Now().Before(due) {
					s.wantOK(s.client.Do(withWait(wait, s.topic.Fetch(s.topic.Start()))), s.topic.Partitions...)
				}
				code := kafkatest.Ask[*kmsg.HeartbeatResponse](s.client, heartbeat).ErrorCode
				if late := time.Since(due); code != 0 || late > 100*time.Millisecond+atOnce {
					s.Fatalf("a heartbeat was %v late and got code %d", late, code)
				}
			}
		})
		// A wait that ends between two of the client's is followed by one question without a wait.
		if asked, direct := len(s.Brokers[0].Calls(kmsg.Fetch)), int(took/wait)+1; asked > 2*direct {
			s.Errorf("a leader was asked %d times, where a direct consumer asks %d", asked, direct)
		}
	})
}
