package auth_test

import (
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"

	"culvert/internal/kafka/auth"
	"culvert/internal/kafka/kafkatest"
)

// work writes and reads at each tick, and logs in again as late as Java would.
func (s *secured) work(c *kafkatest.Client, mechanism sasl.Mechanism, ticks int, tick time.Duration) {
	s.t.Helper()
	var renewAt time.Time
	offsets := s.topic.Start()
	renew := func() {
		if !time.Now().Before(renewAt) {
			lifetime := s.login(c, mechanism)
			if lifetime <= 0 {
				s.t.Fatal("the client was told no lifetime")
			}
			renewAt = time.Now().Add(lifetime * 95 / 100)
		}
	}
	for range ticks {
		renew()
		s.write(c)
		for read, tries := 0, 0; read < 3; tries++ {
			renew()
			resp := c.Do(s.topic.Fetch(offsets))
			for partition, code := range kafkatest.Codes(resp) {
				if code != 0 || tries > 10 {
					s.t.Fatalf("fetch %d of partition %d: %v", tries, partition, kerr.ErrorForCode(code))
				}
			}
			for _, values := range offsets.Advance(resp) {
				read += len(values)
			}
		}
		time.Sleep(tick)
	}
	s.wantServed(kmsg.Produce, map[string]int{"alice": 3 * ticks})
	s.change(func() {
		if s.expired > 0 {
			s.t.Errorf("%d lanes were used after their session", s.expired)
		}
	})
}

func TestThreeSecondSessions(t *testing.T) {
	eachWay(t, func(t *testing.T, s *secured, w way) {
		const tick = 400 * time.Millisecond
		length := time.Minute
		if strings.HasPrefix(w.mechanism, "SCRAM") {
			length = 8 * time.Second // each of its logins derives a key, which takes real time
		}
		s.change(func() { s.maxReauth = 3 * time.Second })
		p, start := s.proxy(w.options), time.Now()
		s.work(p.Connect(), as(w.mechanism, "alice"), int(length/tick), tick)
		if took, faults := time.Since(start), p.Options.Observer.Events(); took > length+length/20 || len(faults) > 0 {
			t.Errorf("%v of work took %v, with the faults %+v", length, took, faults)
		}
	})
}

func TestShortLivedAccessTokens(t *testing.T) {
	for _, tick := range []time.Duration{300 * time.Millisecond, 2 * time.Second, 7 * time.Second} {
		runSecured(t, func(_ *testing.T, s *secured) {
			s.work(s.proxy(auth.Options{}).Connect(), tokens("alice", 3*time.Second), 50, tick)
		})
	}
}

func TestExpiredSessionIsServedNothing(t *testing.T) {
	eachWay(t, func(t *testing.T, s *secured, w way) {
		s.change(func() { s.maxReauth = 3 * time.Second })
		p := s.proxy(w.options)
		c, probing := s.connect(p, as(w.mechanism, "alice")), s.connect(p, as(w.mechanism, "alice"))
		time.Sleep(2900 * time.Millisecond)
		s.write(c)
		time.Sleep(100 * time.Millisecond)
		s.wantShut(c)
		s.wantServed(kmsg.Produce, map[string]int{"alice": 3})
		if _, err := probing.TryDo(kmsg.NewPtrApiVersionsRequest()); err == nil {
			t.Error("ApiVersions was answered after the session")
		}
		wantLogged(t, p, "expired")
	})
}

func TestRenewalCannotChangeThePrincipal(t *testing.T) {
	eachWay(t, func(t *testing.T, s *secured, w way) {
		s.change(func() { s.maxReauth = time.Minute })
		c := s.connect(s.proxy(w.options), as(w.mechanism, "alice"))
		if _, err := tryLogin(c, 1, as(w.mechanism, "bob")); !errors.Is(err, kerr.SaslAuthenticationFailed) {
			t.Errorf("got %v", err)
		}
		s.wantShut(c)
	})
}

