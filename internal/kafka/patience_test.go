package kafka_test

import (
	"context"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka"
	"culvert/internal/kafka/kafkatest"
)

// These tests show that Culvert waits as long as its client would have.

func TestAPausedBrokerFailsNoPlainWrite(t *testing.T) {
	eachView(t, func(s *stage) {
		s.warm()
		var written []string
		for _, pause := range []time.Duration{5 * time.Second, 8 * time.Second, 25 * time.Second} {
			for _, b := range s.Brokers {
				b.Endpoint().Freeze()
				time.AfterFunc(pause, b.Endpoint().Restore)
				values := numbers(len(written) + 5)[len(written):]
				for _, value := range values {
					s.client.Send(s.topic.Write(value, 0, 1, 2))
					time.Sleep(time.Second)
				}
				for range values {
					s.wantOK(s.client.Receive(), 0, 1, 2)
				}
				written = append(written, values...)
			}
		}
		for p := range int32(3) {
			s.wantStored(p, written...)
		}
	})
}

func TestAPlainWriteWaitsForABrokerThatIsAlreadySilent(t *testing.T) {
	eachView(t, func(s *stage) {
		s.Brokers[0].Endpoint().Freeze()
		time.AfterFunc(20*time.Second, s.Brokers[0].Endpoint().Restore)
		time.Sleep(10 * time.Second)
		s.client.Send(s.topic.Write("a", 0), s.topic.Write("b", 1), s.topic.Write("c", 0))
		time.Sleep(time.Second)
		s.wantStored(1, "b")
		for _, p := range []int32{0, 1, 0} {
			s.wantOK(s.client.Receive(), p)
		}
		s.wantStored(0, "a", "c")
	})
}

func TestABrokerGetsTheWholeTimeoutOfAProduce(t *testing.T) {
	play(t, func(s *stage) {
		s.Intercept(kmsg.Produce, delay(9900*time.Millisecond))
		request := s.topic.Write("a", 0)
		request.TimeoutMillis = 10_000
		s.wantOK(s.client.Do(request), 0)
		if got := s.Calls(kmsg.Produce)[0].Request.(*kmsg.ProduceRequest).TimeoutMillis; got != 10_000 {
			s.Errorf("the broker was allowed %d ms", got)
		}
		s.wantStored(0, "a")
	})
}

func TestASlowReadIsSentOnce(t *testing.T) {
	each(t, map[string]time.Duration{"27s": 27 * time.Second, "110s": 110 * time.Second}, func(t *testing.T, takes time.Duration) {
		play(t, func(s *stage) {
			s.Brokers[0].Intercept(kmsg.ListOffsets, delay(takes))
			request := kafkatest.V(10, s.topic.ListOffsets(0, 1))
			request.TimeoutMillis = 120_000
			s.wantOK(s.client.Do(request), 0, 1)
			if sent := len(s.Brokers[0].Calls(kmsg.ListOffsets)); sent != 1 {
				s.Errorf("it was sent %d times", sent)
			}
		})
	})
}

func TestAClusterThatIsSlowToGreetIsServed(t *testing.T) {
	prepare(t, func(s *stage) {
		s.Intercept(kmsg.ApiVersions, delay(5*time.Second))
		s.start(kafka.Options{})
		s.wantOK(s.client.Do(s.topic.Write("a", 0)), 0)
	})
}

func TestCulvertsOwnDescriptorLimitIsNoBrokersFault(t *testing.T) {
	prepare(t, func(s *stage) {
		var exhausted atomic.Bool
		s.start(kafka.Options{Dial: func(ctx context.Context, address string) (net.Conn, error) {
			if exhausted.Load() {
				return nil, &net.OpError{Op: "dial", Net: "tcp", Err: os.NewSyscallError("socket", syscall.EMFILE)}
			}
			return s.Net.From("10.2.0.1")(ctx, address)
		}})
		s.warm()
		exhausted.Store(true)
		newcomer := s.proxy.Connect()
		newcomer.Send(s.topic.Write("waits", 3))
		time.Sleep(25 * time.Second)
		s.wantOK(s.client.Do(s.topic.Write("a", 0, 1, 2)), 0, 1, 2)
		s.wantNoBrokerDown()
		exhausted.Store(false)
		s.wantOK(newcomer.Receive(), 3)
	})
}

// The client's close is not seen while its requests fill the queue, or a Fetch waits for its turn.
func TestRecordsThatWaitedInVainAreNotDeliveredBesideTheirRetry(t *testing.T) {
	each(t, map[string]int{"behind a Fetch": 1, "in a full queue": 600}, func(t *testing.T, writes int) {
		play(t, func(s *stage) {
			s.warm()
			s.Brokers[0].Endpoint().Blackhole()
			time.Sleep(20 * time.Second)
			time.AfterFunc(65*time.Second, s.Brokers[0].Endpoint().Restore)
			for range 3 {
				client := s.proxy.ConnectJava()
				for _, value := range numbers(writes) {
					client.Send(s.topic.Write(value, 0))
				}
				client.Send(s.topic.Fetch(offsets{3: 0}))
				time.Sleep(30 * time.Second)
				client.Close()
			}
			s.wantStored(0, numbers(writes)...)
		})
	})
}

