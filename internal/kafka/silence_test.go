package kafka_test

import (
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka"
	"culvert/internal/kafka/kafkatest"
	"culvert/internal/memnet"
	"culvert/internal/observe"
)

// silence makes a broker fail in some way, and returns what ends the failure.
type silence func(*kafkatest.Broker) (end func())

var silences = map[string]silence{
	"refuses": func(b *kafkatest.Broker) func() {
		b.Stop()
		return b.Start
	},
	"accepts and says nothing": func(b *kafkatest.Broker) func() {
		b.Endpoint().Mute()
		return dropLinks(b)
	},
	"unreachable": func(b *kafkatest.Broker) func() {
		b.Endpoint().Blackhole()
		return dropLinks(b)
	},
	"frozen": func(b *kafkatest.Broker) func() {
		b.Endpoint().Freeze()
		return b.Endpoint().Restore
	},
	"stops in mid-frame": func(b *kafkatest.Broker) func() {
		stall := func(link *memnet.Link) { link.Down.StallAfter(6) }
		b.Endpoint().OnDial(stall)
		for _, link := range b.Endpoint().Links() {
			stall(link)
		}
		return func() { b.Endpoint().OnDial(nil) }
	},
}

func dropLinks(b *kafkatest.Broker) (restore func()) {
	for _, link := range b.Endpoint().Links() {
		link.Drop()
	}
	return b.Endpoint().Restore
}

func TestASilentSeedDoesNotDelayTheStart(t *testing.T) {
	each(t, silences, func(t *testing.T, silence silence) {
		for silent := 1; silent <= 2; silent++ {
			prepare(t, func(s *stage) {
				for _, b := range s.Brokers[:silent] {
					silence(b)
				}
				s.within(time.Second, "serving the first client", func() {
					s.start(kafka.Options{})
					s.client.Versions()
					s.wantOK(s.client.Do(s.topic.Metadata()), s.topic.Partitions...)
					s.wantOK(s.client.Do(s.topic.Write("a", 2)), 2)
				})
			})
		}
	})
}

func TestASilentBrokerDelaysNothingThatDoesNotNeedIt(t *testing.T) {
	each(t, silences, func(t *testing.T, silence silence) {
		for sick := range int32(3) {
			play(t, func(s *stage) {
				s.warm()
				s.client.Do(s.topic.Metadata())
				healthy := (sick + 1) % 3
				group := s.KeyOn(s.Brokers[healthy], "readers")
				silence(s.Brokers[sick])
				for range 6 {
					for _, client := range []*kafkatest.Client{s.client, s.proxy.Connect()} {
						s.within(atOnce, "a write elsewhere", func() { s.wantOK(client.Do(s.topic.Write("a", healthy)), healthy) })
						s.within(time.Second, "Metadata", func() { s.wantOK(client.Do(s.topic.Metadata()), s.topic.Partitions...) })
						s.within(time.Second, "a commit elsewhere", func() { s.wantOK(client.Do(s.topic.Commit(group, offsets{0: 1})), 0) })
					}
					time.Sleep(time.Second)
				}
			})
		}
	})
}

func TestAnIdempotentProducerStallsOnceForASilentLeader(t *testing.T) {
	each(t, silences, func(t *testing.T, silence silence) {
		play(t, func(s *stage) {
			s.warm()
			end := silence(s.Brokers[0])
			values, known, producer := numbers(30), time.Now().Add(5*time.Second), &kafkatest.Producer{ID: 1}
			for i, value := range values {
				limit, allowed := max(atOnce, time.Until(known)), []int16{notLeader}
				if i == 0 {
					allowed = append(allowed, timedOut)
				}
				s.within(limit, "write "+value, func() {
					if got := kafkatest.Codes(s.client.Do(producer.Write(s.topic, value, 0, 1, 2))); !slices.Contains(allowed, got[0]) {
						s.Fatalf("write %d got codes %v", i, got)
					}
				})
				time.Sleep(700 * time.Millisecond)
			}
			s.wantStored(1, values...)
			s.wantStored(2, values...)

			end()
			time.Sleep(5 * time.Second)
			s.wantOK(s.client.Do(s.topic.Write("back", 0, 1, 2)), 0, 1, 2)
		})
	})
}

