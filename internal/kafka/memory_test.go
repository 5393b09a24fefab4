package kafka_test

import (
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka"
	"culvert/internal/kafka/kafkatest"
	"culvert/internal/memory"
)

// flood sends a request over and over without reading, and returns how often
// it could before Culvert stopped taking any for a second.
func (s *stage) flood(request kmsg.Request, most int) (sent int) {
	raw := kafkatest.Encode(s.client.ID, 0, request)
	for ; sent < most; sent++ {
		_ = s.client.Conn.SetWriteDeadline(time.Now().Add(time.Second))
		if _, err := s.client.Conn.Write(raw); err != nil {
			break
		}
	}
	return sent
}

func TestAClientThatStopsReadingCostsBoundedMemory(t *testing.T) {
	each(t, map[string]func(*stage) kmsg.Request{
		"Fetch": func(s *stage) kmsg.Request {
			s.fill(0, 1, 500_000)
			return s.topic.Fetch(offsets{0: 0})
		},
		"Metadata":    func(s *stage) kmsg.Request { return s.CreateTopic("wide", 100).Metadata() },
		"ApiVersions": func(*stage) kmsg.Request { return kmsg.NewPtrApiVersionsRequest() },
	}, func(t *testing.T, request func(*stage) kmsg.Request) {
		prepare(t, func(s *stage) {
			s.proxy = s.Proxy(kafka.Options{})
			s.Net.At(s.proxy.Address).SetBufferBytes(4 << 10)
			s.client = s.proxy.Connect()
			const most = 20_000
			asked := request(s)
			answerBytes := len(s.Brokers[0].Connect().Do(asked).AppendTo(nil))
			// The requests that wait in the socket's buffer cost Culvert nothing.
			taken := s.flood(asked, most) - (4<<10)/len(kafkatest.Encode(s.client.ID, 0, asked))
			if taken > max(2<<20/answerBytes, 64) || s.proxy.BudgetUsed() > 4<<20 {
				s.Errorf("Culvert took %d requests for %d bytes each, and holds %d bytes", taken, answerBytes, s.proxy.BudgetUsed())
			}
			s.within(atOnce, "another client's write", func() { s.wantOK(s.proxy.Connect().Do(s.topic.Write("a", 0)), 0) })
			s.wantNoBrokerDown()
		})
	})
}

func TestASlowBrokerSlowsItsProducerDown(t *testing.T) {
	each(t, map[string]int16{"acks=0": 0, "acks=all": -1}, func(t *testing.T, acks int16) {
		prepare(t, func(s *stage) {
			const budget, most = 2 << 20, 500
			s.start(kafka.Options{Budgets: memory.NewBudgets(budget)})
			s.warm()
			s.Intercept(kmsg.Produce, kafkatest.Once(delay(10*time.Second)))
			sent := s.flood(withAcks(acks, s.topic.Write(strings.Repeat("x", 100_000), 0)), most)
			if sent == most || s.proxy.BudgetUsed() > budget {
				s.Errorf("Culvert took %d requests and holds %d bytes", sent, s.proxy.BudgetUsed())
			}
			time.Sleep(15 * time.Second)
			if stored := len(s.topic.Values(0)); stored != sent {
				s.Errorf("%d of %d writes were stored", stored, sent)
			}
		})
	})
}

func TestFramesLargerThanTheBudgetGetThrough(t *testing.T) {
	prepare(t, func(s *stage) {
		s.start(kafka.Options{Budgets: memory.NewBudgets(256 << 10)})
		large := strings.Repeat("x", 512<<10)
		var clients sync.WaitGroup
		for p := range int32(3) {
			client := s.proxy.Connect()
			clients.Go(func() {
				if response, err := client.TryDo(s.topic.Write(large, p)); err != nil || kafkatest.Codes(response)[p] != 0 {
					s.Errorf("writing to partition %d: %v, %+v", p, err, response)
				}
			})
		}
		clients.Wait()
		s.consume(s.topic.Start(), 3)
	})
}

// The sizes are a 16th of a budget of 256 MiB and fetches of 4 MiB.
func TestSlowConsumersShareTheBudgetAndAProducerKeepsGoing(t *testing.T) {
	prepare(t, func(s *stage) {
		const batchBytes = 85 << 10
		budget, consumers := int64(kafkatest.Many(16<<20)), kafkatest.Many(200)
		s.start(kafka.Options{Budgets: memory.NewBudgets(budget)})
		s.Net.At(s.proxy.Address).SetBufferBytes(16 << 10)
		s.topic = s.CreateTopic("large", 3)
		for _, p := range s.topic.Partitions {
			s.fill(p, 1, batchBytes)
		}

		var reading sync.WaitGroup
		for range consumers {
			client := s.proxy.Connect()
			client.Conn = slowReader{client.Conn}
			reading.Go(func() {
				position := s.topic.Start()
				for due, deadline := len(position), time.Now().Add(10*time.Minute); due > 0; {
					response, err := client.TryDo(s.topic.Fetch(position))
					if err != nil || time.Now().After(deadline) {
						s.Errorf("a consumer stopped at %v: %v", position, err)
						return
					}
					for p, code := range kafkatest.Codes(response) {
						if code != 0 {
							s.Errorf("a consumer got code %d for partition %d", code, p)
						}
					}
					for _, values := range position.Advance(response) {
						due -= len(values)
					}
				}
			})
		}
		done := make(chan struct{})
		go func() {
			reading.Wait()
			close(done)
		}()

		other := s.CreateTopic("other", 3)
		var peak int64
		var slowest time.Duration
		for busy := true; busy; {
			slowest = max(slowest, timed(func() {
				if response, err := s.client.TryDo(other.Write("a", 0, 1, 2)); err != nil || kafkatest.Codes(response)[0] != 0 {
					s.Errorf("the producer got %v, %+v", err, response)
				}
			}))
			peak = max(peak, s.proxy.BudgetUsed())
			select {
			case <-done:
				busy = false
			case <-time.After(100 * time.Millisecond):
			}
		}
		s.Logf("at most %d bytes of %d were held, and the slowest write took %v", peak, budget, slowest)
		if peak > budget || peak < budget/4 || slowest > atOnce {
			s.Fail()
		}
		s.wantNoBrokerDown()
	})
}

// slowReader takes one socket buffer at a time, ten times a second.
type slowReader struct{ net.Conn }

func (r slowReader) Read(p []byte) (int, error) {
	time.Sleep(100 * time.Millisecond)
	return r.Conn.Read(p)
}

func TestAConsumerThatStopsReadingGivesUpMemoryThatOthersNeed(t *testing.T) {
	prepare(t, func(s *stage) {
		s.proxy = s.Proxy(kafka.Options{Budgets: memory.NewBudgets(256 << 10)})
		s.Net.At(s.proxy.Address).SetBufferBytes(4 << 10)
		s.fill(0, 1, 500_000)
		s.proxy.Connect().Send(s.topic.Fetch(offsets{0: 0}))
		time.Sleep(time.Second)
		s.client = s.proxy.Connect()
		s.within(17*time.Second, "another consumer's read", func() { s.consume(offsets{0: 0}, 1) })
	})
}
