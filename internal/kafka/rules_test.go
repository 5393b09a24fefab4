package kafka_test

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/kafkatest"
	"culvert/internal/observe"
	"culvert/internal/rule"
)

var tester = rule.Match{ClientID: rule.Patterns{kafkatest.DefaultClientID}}

func TestARuleShutsOutAClientByName(t *testing.T) {
	play(t, func(s *stage) {
		s.warm()
		s.proxy.Rules.Replace([]rule.Rule{{Text: "no testers", Match: tester, Verdict: rule.Deny}})
		other := s.proxy.Connect()
		other.ID = "other"
		s.wantOK(other.Do(s.topic.Write("a", 0)), 0)
		other.ID = kafkatest.DefaultClientID
		for _, client := range []*kafkatest.Client{s.client, other, s.proxy.ConnectJava()} {
			if _, err := client.TryDo(s.topic.Write("b", 0)); err == nil {
				s.Error("a tester was served")
			}
		}
		s.wantStored(0, "a")
		s.wantFaults(observe.ConnectionRefused, 3)
		if lines := s.logged("no testers"); len(lines) != 3 {
			s.Errorf("logged %q", lines)
		}
	})
}

func TestAThrottledClientHoldsNoMemory(t *testing.T) {
	play(t, func(s *stage) {
		s.proxy.Rules.Replace([]rule.Rule{{Text: "slow", Limits: rule.Limits{BytesPerSecond: 1000}}})
		s.wantOK(s.client.Do(s.topic.Write(strings.Repeat("x", 60_000), 0)), 0)
		s.client.Send(s.topic.Write(strings.Repeat("x", 100_000), 0))
		time.Sleep(50 * time.Second)
		if used := s.proxy.BudgetUsed(); used > 4<<10 {
			s.Errorf("%d bytes are held", used)
		}
		s.wantOK(s.client.Receive(), 0)
	})
}

func throttleOf(response kmsg.Response) time.Duration {
	millis, _ := response.(kmsg.ThrottleResponse).Throttle()
	return time.Duration(millis) * time.Millisecond
}

// The client ignores its throttles, so it is Culvert that holds it to the rate.
func TestARateOfBytesIsKafkasThrottle(t *testing.T) {
	const rate, recordBytes, records = 100_000, 50_000, 40
	each(t, map[string]int16{"classic": 8, "flexible": 12}, func(t *testing.T, version int16) {
		play(t, func(s *stage) {
			s.proxy.Rules.Replace([]rule.Rule{{Text: "slow", Match: tester, Limits: rule.Limits{BytesPerSecond: rate}}})
			wantRate := func(what string, step func() (kmsg.Response, int)) {
				var last kmsg.Response
				took := timed(func() {
					for done := 0; done < records; {
						var n int
						last, n = step()
						done += n
					}
				})
				// The first second's worth is free, and the last pause is still to come.
				want := time.Duration(records*recordBytes/rate-1) * time.Second
				if got := took + throttleOf(last); throttleOf(last) == 0 || (got-want).Abs() > want/20 {
					s.Errorf("%s took %v and then a throttle of %v, want %v together", what, took, throttleOf(last), want)
				}
			}
			wantRate("writing", func() (kmsg.Response, int) {
				return s.client.Do(kafkatest.V(version, s.topic.Write(strings.Repeat("x", recordBytes), 0))), 1
			})
			other := s.proxy.Connect()
			other.ID = "other"
			s.within(atOnce, "another client's write", func() { s.wantOK(other.Do(s.topic.Write(strings.Repeat("x", 1<<20), 1)), 1) })

			s.client = s.proxy.Connect()
			position := offsets{0: 0}
			wantRate("reading", func() (kmsg.Response, int) {
				response := s.client.Do(kafkatest.V(version, s.topic.Fetch(position)))
				if throttleOf(response) > 2*time.Second {
					s.Errorf("one answer took %v of the quota", throttleOf(response))
				}
				return response, len(position.Advance(response)[0])
			})
		})
	})
}