func TestAPipelineStallsOnceForASilentLeader(t *testing.T) {
	each(t, silences, func(t *testing.T, silence silence) {
		play(t, func(s *stage) {
			s.warm()
			silence(s.Brokers[0])
			producer, large := &kafkatest.Producer{ID: 1}, string(make([]byte, memnet.DefaultBufferBytes))
			s.within(5*time.Second, "five writes", func() {
				for range 5 {
					s.client.Send(producer.Write(s.topic, large, 0, 1))
				}
				for range 5 {
					if got := kafkatest.Codes(s.client.Receive()); got[0] != notLeader && got[0] != timedOut || got[1] != 0 {
						s.Errorf("got codes %v", got)
					}
				}
			})
		})
	})
}

func TestABrokerIsBackWithinFiveSeconds(t *testing.T) {
	each(t, silences, func(t *testing.T, silence silence) {
		play(t, func(s *stage) {
			// The lengths differ, so that the return falls into every phase of a probe.
			for outage := 5 * time.Second; outage < 9*time.Second; outage += 700 * time.Millisecond {
				s.warm()
				end := silence(s.Brokers[0])
				s.wantCodes(s.client.Do(s.topic.ListOffsets(0)), codes{0: notLeader})
				time.Sleep(outage)
				end()
				time.Sleep(5 * time.Second)
			}
			s.warm()
		})
	})
}

func TestAConsumerKeepsReadingBesideASilentLeader(t *testing.T) {
	each(t, silences, func(t *testing.T, silence silence) {
		play(t, func(s *stage) {
			position := offsets{0: 0, 1: 0, 2: 0}
			s.idle(position)
			end := silence(s.Brokers[0])
			s.topic.Append(0, "out of reach")

			const records = 15
			fetches, complaints := 0, 0
			for i := range int32(records) {
				due := time.Now().Add(1300 * time.Millisecond)
				time.AfterFunc(time.Until(due), func() { s.topic.Append(1+i%2, "a") })
				for waiting := true; waiting; fetches++ {
					response := s.client.Do(s.topic.Fetch(position))
					got := kafkatest.Codes(response)
					if len(got) != 3 || got[0] != 0 && got[0] != notLeader || got[1] != 0 || got[2] != 0 {
						s.Fatalf("got codes %v", got)
					}
					if got[0] != 0 {
						complaints++
					}
					waiting = len(position.Advance(response)[1+i%2]) == 0
					if late := time.Since(due); late > time.Millisecond || fetches > 5*records {
						s.Fatalf("record %d is %v late after %d fetches", i, late, fetches)
					}
				}
			}
			if complaints == 0 || complaints > fetches*2/3 {
				s.Errorf("%d of %d answers reported the silent partition", complaints, fetches)
			}

			end()
			s.within(6*time.Second, "reading from the returned broker", func() {
				for deadline := time.Now().Add(time.Minute); position[0] == 0 && time.Now().Before(deadline); {
					position.Advance(s.client.Do(s.topic.Fetch(position)))
				}
			})
		})
	})
}

func TestErrorsFromADownLeaderAreReportedUnderItsID(t *testing.T) {
	each(t, map[string]func(*kafkatest.Topic) kmsg.Request{
		"Produce": func(t *kafkatest.Topic) kmsg.Request { return t.Write("a", 0) },
		"Fetch":   func(t *kafkatest.Topic) kmsg.Request { return t.Fetch(offsets{0: 0}) },
	}, func(t *testing.T, request func(*kafkatest.Topic) kmsg.Request) {
		play(t, func(s *stage) {
			s.warm()
			s.Brokers[0].Stop()
			time.Sleep(time.Minute)
			s.wantCodes(s.client.Do(request(s.topic)), codes{0: notLeader})
			if got := s.proxy.Options.Observer.Events()[0]; got.Kind != observe.Surfaced || got.Broker != "101" {
				s.Errorf("the latest event is %+v", got)
			}
		})
	})
}

func TestANewConsumerReadsBesideASilentLeader(t *testing.T) {
	each(t, silences, func(t *testing.T, silence silence) {
		play(t, func(s *stage) {
			s.warm()
			silence(s.Brokers[0])
			s.topic.Append(1, "a")
			s.within(50*time.Millisecond, "the first fetch", func() {
				if got := s.topic.Start().Advance(s.client.Do(s.topic.Fetch(s.topic.Start()))); len(got[1]) != 1 {
					s.Errorf("got %v", got)
				}
			})
		})
	})
}

