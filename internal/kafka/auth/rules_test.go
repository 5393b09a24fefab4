package auth_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka"
	"culvert/internal/kafka/auth"
	"culvert/internal/kafka/kafkatest"
)

func TestARuleKnowsAClientByItsLogin(t *testing.T) {
	shutsOutBob := func(s *secured, p *kafkatest.Proxy, connect func(user string) *kafkatest.Client) {
		p.Rules.Replace(s.Rules("principal=bob deny"))
		s.wantShut(connect("bob"))
		s.wantCode(connect("alice").Do(s.topic.Write("v", 0)), 0, 0)
		s.wantServed(kmsg.Produce, map[string]int{"alice": 1})
	}
	eachWay(t, func(_ *testing.T, s *secured, w way) {
		p := s.proxy(w.options)
		shutsOutBob(s, p, func(user string) *kafkatest.Client { return s.connect(p, as(w.mechanism, user)) })
	})
	t.Run("SCRAM passed through", func(t *testing.T) {
		runSecured(t, func(_ *testing.T, s *secured) {
			p := s.portProxy(kafka.Options{})
			shutsOutBob(s, p, func(user string) *kafkatest.Client {
				c := p.ConnectAt(portOf(s.Brokers[0]))
				s.login(c, as(auth.Scram256, user))
				return c
			})
		})
	})
}
