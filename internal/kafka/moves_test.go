package kafka_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka"
	"culvert/internal/kafka/kafkatest"
)

// rotate hands every partition to the next broker.
func (s *stage) rotate() {
	for _, p := range s.topic.Partitions {
		s.topic.Move(p, s.Brokers[(slices.Index(s.Brokers, s.topic.Leader(p))+1)%len(s.Brokers)])
	}
}

func TestALeaderMoveIsAbsorbed(t *testing.T) {
	each(t, map[string]func(*kafkatest.Topic) kmsg.Request{
		"acks=1":               func(t *kafkatest.Topic) kmsg.Request { return withAcks(1, t.Write("a", 0, 1, 2)) },
		"acks=1 without hints": func(t *kafkatest.Topic) kmsg.Request { return kafkatest.V(7, withAcks(1, t.Write("a", 0, 1, 2))) },
		"idempotent":           func(t *kafkatest.Topic) kmsg.Request { return new(kafkatest.Producer).Write(t, "a", 0, 1, 2) },
		"ListOffsets":          func(t *kafkatest.Topic) kmsg.Request { return t.ListOffsets(0, 1, 2) },
	}, func(t *testing.T, request func(*kafkatest.Topic) kmsg.Request) {
		play(t, func(s *stage) {
			s.warm()
			s.rotate()
			s.within(time.Second, "following the leaders", func() { s.wantOK(s.client.Do(request(s.topic)), 0, 1, 2) })

			s.ForgetCalls()
			s.wantOK(s.proxy.Connect().Do(s.topic.ListOffsets(0, 1, 2)), 0, 1, 2)
			if sent := len(s.Calls(kmsg.ListOffsets)); sent != 3 {
				s.Errorf("the next client needed %d parts for three leaders", sent)
			}
		})
	})
}

func TestAConsumerFollowsItsLeaders(t *testing.T) {
	each(t, map[string]int16{"without epochs": 4, "without hints": 11, "by id": 17}, func(t *testing.T, version int16) {
		play(t, func(s *stage) {
			position := s.topic.Start()
			for round := range int64(6) {
				s.rotate()
				for _, p := range s.topic.Partitions {
					s.topic.Append(p, "a")
				}
				deadline := time.Now().Add(time.Second)
				for slices.ContainsFunc(s.topic.Partitions, func(p int32) bool { return position[p] == round }) {
					response := s.client.Do(kafkatest.V(version, s.topic.Fetch(position)))
					s.wantOK(response, s.topic.Partitions...)
					if position.Advance(response); time.Now().After(deadline) {
						s.Fatalf("still at %v in round %d", position, round)
					}
				}
			}
		})
	})
}

func TestAConsumerLeavesALeaderThatBecameAFollower(t *testing.T) {
	play(t, func(s *stage) {
		position := offsets{0: 0}
		s.idle(position)
		s.topic.Move(0, s.Brokers[1])
		s.Fake.SetFollowers(s.topic.Name, 0, []int32{s.Brokers[0].ID}) // it goes on answering without error
		s.idle(position)
		s.idle(position)
		s.ForgetCalls()
		s.idle(position) // a sub-fetch may start on either edge of one wait
		s.idle(position)
		s.idle(position)
		if old, current := s.Brokers[0].Calls(kmsg.Fetch), s.Brokers[1].Calls(kmsg.Fetch); len(old) > 0 || len(current) == 0 {
			s.Errorf("%d fetches went to the old leader and %d to the new", len(old), len(current))
		}
	})
}

func TestPipelinedWritesKeepTheirOrderAcrossMoves(t *testing.T) {
	producer := &kafkatest.Producer{ID: 1}
	each(t, map[string]func(*kafkatest.Topic, string) kmsg.Request{
		"acks=1":     func(t *kafkatest.Topic, value string) kmsg.Request { return withAcks(1, t.Write(value, 0, 1, 2)) },
		"idempotent": func(t *kafkatest.Topic, value string) kmsg.Request { return producer.Write(t, value, 0, 1, 2) },
	}, func(t *testing.T, write func(*kafkatest.Topic, string) kmsg.Request) {
		playAtDistance(t, 5*time.Millisecond, func(s *stage) {
			const inFlight = 5
			values := numbers(100)
			for i, value := range values {
				if i >= inFlight {
					s.wantOK(s.client.Receive(), 0, 1, 2)
				}
				if i%23 == 22 {
					s.rotate()
				}
				s.client.Send(write(s.topic, value))
				time.Sleep(3 * time.Millisecond)
			}
			for range inFlight {
				s.wantOK(s.client.Receive(), 0, 1, 2)
			}
			for p := range int32(3) {
				s.wantStored(p, values...)
			}
		})
	})
}