func TestBrokerDecidesWhomATokenStandsFor(t *testing.T) {
	runSecured(t, func(t *testing.T, s *secured) {
		token := func(principal, subject string) sasl.Mechanism {
			return with(auth.OAuthBearer, "", accessToken(principal, subject, time.Minute))
		}
		p := s.proxy(auth.Options{})
		c := s.connect(p, token("alice", "one"))
		s.login(c, token("alice", "two"))
		if _, err := tryLogin(c, 1, token("bob", "two")); !errors.Is(err, kerr.SaslAuthenticationFailed) {
			t.Errorf("another principal under the same subject: got %v", err)
		}

		c = s.connect(p, token("alice", "alice"))
		time.Sleep(2 * time.Minute)
		if _, err := tryLogin(c, 1, token("bob", "bob")); !errors.Is(err, io.EOF) {
			t.Errorf("another subject after the first token has ended: got %v, want a close", err)
		}
	})
}

func TestRenewalIsJudgedAfresh(t *testing.T) {
	runSecured(t, func(t *testing.T, s *secured) {
		s.change(func() { s.maxReauth = time.Minute })
		p := s.proxy(holding)
		var clients [3]*kafkatest.Client
		for i := range clients {
			clients[i] = s.connect(p, as(auth.Plain, "alice"))
		}
		if _, err := tryLogin(clients[0], 1, as(auth.Scram256, "alice")); !errors.Is(err, kerr.UnsupportedSaslMechanism) {
			t.Errorf("another mechanism: got %v", err)
		}
		s.wantShut(clients[0])

		s.change(func() { s.passwords["alice"] = "new-secret" })
		if _, err := tryLogin(clients[1], 1, as(auth.Plain, "alice")); !errors.Is(err, kerr.SaslAuthenticationFailed) {
			t.Errorf("the old password: got %v", err)
		}
		s.wantShut(clients[1])
		s.login(clients[2], with(auth.Plain, "alice", "new-secret"))
		s.write(clients[2])
	})
}

func TestSessionWithoutAnEndCannotBeRenewed(t *testing.T) {
	runSecured(t, func(t *testing.T, s *secured) {
		c := s.proxy(auth.Options{}).Connect()
		if lifetime := s.login(c, as(auth.Plain, "alice")); lifetime != 0 {
			t.Errorf("the client was told a lifetime of %v", lifetime)
		}
		if _, err := tryLogin(c, 1, as(auth.Plain, "bob")); !errors.Is(err, kerr.IllegalSaslState) {
			t.Errorf("got %v", err)
		}
		if resp := kafkatest.Ask[*kmsg.SASLAuthenticateResponse](c, message([]byte("\x00bob\x00bob-secret"))); resp.ErrorCode != kerr.IllegalSaslState.Code {
			t.Errorf("got %+v", resp)
		}
		s.write(c)
		s.wantServed(kmsg.Produce, map[string]int{"alice": 3})
	})
}

func TestUnfinishedRenewalEnds(t *testing.T) {
	runSecured(t, func(t *testing.T, s *secured) {
		c := s.connect(s.proxy(auth.Options{}), as(auth.OAuthBearer, "alice"))
		time.Sleep(time.Minute)
		c.Do(handshake(1, auth.OAuthBearer))
		if c.ClosedWithin(29*time.Second) || !c.ClosedWithin(2*time.Second) {
			t.Error("want a close 30s after the handshake")
		}
	})
}

func TestRenewalBehindPipelinedRequests(t *testing.T) {
	runSecured(t, func(_ *testing.T, s *secured) {
		s.change(func() { s.maxReauth = time.Minute })
		c := s.connect(s.proxy(auth.Options{}), as(auth.Plain, "alice"))
		s.SetLatency(20 * time.Millisecond)
		requests := []kmsg.Request{
			s.topic.Write("v", 0, 1, 2), s.topic.Fetch(kafkatest.Offsets{0: 1}),
			handshake(1, auth.Plain), message([]byte("\x00alice\x00alice-secret")), s.topic.Write("v", 0, 1, 2),
		}
		c.Send(requests...)
		for range requests {
			c.Receive() // which checks the order
		}
		s.wantServed(kmsg.Produce, map[string]int{"alice": 6})
	})
}
