package kafka_test

import (
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/kafkatest"
)

func TestADrainAnswersWhatIsInFlight(t *testing.T) {
	play(t, func(s *stage) {
		s.Intercept(kmsg.Produce, delay(time.Second))
		s.client.Send(s.topic.Write("a", 0, 1), s.topic.Write("b", 0), withAcks(0, s.topic.Write("c", 0)))
		time.Sleep(100 * time.Millisecond)
		s.within(4*time.Second, "the drain", s.proxy.Drain)
		s.wantOK(s.client.Receive(), 0, 1)
		s.wantOK(s.client.Receive(), 0)
		if !s.client.ClosedWithin(atOnce) {
			s.Error("the connection stayed open")
		}
		s.wantStored(0, "a", "b", "c")
	})
}

func TestADrainAsksAProducerWithoutSequenceNumbersToPause(t *testing.T) {
	play(t, func(s *stage) {
		s.Intercept(kmsg.Produce, delay(time.Second))
		producer := &kafkatest.Producer{ID: 1}
		s.client.Send(s.topic.Write("plain", 0), producer.Write(s.topic, "idempotent", 1))
		time.Sleep(100 * time.Millisecond)
		s.proxy.Drain()
		for _, want := range []int32{500, 0} {
			if got := s.client.Receive().(*kmsg.ProduceResponse).ThrottleMillis; got != want {
				s.Errorf("the throttle is %d ms, want %d", got, want)
			}
		}
	})
}

func TestADrainDoesNotWaitForIdleClientsOrFetches(t *testing.T) {
	play(t, func(s *stage) {
		idle := s.proxy.Connect()
		idle.Versions()
		s.client.Send(withWait(time.Minute, s.topic.Fetch(s.topic.Start())))
		time.Sleep(time.Second)
		s.within(2*time.Second, "the drain", s.proxy.Drain)
		s.wantOK(s.client.Receive(), s.topic.Partitions...)
		if !s.client.ClosedWithin(atOnce) || !idle.ClosedWithin(atOnce) {
			s.Error("a connection stayed open")
		}
	})
}

func TestADrainStoresNothingThatItDoesNotAcknowledge(t *testing.T) {
	playAtDistance(t, 5*time.Millisecond, func(s *stage) {
		s.warm()
		values := numbers(1000)
		var sending sync.WaitGroup
		defer sending.Wait()
		sending.Go(func() {
			for i := 0; i < len(values) && s.client.TrySend(s.topic.Write(values[i], 0)) == nil; i++ {
				time.Sleep(4 * time.Millisecond)
			}
		})
		defer time.AfterFunc(100*time.Millisecond, s.proxy.Drain).Stop()

		acknowledged := 0
		for response, err := s.client.TryReceive(); err == nil; response, err = s.client.TryReceive() {
			s.wantOK(response, 0)
			acknowledged++
		}
		if acknowledged < 25 || acknowledged == len(values) {
			s.Errorf("%d of %d writes were acknowledged", acknowledged, len(values))
		}
		time.Sleep(time.Second)
		s.wantStored(0, values[:acknowledged]...)
	})
}

func TestADrainEndsAtItsTimeout(t *testing.T) {
	play(t, func(s *stage) {
		s.Intercept(kmsg.JoinGroup, delay(4*time.Minute))
		s.client.Send(joinGroup("readers", 5*time.Minute))
		time.Sleep(time.Second)
		s.within(kafkatest.DrainTimeout+atOnce, "the drain", s.proxy.Drain)
	})
}

func TestCloseEndsEverythingAtOnce(t *testing.T) {
	each(t, silences, func(t *testing.T, silence silence) {
		play(t, func(s *stage) {
			s.warm()
			silence(s.Brokers[0])
			s.client.Send(s.topic.Write("a", 0, 1), s.topic.Fetch(s.topic.Start()))
			s.proxy.Connect().Send(s.topic.Write("b", 0))
			time.Sleep(1500 * time.Millisecond)
			s.within(atOnce, "closing", s.proxy.Close)
		})
	})
}

func TestADrainDeliversLateWritesWithoutAcks(t *testing.T) {
	play(t, func(s *stage) {
		s.warm()
		s.Brokers[1].Intercept(kmsg.Produce, delay(5*time.Second))
		s.client.Send(s.topic.Write("slow", 1))
		defer time.AfterFunc(100*time.Millisecond, s.proxy.Drain).Stop()
		time.Sleep(4 * time.Second)
		s.client.Send(s.topic.Write("repeatable", 0), withAcks(0, s.topic.Write("late", 0)))
		s.wantOK(s.client.Receive(), 1)
		s.wantStored(0, "late")
	})
}
