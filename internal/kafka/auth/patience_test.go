package auth_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/oauth2"

	"culvert/internal/kafka/auth"
	"culvert/internal/kafka/kafkatest"
	"culvert/internal/observe"
)

type slowIssuer time.Duration

func (delay slowIssuer) Token(ctx context.Context) (*oauth2.Token, error) {
	select {
	case <-time.After(time.Duration(delay)):
		return &oauth2.Token{AccessToken: accessToken("culvert", "culvert", time.Hour)}, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func TestASlowIssuerYieldsAToken(t *testing.T) {
	runSecured(t, func(_ *testing.T, s *secured) {
		s.write(s.proxy(auth.Options{Own: auth.OAuth(slowIssuer(4*time.Second), nil)}).Connect())
	})
}

// Brokers do this with connection.failed.authentication.delay.ms.
func TestADelayedRefusalIsNoSilence(t *testing.T) {
	runSecured(t, func(t *testing.T, s *secured) {
		s.Intercept(kmsg.SASLAuthenticate, func(call *kafkatest.Call) kmsg.Response {
			defer time.Sleep(5 * time.Second)
			return call.Execute()
		})
		p := s.proxy(auth.Options{})
		if _, err := tryLogin(p.Connect(), 1, with(auth.Plain, "alice", "wrong")); !errors.Is(err, kerr.SaslAuthenticationFailed) {
			t.Errorf("got %v", err)
		}
		if n := p.Options.Observer.FaultCounts()[observe.BrokerDown]; n > 0 {
			t.Errorf("a broker was marked down %d times", n)
		}
	})
}

// A broker that sets no limit on sessions keeps one open after its token has ended.
func TestAClientIsAskedForANewTokenBeforeItsOldOneEnds(t *testing.T) {
	runSecured(t, func(t *testing.T, s *secured) {
		c, fresh := s.proxy(auth.Options{}).Connect(), tokens("alice", time.Minute)
		for range 3 {
			lifetime := s.login(c, fresh)
			if lifetime <= 0 || lifetime > time.Minute {
				t.Fatalf("a token of a minute gave a session of %v", lifetime)
			}
			time.Sleep(lifetime * 9 / 10)
			for _, b := range s.Brokers {
				b.Renumber()
			}
			time.Sleep(time.Millisecond)
			s.write(c)
		}
	})
}

func TestAClientThatWritesWithoutAcksIsSentForANewTokenInTime(t *testing.T) {
	runSecured(t, func(t *testing.T, s *secured) {
		c := s.proxy(auth.Options{}).Connect()
		s.login(c, tokens("alice", time.Minute))
		write := s.topic.Write("a", 0)
		write.Acks = 0
		c.Send(write)
		if c.ClosedWithin(55*time.Second) || !c.ClosedWithin(4*time.Second) {
			t.Error("want a close shortly before the token ends")
		}
	})
}

func TestALoginWaitsWhileAllBrokersAreTooSlowForTheirProbes(t *testing.T) {
	runSecured(t, func(t *testing.T, s *secured) {
		p := s.proxy(auth.Options{})
		s.connect(p, as(auth.Plain, "alice"))
		greeted := p.Connect()
		greeted.Do(kmsg.NewPtrApiVersionsRequest())
		recovery := time.Now().Add(25 * time.Second)
		s.Intercept(kmsg.ApiVersions, func(call *kafkatest.Call) kmsg.Response {
			time.Sleep(time.Until(recovery))
			return call.Execute()
		})
		time.Sleep(20 * time.Second)
		if p.Options.Observer.State().Ready {
			t.Fatal("some broker still counts as up")
		}
		s.login(greeted, as(auth.Plain, "bob"))
	})
}