func TestARefusedWriteIsNotResentBehindALaterOne(t *testing.T) {
	playAtDistance(t, 5*time.Millisecond, func(s *stage) {
		s.warm()
		// The broker becomes the leader between two requests.
		s.Intercept(kmsg.Produce, kafkatest.Once(func(call *call) kmsg.Response { return refuseProduce(call, notLeader) }))
		s.client.Send(withAcks(1, s.topic.Write("first", 0)), withAcks(1, s.topic.Write("second", 0)))
		first := kafkatest.Codes(s.client.Receive())[0]
		s.wantOK(s.client.Receive(), 0)
		if first == 0 {
			s.wantStored(0, "first", "second")
		} else {
			s.wantStored(0, "second")
		}
	})
}

func TestPipelinedCommitsKeepTheirOrderAcrossMoves(t *testing.T) {
	playAtDistance(t, 5*time.Millisecond, func(s *stage) {
		const group, commits = "readers", 40
		stored := make(chan int64, 10*commits)
		s.Intercept(kmsg.OffsetCommit, func(call *call) kmsg.Response {
			response := call.Execute()
			if kafkatest.Codes(response)[0] == 0 {
				stored <- call.Request.(*kmsg.OffsetCommitRequest).Topics[0].Partitions[0].Offset
			}
			return response
		})
		for first := int64(0); first < commits; first += 10 {
			s.MoveCoordinator(group)
			for i := range int64(10) {
				s.client.Send(s.topic.Commit(group, offsets{0: first + i}))
				time.Sleep(4 * time.Millisecond)
			}
			for range 10 {
				s.wantOK(s.client.Receive(), 0)
			}
		}
		for want := range int64(commits) {
			if got := <-stored; got != want {
				s.Fatalf("commit %d was stored in place %d", got, want)
			}
		}
	})
}

func TestATransactionCoordinatorMoveIsAbsorbed(t *testing.T) {
	play(t, func(s *stage) {
		request := kafkatest.V(4, kmsg.NewPtrInitProducerIDRequest())
		request.TransactionalID, request.TransactionTimeoutMillis = new("ledger"), 60_000
		for epoch := range int16(3) {
			if got := kafkatest.Ask[*kmsg.InitProducerIDResponse](s.client, request); got.ErrorCode != 0 || got.ProducerEpoch != epoch {
				s.Fatalf("got code %d and epoch %d, want epoch %d", got.ErrorCode, got.ProducerEpoch, epoch)
			}
			s.MoveCoordinator("ledger")
		}
	})
}

func TestEpochErrorsReachAClientThatSendsEpochs(t *testing.T) {
	play(t, func(s *stage) {
		ask := func(epoch int32, want int16) {
			s.Helper()
			fetch, list := kafkatest.V(17, s.topic.Fetch(offsets{0: 0})), s.topic.ListOffsets(0)
			fetch.Topics[0].Partitions[0].CurrentLeaderEpoch, list.Topics[0].Partitions[0].CurrentLeaderEpoch = epoch, epoch
			s.wantCodes(s.client.Do(list), codes{0: want})
			s.wantCodes(s.client.Do(fetch), codes{0: want})
		}
		s.topic.Append(0, "a")
		old := s.topic.Epoch(0)
		ask(old, 0)
		ask(old+1, unknownEpoch)
		s.topic.Move(0, s.Brokers[1])
		ask(old, fencedEpoch)
		ask(old+1, 0)
	})
}

// freezeMetadata makes every broker describe the topic as it is now.
func (s *stage) freezeMetadata() (thaw func()) {
	var thaws []func()
	for _, b := range s.Brokers {
		thaws = append(thaws, b.FreezeMetadata(s.topic))
	}
	return func() {
		for _, thaw := range thaws {
			thaw()
		}
	}
}

func TestLaggingMetadataDoesNotUndoAMove(t *testing.T) {
	play(t, func(s *stage) {
		s.warm()
		s.freezeMetadata()
		s.topic.Move(0, s.Brokers[1])
		s.wantOK(s.client.Do(withAcks(1, s.topic.Write("a", 0))), 0) // the refusal names the new leader
		s.client.Do(s.topic.Metadata())
		s.wantOK(s.client.Do(s.topic.Write("b", 0)), 0)
	})
}

