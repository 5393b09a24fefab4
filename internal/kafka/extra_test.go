package kafka_test

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/kafkatest"
)

// allowance is what so many first attempts may grow to: a tenth more, and the
// credit of a quiet listener over a few seconds.
func allowance(first, credit int) int { return first + first/10 + credit }

// together has the clients send a request at once, and returns their answers.
func (s *stage) together(clients []*kafkatest.Client, request kmsg.Request) []kmsg.Response {
	responses := make([]kmsg.Response, len(clients))
	var crowd sync.WaitGroup
	for i, client := range clients {
		crowd.Go(func() {
			var err error
			responses[i], err = client.TryDo(request)
			if err != nil {
				s.Error(err)
			}
		})
	}
	crowd.Wait()
	return responses
}

// lanesUsed leaves out the connections of probes, which do not grow with the clients.
func (s *stage) lanesUsed() int {
	return connections(slices.DeleteFunc(s.Calls(), func(c *call) bool { return c.ClientID == "culvert-probe" }))
}

func (s *stage) connectMany(n int) (clients []*kafkatest.Client) {
	for range n {
		clients = append(clients, s.proxy.Connect())
	}
	return clients
}

func TestACrowdAtSlowBrokersDoesNotMultiplyTheirWork(t *testing.T) {
	each(t, map[string]kmsg.Key{"handshakes": kmsg.ApiVersions, "answers": kmsg.Metadata}, func(t *testing.T, slow kmsg.Key) {
		play(t, func(s *stage) {
			s.warm()
			s.Intercept(slow, delay(2*time.Second))
			crowd := kafkatest.Many(1000)
			took := timed(func() { s.together(s.connectMany(crowd), s.topic.Metadata()) })
			// The budget gains 10 connections a second, and each broker may be probed twice in that time.
			if dials := connections(s.Calls()); dials > allowance(crowd, 100+16*int(took.Seconds())) {
				s.Errorf("%d clients caused %d connections in %v", crowd, dials, took)
			}
			s.wantNoBrokerDown()
		})
	})
}

func TestConnectedClientsKeepTheirLanesWhenPingsAreSlow(t *testing.T) {
	play(t, func(s *stage) {
		s.warm()
		crowd := s.connectMany(kafkatest.Many(1000))
		s.together(crowd, s.topic.Write("first", 0))
		time.Sleep(5 * time.Second)
		s.Intercept(kmsg.ApiVersions, func(call *call) kmsg.Response {
			if call.ClientID != "culvert-probe" {
				time.Sleep(4 * time.Second)
			}
			return call.Execute()
		})
		s.ForgetCalls()
		for _, response := range s.together(crowd, s.topic.Write("second", 0)) {
			s.wantCodes(response, codes{0: 0})
		}
		// Credit is 50 saved and 10 a second for the 10 s that a ping may take.
		if used := s.lanesUsed(); used > allowance(len(crowd), 150) {
			s.Errorf("%d clients with a lane each used %d connections", len(crowd), used)
		}
	})
}

// Probes are late too, so for a while all brokers count as silent. Direct clients would open no connection.
func TestConnectedClientsKeepTheirLanesWhenAllBrokersAreSlow(t *testing.T) {
	each(t, map[string]func(s *stage, partition int32) kmsg.Request{
		"Produce": func(s *stage, p int32) kmsg.Request { return s.topic.Write("x", p) },
		"Fetch": func(s *stage, p int32) kmsg.Request {
			return withWait(500*time.Millisecond, s.topic.Fetch(offsets{p: 0}))
		},
		"Metadata": func(s *stage, _ int32) kmsg.Request { return s.topic.Metadata() },
	}, func(t *testing.T, request func(*stage, int32) kmsg.Request) {
		play(t, func(s *stage) {
			s.warm()
			crowd := s.connectMany(kafkatest.Many(1000))
			askFor := func(span time.Duration) {
				var asking sync.WaitGroup
				for i, client := range crowd {
					asking.Go(func() {
						for end := time.Now().Add(span); time.Now().Before(end); time.Sleep(time.Second) {
							if _, err := client.TryDo(request(s, int32(i%3))); err != nil {
								s.Error(err)
							}
						}
					})
				}
				asking.Wait()
			}
			askFor(time.Second)
			before := s.lanesUsed()
			defer s.Intercept(kafkatest.AnyKey, delay(5*time.Second))()
			askFor(30 * time.Second)
			const credit = 50 + 10*30 // It is what was saved, and what a quiet listener gains meanwhile.
			if after := s.lanesUsed(); after > before+credit {
				s.Errorf("%d connections became %d", before, after)
			}
		})
	})
}

