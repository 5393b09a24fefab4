package kafka_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka"
	"culvert/internal/kafka/kafkatest"
)

const closeInTransit = 20 * time.Millisecond

// hideIdleLimit refuses DescribeConfigs, as an authoriser does for ordinary users.
func (s *stage) hideIdleLimit() {
	s.Intercept(kmsg.DescribeConfigs, func(call *call) kmsg.Response {
		response := call.Execute().(*kmsg.DescribeConfigsResponse)
		for i := range response.Resources {
			response.Resources[i].ErrorCode, response.Resources[i].Configs = clusterAccessDenied, nil
		}
		return response
	})
}

// mix makes requests for the first broker, taking turns between the kinds that
// are treated differently after a loss.
type mix struct {
	topic    *kafkatest.Topic
	group    string
	producer kafkatest.Producer
	made     int
	written  []string
}

func (s *stage) newMix() *mix { return &mix{topic: s.topic, group: s.KeyOn(s.Brokers[0], "readers")} }

func (m *mix) next() kmsg.Request {
	m.made++
	value := fmt.Sprint(m.made)
	switch m.made % 5 {
	case 0:
		return m.topic.ListOffsets(0)
	case 1:
		return m.topic.Commit(m.group, offsets{0: int64(m.made)})
	case 2:
		m.written = append(m.written, value)
		return m.producer.Write(m.topic, value, 0)
	default:
		m.written = append(m.written, value)
		return m.topic.Write(value, 0)
	}
}

// nearTheTimer is a pause after which about half of all requests cross the
// broker's close on the wire, and the rest just precede or follow it.
func nearTheTimer(random *rand.Rand, limit time.Duration) time.Duration {
	return limit - 3*closeInTransit + time.Duration(random.IntN(81))*time.Millisecond
}

func TestAnIdleCloseBetweenRequestsIsUnseen(t *testing.T) {
	prepare(t, func(s *stage) {
		s.SetIdleLimit(5 * time.Second)
		s.start(kafka.Options{})
		for _, p := range []int32{0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0} {
			s.within(atOnce, "a write", func() { s.wantOK(s.client.Do(s.topic.Write("a", p)), p) })
			time.Sleep(time.Second)
		}
		s.wantStored(0, "a", "a")
		s.wantNoBrokerDown()
		if s.Brokers[0].IdleCloses() == 0 {
			s.Error("the broker closed nothing")
		}
		if lines := s.logged("level=WARN"); len(lines) > 0 {
			s.Errorf("logged %q", lines)
		}
	})
}

func TestRequestsThatMeetTheIdleTimerNeverFail(t *testing.T) {
	type race struct {
		limit    time.Duration
		hidden   bool
		requests int
	}
	each(t, map[string]race{
		"5s":         {5 * time.Second, false, 10_000},
		"5s, hidden": {5 * time.Second, true, 500},
		"1s":         {time.Second, false, 500},
		"1s, hidden": {time.Second, true, 500},
	}, func(t *testing.T, race race) {
		prepare(t, func(s *stage) {
			s.SetLatency(closeInTransit)
			s.SetIdleLimit(race.limit)
			if race.hidden {
				s.hideIdleLimit()
			}
			s.start(kafka.Options{})
			mix, random := s.newMix(), rand.New(rand.NewPCG(1, 2))
			for range kafkatest.Many(race.requests) {
				s.wantOK(s.client.Do(mix.next()), 0)
				s.ForgetCalls()
				time.Sleep(nearTheTimer(random, race.limit))
			}
			s.wantStored(0, mix.written...)
			s.wantNoBrokerDown()
		})
	})
}

// This is the control for the test above: the timing does meet the timer.
func TestRequestsThatMeetTheIdleTimerFailWithoutCulvert(t *testing.T) {
	prepare(t, func(s *stage) {
		const limit, requests = 5 * time.Second, 200
		s.SetLatency(closeInTransit)
		s.SetIdleLimit(limit)
		crossed, random := 0, rand.New(rand.NewPCG(1, 2))
		for range requests {
			direct := s.Brokers[0].Connect()
			direct.Versions()
			if direct.ClosedWithin(nearTheTimer(random, limit)) {
				continue // a client would notice, and dial again
			}
			if _, err := direct.TryDo(s.topic.ListOffsets(0)); err != nil {
				crossed++
			}
		}
		if crossed < requests*3/10 {
			s.Errorf("only %d of %d requests crossed a close", crossed, requests)
		}
	})
}

func TestTheFirstIdleCloseEverMayCrossAWrite(t *testing.T) {
	prepare(t, func(s *stage) {
		s.SetLatency(closeInTransit)
		s.SetIdleLimit(time.Second)
		s.hideIdleLimit()
		s.start(kafka.Options{})
		s.wantOK(s.client.Do(s.topic.Write("a", 1)), 1)
		time.Sleep(time.Second - closeInTransit)
		s.wantOK(s.client.Do(s.topic.Write("b", 1)), 1)
		s.wantStored(1, "a", "b")
	})
}

func TestAConnectionForgottenByANATIsReplaced(t *testing.T) {
	playAtDistance(t, closeInTransit, func(s *stage) {
		mix := s.newMix()
		for range 10 {
			s.within(5*time.Second, "a request after a long pause", func() { s.wantOK(s.client.Do(mix.next()), 0) })
			time.Sleep(time.Minute)
			for _, call := range s.Calls() {
				if call.ClientID == s.client.ID {
					call.Link.Drop()
				}
			}
		}
		s.wantStored(0, mix.written...)
		s.wantNoBrokerDown()
	})
}

func TestAConnectionDroppedWhileInUseIsReplaced(t *testing.T) {
	play(t, func(s *stage) {
		producer := &kafkatest.Producer{ID: 1}
		s.warm()
		s.dropUpstream()
		// Nothing tells this from a broker that takes its time, so the connection is
		// given up only when no client would wait any longer.
		write := producer.Write(s.topic, "a", 0)
		s.wantCodes(s.client.Do(write), codes{0: timedOut})
		s.wantOK(s.client.Do(write), 0)
		s.dropUpstream()
		s.wantCodes(s.client.Do(s.topic.ListOffsets(0)), codes{0: notLeader})
		s.wantOK(s.client.Do(s.topic.ListOffsets(0)), 0)
		s.wantStored(0, "a")

		position := offsets{1: 0}
		s.idle(position)
		s.dropUpstream()
		s.topic.Append(1, "b")
		s.consume(position, 1)
		s.wantNoBrokerDown()
	})
}

func (s *stage) dropUpstream() {
	synctest.Wait() // a probe that is dropped would rightly mark its broker down
	for _, link := range s.proxy.Upstream() {
		link.Drop()
	}
}

func TestAFetchLongerThanTheIdleLimitIsUnharmed(t *testing.T) {
	each(t, map[string]bool{"limit readable": false, "limit hidden": true}, func(t *testing.T, hidden bool) {
		prepare(t, func(s *stage) {
			s.SetIdleLimit(2 * time.Second)
			if hidden {
				s.hideIdleLimit()
			}
			s.start(kafka.Options{})
			position := s.topic.Start()
			s.idle(position)
			s.client.Send(withWait(time.Minute, s.topic.Fetch(position)))
			time.Sleep(45*time.Second + 300*time.Millisecond)
			s.topic.Append(1, "a")
			s.within(atOnce, "the record", func() {
				response := s.client.Receive()
				s.wantOK(response, s.topic.Partitions...)
				if len(position.Advance(response)) != 1 {
					s.Error("the wait ended without the record")
				}
			})
			s.wantNoBrokerDown()
		})
	})
}