func (s *stage) freezeAllFor(length time.Duration) {
	for _, b := range s.Brokers {
		b.Endpoint().Freeze()
		time.AfterFunc(length, b.Endpoint().Restore)
	}
}

// A producer that is given errors retries some batches while it sends others, and so loses their order.
func TestAClusterThatStandsStillFailsNoHeldWrite(t *testing.T) {
	eachView(t, func(s *stage) {
		s.warm()
		time.Sleep(time.Second)
		s.freezeAllFor(85 * time.Second)
		values := numbers(40)
		for _, value := range values {
			s.client.Send(s.topic.Write(value, 0, 1))
			time.Sleep(2 * time.Second)
		}
		for range values {
			s.wantOK(s.client.Receive(), 0, 1)
		}
		s.wantStored(0, values...)
	})
}

func TestAStandstillCostsNoAcknowledgementThatIsAlreadyIn(t *testing.T) {
	play(t, func(s *stage) {
		s.warm()
		s.Brokers[0].Stop()
		time.Sleep(time.Second)
		s.client.Send(s.topic.Write("held", 0), s.topic.Write("stored", 1))
		time.Sleep(time.Second)
		s.Brokers[1].Stop()
		s.Brokers[2].Stop()
		s.within(29*time.Second, "the answers", func() {
			s.wantCodes(s.client.Receive(), codes{0: notLeader})
			s.wantOK(s.client.Receive(), 1)
		})
	})
}

// KafkaJS retries on the same connection after its timeout.
func TestRecordsForADeadBrokerDoNotOutwaitTheirClient(t *testing.T) {
	eachView(t, func(s *stage) {
		s.wantOK(s.client.Do(s.topic.Write("a", 0)), 0)
		s.Brokers[0].Stop()
		time.Sleep(time.Second)
		s.within(29700*time.Millisecond, "the answer", func() {
			s.wantCodes(s.client.Do(s.topic.Write("given up", 0)), codes{0: notLeader})
		})
		s.Brokers[0].Start()
		time.Sleep(time.Minute)
		s.wantStored(0, "a")
	})
}

func TestABatchInFlightLeavesNoHeldRecordBehindAClientThatLeftUnseen(t *testing.T) {
	eachView(t, func(s *stage) {
		s.warm()
		s.freezeAllFor(40 * time.Second)
		s.client.Send(s.topic.Write("in flight", 1))
		time.Sleep(10 * time.Second)
		for _, value := range numbers(300) {
			s.client.Send(s.topic.Write(value, 0))
		}
		time.Sleep(20 * time.Second)
		s.client.Close()
		time.Sleep(time.Minute)
		s.wantStored(0)
	})
}

func TestAClientThatGivesUpOnMetadataUnseenLeavesNoRecordBehind(t *testing.T) {
	eachView(t, func(s *stage) {
		s.warm()
		time.Sleep(time.Second)
		s.freezeAllFor(35 * time.Second)
		s.client.Send(s.topic.Metadata())
		time.Sleep(20 * time.Second)
		s.client.Send(s.topic.Write("repeated", 0), s.topic.Metadata(), s.topic.Metadata(), s.topic.Metadata())
		time.Sleep(10 * time.Second)
		s.client.Close()
		time.Sleep(time.Minute)
		s.wantStored(0)
	})
}

func TestABacklogForADeadBrokerCostsNoOtherBrokersAnswers(t *testing.T) {
	play(t, func(s *stage) {
		s.warm()
		s.Brokers[0].Stop()
		time.Sleep(20 * time.Second)
		s.within(30*time.Second, "answering writes with a timeout of 30 s", func() {
			for _, value := range numbers(600) {
				s.client.Send(s.topic.Write(value, 0), s.topic.Write(value, 1))
			}
			for range 600 {
				s.wantCodes(s.client.Receive(), codes{0: notLeader})
				s.wantOK(s.client.Receive(), 1)
			}
		})
	})
}

func TestAnEarlyErrorNeedsOtherWorkToFree(t *testing.T) {
	play(t, func(s *stage) {
		s.warm()
		time.Sleep(time.Minute)
		s.wantOK(s.client.Do(s.topic.ListOffsets(0)), 0)
		time.Sleep(time.Minute)
		s.Brokers[0].Endpoint().Freeze()
		time.AfterFunc(8*time.Second, s.Brokers[0].Endpoint().Restore)
		s.wantOK(s.client.Do(s.topic.ListOffsets(0)), 0)
	})
}