// A broker that wakes answers what lies in its sockets before it learns that it was fenced. A
// consumer that is sent to such a coordinator loses its partitions.
func TestAReadDoesNotLieInASocketThroughALongPauseOfAllBrokers(t *testing.T) {
	play(t, func(s *stage) {
		s.warm()
		s.client.Do(s.topic.Metadata())
		before := s.Calls()
		for _, b := range s.Brokers {
			b.Endpoint().Freeze()
			time.AfterFunc(55*time.Second, b.Endpoint().Restore)
		}
		for i := range s.Brokers {
			s.proxy.Connect().Send(s.topic.Write("x", int32(i)))
		}
		time.Sleep(31 * time.Second)
		s.ForgetCalls()
		s.client.Do(s.topic.Metadata())
		for _, read := range s.Calls(kmsg.Metadata) {
			if read.Link.ClientOpen() && slices.ContainsFunc(before, func(c *call) bool { return c.Link == read.Link }) {
				s.Error("it was answered on a connection from before the pause")
			}
		}
	})
}

func TestAWriteToASlowClusterCostsOnePingMoreThanDirectly(t *testing.T) {
	each(t, map[string]time.Duration{"4 s": 4 * time.Second, "5 s": 5 * time.Second, "8 s": 8 * time.Second}, func(t *testing.T, late time.Duration) {
		play(t, func(s *stage) {
			s.warm()
			time.Sleep(time.Second)
			defer s.Intercept(kafkatest.AnyKey, delay(late))()
			if took := timed(func() { s.wantCodes(s.client.Do(s.topic.Write("x", 0)), codes{0: 0}) }); took > 2*late+time.Second {
				s.Errorf("it took %v", took)
			}
		})
	})
}

func TestResendsBeyondTheBudgetBecomeTheErrorsOfADirectClient(t *testing.T) {
	play(t, func(s *stage) {
		s.warm()
		const crowd = 300
		s.Intercept(kmsg.ListOffsets, func(call *call) kmsg.Response {
			response := call.Execute().(*kmsg.ListOffsetsResponse)
			response.Topics[0].Partitions[0].ErrorCode = notLeader
			return response
		})
		for _, response := range s.together(s.connectMany(crowd), s.topic.ListOffsets(0)) {
			s.wantCodes(response, codes{0: notLeader})
		}
		if calls := len(s.Calls(kmsg.ListOffsets)); calls > allowance(crowd, 1200) {
			s.Errorf("%d requests caused %d", crowd, calls)
		}
	})
}

func TestALookupForManyPartitionsIsOneExtraAttempt(t *testing.T) {
	play(t, func(s *stage) {
		wide := s.CreateTopic("wide", 300)
		s.client.Do(wide.Fetch(wide.Start()))
		s.Brokers[0].Stop()
		s.ForgetCalls()
		for end := time.Now().Add(8 * time.Second); time.Now().Before(end); time.Sleep(50 * time.Millisecond) {
			s.client.Do(wide.Fetch(wide.Start()))
		}
		granted, refused := s.proxy.Options.Extra.Requests.Counts()
		if lookups := len(s.Calls(kmsg.Metadata)); granted == 0 || int(granted+refused) > lookups {
			s.Errorf("%d lookups were granted and %d refused, and brokers saw %d", granted, refused, lookups)
		}
	})
}

func TestAWideRequestThatIsSlowStaysAtOneBroker(t *testing.T) {
	play(t, func(s *stage) {
		s.warm()
		s.Intercept(kmsg.FindCoordinator, delay(2*time.Second))
		s.client.Do(&kmsg.FindCoordinatorRequest{Version: 4, CoordinatorKeys: numbers(20_000)})
		if sent := len(s.Calls(kmsg.FindCoordinator)); sent != 1 {
			s.Errorf("it was sent %d times", sent)
		}
	})
}