func TestMetadataThatLagsBehindAMoveIsWaitedOut(t *testing.T) {
	play(t, func(s *stage) {
		s.warm()
		time.AfterFunc(time.Second, s.freezeMetadata())
		s.topic.Move(0, s.Brokers[1])
		s.wantOK(s.client.Do(kafkatest.V(7, withAcks(1, s.topic.Write("a", 0)))), 0)
		s.wantStored(0, "a")
	})
}

func TestAPartitionWithoutALeaderFailsAtOnce(t *testing.T) {
	play(t, func(s *stage) {
		elect := s.Intercept(kmsg.Metadata, func(call *call) kmsg.Response {
			response := call.Execute().(*kmsg.MetadataResponse)
			for _, topic := range response.Topics {
				for i, p := range topic.Partitions {
					if p.Partition == 0 {
						topic.Partitions[i].Leader, topic.Partitions[i].ErrorCode = -1, kerr.LeaderNotAvailable.Code
					}
				}
			}
			return response
		})
		s.within(atOnce, "a write", func() { s.wantCodes(s.client.Do(s.topic.Write("a", 0, 1)), codes{0: notLeader, 1: 0}) })
		elect()
		s.wantOK(s.client.Do(s.topic.Write("b", 0)), 0)
	})
}

func TestABrokerMayReturnElsewhere(t *testing.T) {
	each(t, map[string]func(*kafkatest.Broker){
		"same address":  func(b *kafkatest.Broker) { b.Stop(); b.Start() },
		"name moved":    (*kafkatest.Broker).Renumber,
		"new host name": (*kafkatest.Broker).Relocate,
	}, func(t *testing.T, restart func(*kafkatest.Broker)) {
		play(t, func(s *stage) {
			position := s.topic.Start()
			for _, b := range s.Brokers {
				s.warm()
				restart(b)
				time.Sleep(time.Millisecond)
				s.wantOK(s.client.Do(s.topic.Write("a", s.topic.Partitions...)), s.topic.Partitions...)
				s.consume(position, len(position))
			}
		})
	})
}

func TestABrokerThatWasDownMayReturnElsewhere(t *testing.T) {
	play(t, func(s *stage) {
		s.warm()
		s.Brokers[0].Stop()
		s.wantCodes(s.client.Do(s.topic.ListOffsets(0)), codes{0: notLeader})
		time.Sleep(time.Minute)
		s.Brokers[0].Relocate()
		time.Sleep(5 * time.Second)
		s.warm()
	})
}

func TestBrokersComeAndGo(t *testing.T) {
	prepare(t, func(s *stage) {
		s.start(kafka.Options{Seeds: s.Seeds()[2:]})
		position, producer := s.topic.Start(), &kafkatest.Producer{ID: 1}
		exercise := func() {
			s.Helper()
			s.wantOK(s.client.Do(producer.Write(s.topic, "a", s.topic.Partitions...)), s.topic.Partitions...)
			s.consume(position, len(position))
		}
		exercise()
		s.topic.Move(0, s.AddBroker())
		exercise()
		gone := s.Brokers[0]
		s.RemoveBroker(gone)
		exercise()

		s.client.Do(s.topic.Metadata())
		time.Sleep(6 * time.Minute)
		dials := len(s.Net.Dials())
		time.Sleep(time.Minute)
		for _, dial := range s.Net.Dials()[dials:] {
			if dial.Address == gone.Address() {
				s.Fatalf("%v is still being dialled", gone)
			}
		}
	})
}

func TestTheSeedsAreTriedAgainWhenNoBrokerAnswers(t *testing.T) {
	prepare(t, func(s *stage) {
		pointSeedAt := func(b *kafkatest.Broker) string {
			at := b.Connect().Link().Server
			s.Net.SetName("bootstrap", at.Addr().String())
			return fmt.Sprint("bootstrap:", at.Port())
		}
		s.start(kafka.Options{Seeds: []string{pointSeedAt(s.Brokers[0])}})
		s.warm()
		for _, b := range s.Brokers {
			b.Relocate()
		}
		pointSeedAt(s.Brokers[1])
		s.client.Do(s.topic.ListOffsets(0, 1, 2)) // may fail, but shows that the brokers are gone
		time.Sleep(5 * time.Second)
		s.warm()
	})
}

func TestCulvertWaitsForAClusterThatIsDown(t *testing.T) {
	each(t, silences, func(t *testing.T, silence silence) {
		prepare(t, func(s *stage) {
			var ends []func()
			for _, b := range s.Brokers {
				ends = append(ends, silence(b))
			}
			s.start(kafka.Options{})
			s.within(30*time.Second, "turning a client away", func() {
				if response, err := s.client.TryDo(s.topic.Write("a", 0)); err == nil {
					s.wantCodes(response, codes{0: notLeader})
				}
			})
			time.Sleep(2 * time.Minute)
			if dials, lines := len(s.Net.Dials()), len(s.proxy.Log()); dials > 3*120*3 || lines == 0 || lines > 20 {
				s.Errorf("two minutes of waiting took %d dials and %d lines of log", dials, lines)
			}
			for _, end := range ends {
				end()
			}
			time.Sleep(5 * time.Second)
			s.client = s.proxy.Connect()
			s.warm()
			s.wantStored(0)
		})
	})
}