func TestACommitLeavesItsSilentCoordinator(t *testing.T) {
	each(t, silences, func(t *testing.T, silence silence) {
		play(t, func(s *stage) {
			s.warm()
			group := s.KeyOn(s.Brokers[0], "readers")
			s.wantOK(s.client.Do(s.topic.Commit(group, offsets{0: 1})), 0)
			silence(s.Brokers[0])
			s.client.Send(s.topic.Commit(group, offsets{0: 2}))
			time.Sleep(9 * time.Second)
			s.MoveCoordinator(group)
			s.within(time.Second, "a commit", func() {
				// A broker that turns connections away fails a direct client too.
				if code := kafkatest.Codes(s.client.Receive())[0]; code != 0 && (code != notCoordinator || !s.isUnreachable(s.Brokers[0])) {
					s.Errorf("got code %d", code)
				}
			})
			s.wantOK(s.client.Do(s.topic.Commit(group, offsets{0: 3})), 0)
		})
	})
}

func (s *stage) isUnreachable(b *kafkatest.Broker) bool {
	return slices.ContainsFunc(s.logged(b.Address()), func(line string) bool { return strings.Contains(line, "refused") })
}

func TestAPartitionLeavesItsSilentLeader(t *testing.T) {
	each(t, silences, func(t *testing.T, silence silence) {
		play(t, func(s *stage) {
			s.warm()
			position := offsets{0: 0}
			s.idle(position)
			silence(s.Brokers[0])
			s.topic.Move(0, s.Brokers[1])
			s.within(5*time.Second, "reaching the new leader", func() {
				s.wantOK(s.client.Do(new(kafkatest.Producer).Write(s.topic, "a", 0)), 0)
				s.consume(position, 1)
			})
			s.wantStored(0, "a")
		})
	})
}

func TestOneClientsSlowStartHarmsNobodyElse(t *testing.T) {
	play(t, func(s *stage) {
		s.warm()
		s.Brokers[0].Intercept(kafkatest.AnyKey, func(call *call) kmsg.Response {
			if call.ClientID == "slow" {
				time.Sleep(time.Minute)
			}
			return call.Execute()
		})
		slow := s.proxy.Connect()
		slow.ID = "slow"
		slow.Send(s.topic.Write("late", 3))
		for range 60 {
			s.within(atOnce, "another client's write", func() { s.wantOK(s.client.Do(s.topic.Write("a", 0)), 0) })
			time.Sleep(500 * time.Millisecond)
		}
		s.wantNoBrokerDown()
	})
}

func TestASlowBrokerIsNotASilentOne(t *testing.T) {
	play(t, func(s *stage) {
		s.Brokers[0].Intercept(kmsg.Produce, delay(15*time.Second))
		s.wantOK(s.client.Do(s.topic.Write("a", 0, 1)), 0, 1)
		s.wantStored(0, "a")
		s.wantNoBrokerDown()
	})
}

// If the client gave up on the connection, it would repeat the stored batch too.
func TestAPartlyStoredProduceIsAnsweredBeforeItsClientGivesUp(t *testing.T) {
	play(t, func(s *stage) {
		s.Brokers[0].Intercept(kmsg.Produce, kafkatest.Once(delay(time.Minute)))
		s.within(29700*time.Millisecond, "a write with a timeout of 30 s", func() {
			s.wantCodes(s.client.Do(s.topic.Write("a", 0, 1)), codes{0: timedOut, 1: 0})
		})
	})
}

func TestALongJoinIsNotSilence(t *testing.T) {
	play(t, func(s *stage) {
		s.Intercept(kmsg.JoinGroup, delay(4*time.Minute))
		response := kafkatest.Ask[*kmsg.JoinGroupResponse](s.client, joinGroup("readers", 5*time.Minute))
		if sent := len(s.Calls(kmsg.JoinGroup)); response.ErrorCode != 0 || sent != 1 {
			s.Errorf("got code %d after %d attempts", response.ErrorCode, sent)
		}
		s.wantNoBrokerDown()
	})
}

func TestALongJoinEndsWhenItsFrozenCoordinatorIsReplaced(t *testing.T) {
	play(t, func(s *stage) {
		s.Intercept(kmsg.JoinGroup, delay(time.Minute))
		group := s.KeyOn(s.Brokers[0], "readers")
		s.client.Send(joinGroup(group, 5*time.Minute))
		time.Sleep(time.Second)
		s.Brokers[0].Endpoint().Freeze()
		s.MoveCoordinator(group)
		s.within(15*time.Second, "the join", func() {
			if code := s.client.Receive().(*kmsg.JoinGroupResponse).ErrorCode; code != notCoordinator {
				s.Errorf("got code %d", code)
			}
		})
	})
}