func TestAClientOutlivesAnOutageOfTheWholeCluster(t *testing.T) {
	play(t, func(s *stage) {
		s.warm()
		for _, b := range s.Brokers {
			b.Stop()
		}
		time.Sleep(time.Millisecond)
		s.wantCodes(s.client.Do(s.topic.Write("lost", 0, 1)), codes{0: notLeader, 1: notLeader})
		time.Sleep(time.Minute)
		for _, b := range s.Brokers {
			b.Start()
		}
		time.Sleep(5 * time.Second)
		s.wantOK(s.client.Do(s.topic.Write("a", 0, 1)), 0, 1)
		s.wantStored(0, "a")
	})
}

func TestABrokerOfAnotherClusterIsRefused(t *testing.T) {
	for foreign := range 3 {
		play(t, func(s *stage) {
			s.warm()
			s.Brokers[foreign].Intercept(kmsg.Metadata, func(call *call) kmsg.Response {
				response := call.Execute().(*kmsg.MetadataResponse)
				response.ClusterID = new("stranger")
				return response
			})
			for range 50 {
				if id := kafkatest.Ask[*kmsg.MetadataResponse](s.proxy.Connect(), s.topic.Metadata()).ClusterID; *id == "stranger" {
					s.Fatal("a client was handed to another cluster")
				}
			}
			if len(s.logged("stranger")) == 0 {
				s.Error("the log does not name the other cluster")
			}
		})
	}
}

func TestARolledBackBrokerClosesOnlyClientsOfALostVersion(t *testing.T) {
	play(t, func(s *stage) {
		modest := s.proxy.Connect()
		s.wantOK(modest.Do(kafkatest.V(9, s.topic.Write("a", 0))), 0)
		s.wantOK(s.client.Do(kafkatest.V(13, s.topic.Write("b", 0))), 0)
		s.Brokers[0].Intercept(kmsg.ApiVersions, func(call *call) kmsg.Response {
			response := call.Execute().(*kmsg.ApiVersionsResponse)
			response.ApiKeys[kmsg.Produce].MaxVersion = 11
			return response
		})
		s.Brokers[0].Renumber()
		time.Sleep(time.Second)

		s.wantOK(modest.Do(kafkatest.V(9, s.topic.Write("c", 0))), 0)
		if _, err := s.client.TryDo(kafkatest.V(13, s.topic.Write("d", 0))); err == nil {
			s.Error("a version that the broker has lost was answered")
		}
		if got := s.proxy.Connect().Versions()[kmsg.Produce].MaxVersion; got != 11 {
			s.Errorf("a new client is offered v%d", got)
		}
		s.wantStored(0, "a", "b", "c")
	})
}

func TestABrokersCallToBootstrapAgainStopsAtCulvert(t *testing.T) {
	play(t, func(s *stage) {
		s.warm()
		s.Intercept(kmsg.Metadata, kafkatest.Once(func(call *call) kmsg.Response {
			return &kmsg.MetadataResponse{Version: call.Request.GetVersion(), ErrorCode: kerr.RebootstrapRequired.Code}
		}))
		s.wantOK(s.client.Do(kafkatest.V(13, s.topic.Metadata())), s.topic.Partitions...)
	})
}

// Each answer waits for a slow partition, so some failed write is always
// unanswered when the next arrives.
func TestOneLostWriteDoesNotFailASteadyStreamForEver(t *testing.T) {
	play(t, func(s *stage) {
		const inFlight, writes = 5, 50
		s.warm()
		s.Brokers[0].Intercept(kmsg.Produce, kafkatest.Once(kafkatest.LoseRequest))
		s.Brokers[1].Intercept(kmsg.Produce, delay(10*time.Millisecond))
		failed := 0
		for i := range writes + inFlight {
			if i >= inFlight && kafkatest.Codes(s.client.Receive())[0] != 0 {
				failed++
			}
			if i < writes {
				s.client.Send(s.topic.Write("a", 0, 1))
			}
		}
		if failed == 0 || failed > inFlight {
			s.Errorf("%d writes failed, want the lost one and at most those sent before its answer", failed)
		}
	})
}