func TestALongFetchIsNotSilence(t *testing.T) {
	play(t, func(s *stage) {
		if took := timed(func() {
			s.wantOK(s.client.Do(withWait(time.Minute, s.topic.Fetch(s.topic.Start()))), s.topic.Partitions...)
		}); took < time.Minute || took > time.Minute+atOnce {
			s.Errorf("a wait of a minute took %v", took)
		}
		if used := connections(s.Calls(kmsg.Fetch)); used > len(s.Brokers) {
			s.Errorf("the wait took %d connections", used)
		}
		s.wantNoBrokerDown()
	})
}

// throttle makes a broker answer at once with a pause, and then leave that connection unread for so long.
func throttle(b *kafkatest.Broker, key kmsg.Key, pause time.Duration, answer func(*call) kmsg.Response) (remove func()) {
	var mutedUntil sync.Map
	return b.Intercept(kafkatest.AnyKey, func(call *call) kmsg.Response {
		if until, muted := mutedUntil.Load(call.Link); muted {
			time.Sleep(time.Until(until.(time.Time)))
		}
		if call.Request.Key() != key.Int16() {
			return call.Execute()
		}
		response := answer(call)
		if response == nil {
			return nil
		}
		response.(kmsg.SetThrottleResponse).SetThrottle(int32(pause.Milliseconds()))
		mutedUntil.Store(call.Link, time.Now().Add(pause))
		return response
	})
}

func TestAThrottledProducerIsToldTheLongestPause(t *testing.T) {
	play(t, func(s *stage) {
		throttle(s.Brokers[0], kmsg.Produce, 10*time.Second, (*call).Execute)
		throttle(s.Brokers[1], kmsg.Produce, 4*time.Second, (*call).Execute)
		for _, value := range numbers(4) {
			response := kafkatest.Ask[*kmsg.ProduceResponse](s.client, s.topic.Write(value, 0, 1, 2))
			s.wantOK(response, 0, 1, 2)
			if response.ThrottleMillis != 10_000 {
				s.Errorf("told to pause for %d ms", response.ThrottleMillis)
			}
			time.Sleep(2 * time.Second) // less than asked, as old clients do
		}
		s.wantStored(0, numbers(4)...)
		s.wantNoBrokerDown()
		if used := connections(s.Brokers[0].Calls(kmsg.Produce)); used != 1 {
			s.Errorf("the quota was evaded over %d connections", used)
		}
	})
}

func TestAThrottledFetchPausesOnlyItsBroker(t *testing.T) {
	play(t, func(s *stage) {
		const pause = 10 * time.Second
		lift := throttle(s.Brokers[0], kmsg.Fetch, pause, func(call *call) kmsg.Response { return call.Request.ResponseKind() })
		position := offsets{0: 0, 1: 0}
		s.topic.Append(0, "held back")
		for range 50 {
			s.topic.Append(1, "a")
			s.within(50*time.Millisecond, "a record of another broker", func() {
				response := kafkatest.Ask[*kmsg.FetchResponse](s.client, s.topic.Fetch(position))
				s.wantOK(response, 0, 1)
				if len(position.Advance(response)[1]) != 1 || response.ThrottleMillis != 0 {
					s.Errorf("got %+v", response)
				}
			})
			time.Sleep(500 * time.Millisecond)
		}
		if asked := len(s.Brokers[0].Calls(kmsg.Fetch)); asked > 4 {
			s.Errorf("a broker that wanted pauses of %v was asked %d times in 25 s", pause, asked)
		}
		lift()
		s.consume(position, 1)
		s.wantNoBrokerDown()
	})
}

func TestABrokerThatTakesNoNewConnectionStillServesItsOldOnes(t *testing.T) {
	play(t, func(s *stage) {
		s.warm()
		s.Brokers[0].Endpoint().Refuse()
		for range 100 {
			s.wantOK(s.client.Do(s.topic.Write("a", 0)), 0)
			time.Sleep(300 * time.Millisecond)
		}
		s.wantNoBrokerDown()
	})
}

func TestASeekAtABrokerThatTakesNoNewConnectionWaitsForTheOldOne(t *testing.T) {
	play(t, func(s *stage) {
		s.topic.Append(0, "old")
		position := offsets{0: 1, 1: 0}
		s.idle(position)
		s.Brokers[0].Endpoint().Refuse()
		s.client.Send(withWait(30*time.Second, s.topic.Fetch(position)))
		time.Sleep(11 * time.Second) // A probe fails, while a fetch is parked there.
		s.topic.Append(1, "a")
		position.Advance(s.client.Receive())

		position[0] = 0
		s.consume(position, 1)
		if dials := len(s.Net.Dials()); dials > 100 {
			s.Errorf("that took %d dials", dials)
		}
	})
}
