package auth_test

import (
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka"
	"culvert/internal/kafka/auth"
	"culvert/internal/kafka/kafkatest"
	"culvert/internal/observe"
)

func TestClientsKeepTheirIdentity(t *testing.T) {
	eachWay(t, func(t *testing.T, s *secured, w way) {
		p := s.proxy(w.options)
		for version, user := range []string{"alice", "bob"} {
			c := p.Connect()
			if k := c.Versions()[kmsg.SASLHandshake]; k.MinVersion != 0 || k.MaxVersion != 1 {
				t.Errorf("handshakes v%d-%d are advertised, want v0-1", k.MinVersion, k.MaxVersion)
			}
			if _, err := tryLogin(c, int16(version), as(w.mechanism, user)); err != nil {
				t.Fatalf("handshake v%d: %v", version, err)
			}
			s.write(c)
			if got := p.Options.Observer.Clients()[version].Principal; got != user {
				t.Errorf("the status page shows %q, want %q", got, user)
			}
		}
		s.wantServed(kmsg.Produce, map[string]int{"alice": 3, "bob": 3})
	})
}

func TestWrongCredentials(t *testing.T) {
	eachWay(t, func(t *testing.T, s *secured, w way) {
		p := s.proxy(w.options)
		s.connect(p, as(w.mechanism, "alice")) // whatever this leaves behind opens no door
		s.ForgetCalls()
		for version, want := range []error{io.EOF, kerr.SaslAuthenticationFailed} {
			c := p.Connect()
			if _, err := tryLogin(c, int16(version), with(w.mechanism, "alice", "wrong-secret")); !errors.Is(err, want) {
				t.Errorf("handshake v%d: got %v, want %v", version, err, want)
			}
			s.wantShut(c)
		}
		s.wantOnlyLogins()
		wantLogged(t, p, "invalid")
		if got := p.Options.Observer.FaultCounts()[observe.LoginRefused]; got != 2 {
			t.Errorf("%d refused logins were counted, want 2", got)
		}
	})
}

func TestNothingPassesBeforeALoginIsAccepted(t *testing.T) {
	for name, before := range map[string][]kmsg.Request{
		"no login":                 nil,
		"handshake alone":          {handshake(1, auth.Plain)},
		"message alone":            {message([]byte("\x00alice\x00alice-secret"))},
		"two handshakes":           {handshake(1, auth.Plain), handshake(1, auth.Plain)},
		"wrong password":           {handshake(1, auth.Plain), message([]byte("\x00alice\x00wrong"))},
		"empty message":            {handshake(1, auth.Plain), message(nil)},
		"unknown mechanism":        {handshake(1, "NONE"), message([]byte("\x00alice\x00alice-secret"))},
		"half of SCRAM":            {handshake(1, auth.Scram256), message([]byte("n,,n=alice,r=nonce"))},
		"SCRAM with no proof":      {handshake(1, auth.Scram256), message([]byte("n,,n=alice,r=nonce")), message([]byte("c=biws,r=nonce,p="))},
		"token that is challenged": {handshake(1, auth.OAuthBearer), message([]byte("n,,\x01auth=Bearer forged\x01\x01"))},
	} {
		t.Run(name, func(t *testing.T) {
			runSecured(t, func(t *testing.T, s *secured) {
				c := s.proxy(holding).Connect()
				c.Send(append(before, s.topic.Write("v", 0, 1, 2))...)
				for resp, err := c.TryReceive(); err == nil; resp, err = c.TryReceive() {
					if resp.Key() == kmsg.Produce.Int16() {
						t.Error("the write was answered")
					}
				}
				s.wantOnlyLogins()
			})
		})
	}
}

func TestRequestsMayFollowALoginAtOnce(t *testing.T) {
	runSecured(t, func(_ *testing.T, s *secured) {
		c := s.proxy(auth.Options{}).Connect()
		c.Send(handshake(1, auth.Plain), message([]byte("\x00alice\x00alice-secret")), s.topic.Write("v", 0, 1, 2))
		for range 3 {
			c.Receive()
		}
		s.wantServed(kmsg.Produce, map[string]int{"alice": 3})
	})
}

func TestSkippedLoginIsExplained(t *testing.T) {
	runSecured(t, func(t *testing.T, s *secured) {
		p := s.Proxy(kafka.Options{}) // which knows nothing of the cluster yet
		s.wantShut(p.Connect())
		s.wantOnlyLogins()
		wantLogged(t, p, "without logging in")
	})
}

func TestHalfAMinuteToLogIn(t *testing.T) {
	for name, dawdle := range map[string]func(*kafkatest.Client){
		"silent":       func(*kafkatest.Client) {},
		"mid-exchange": func(c *kafkatest.Client) { time.Sleep(5 * time.Second); c.Do(handshake(1, auth.Plain)) },
		"mid-frame":    func(c *kafkatest.Client) { time.Sleep(29 * time.Second); _, _ = c.Conn.Write([]byte{0, 0, 1, 0, 0}) },
		"asking for versions": func(c *kafkatest.Client) {
			for range 29 {
				time.Sleep(time.Second)
				c.Versions()
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			runSecured(t, func(t *testing.T, s *secured) {
				p := s.proxy(auth.Options{})
				start, c, member := time.Now(), p.Connect(), s.connect(p, as(auth.Plain, "bob"))
				dawdle(c)
				if closed := c.ClosedWithin(time.Minute); !closed || time.Since(start).Round(time.Second) != 30*time.Second {
					t.Errorf("closed = %v after %v, want a close after 30s", closed, time.Since(start))
				}
				wantLogged(t, p, "30s")
				synctest.Wait()
				if open := len(p.Upstream()); open > 0 {
					t.Errorf("%d connections to brokers are left", open)
				}
				s.write(member)
			})
		})
	}
}

func TestALoginsConnectionServesOnOrIsClosed(t *testing.T) {
	runSecured(t, func(t *testing.T, s *secured) {
		p := s.proxy(auth.Options{})
		first := s.connect(p, as(auth.Plain, "bob"))
		first.Do(s.topic.Metadata()) // From here on Culvert knows the brokers.
		first.Close()
		time.Sleep(time.Minute)
		s.ForgetCalls()

		s.connect(p, as(auth.Plain, "alice")).Do(s.topic.Metadata())
		s.connect(p, as(auth.Plain, "bob"))
		time.Sleep(6 * time.Second)
		if logins, open := len(s.Calls(kmsg.SASLAuthenticate)), len(p.Upstream()); logins != 2 || open != 1 {
			t.Errorf("two clients cost %d logins, and the one that asked something has %d connections", logins, open)
		}
	})
}

func TestALoginsConnectionIsKeptWhileItsBrokerIsSlow(t *testing.T) {
	runSecured(t, func(t *testing.T, s *secured) {
		p := s.proxy(auth.Options{})
		s.connect(p, as(auth.Plain, "bob")).Do(s.topic.Metadata())
		s.Intercept(kmsg.Metadata, func(call *kafkatest.Call) kmsg.Response {
			time.Sleep(6 * time.Second)
			return call.Execute()
		})
		s.ForgetCalls()

		s.connect(p, as(auth.Plain, "alice")).Do(s.topic.Metadata())
		witness := s.Calls(kmsg.SASLAuthenticate)[0].Link
		if !slices.ContainsFunc(s.Calls(kmsg.Metadata), func(call *kafkatest.Call) bool { return call.Link == witness && call.ClientID != "culvert-check" }) {
			t.Error("the client's request had to wait for another login")
		}
	})
}

// Culvert learns of brokers only behind a login, so after a restart a crowd logs in at the seeds.
func TestACrowdAtARestartedProxyLogsInOnce(t *testing.T) {
	runSecured(t, func(t *testing.T, s *secured) {
		const size = 100
		p := s.proxy(auth.Options{})
		var crowd []*kafkatest.Client
		for range size {
			crowd = append(crowd, s.connect(p, as(auth.Plain, "alice")))
		}
		for _, c := range crowd {
			c.Do(s.topic.Metadata())
		}
		if logins := len(s.Calls(kmsg.SASLAuthenticate)); logins != size {
			t.Errorf("%d clients cost %d logins", size, logins)
		}
	})
}

func TestALaneToASeedEndsOnceBrokersAreKnown(t *testing.T) {
	runSecured(t, func(t *testing.T, s *secured) {
		c := s.connect(s.proxy(auth.Options{}), as(auth.Plain, "alice"))
		c.Do(s.topic.Metadata())
		time.Sleep(10 * time.Second)
		if s.Calls(kmsg.SASLAuthenticate)[0].Link.ClientOpen() {
			t.Error("it is kept, though no request will use it")
		}
		s.write(c)
	})
}

func TestHalfAMebibyteToLogIn(t *testing.T) {
	runSecured(t, func(t *testing.T, s *secured) {
		p := s.proxy(auth.Options{})
		c := p.Connect()
		_, _ = c.Conn.Write(kbin.AppendInt32(nil, 512<<10+1))
		if !c.ClosedWithin(time.Second) {
			t.Error("a larger frame is awaited")
		}
		wantLogged(t, p, "512 KiB")

		c = p.Connect()
		c.ID = strings.Repeat("x", 32_000)
		answered := 0
		for ; answered < 100; answered++ {
			if _, err := c.TryDo(kmsg.NewPtrApiVersionsRequest()); err != nil {
				break
			}
		}
		if answered != 16 {
			t.Errorf("%d frames of 32 kB were taken, want 16", answered)
		}

		c = s.connect(p, as(auth.Plain, "alice"))
		if code := kafkatest.Codes(c.Do(s.topic.Write(strings.Repeat("x", 600<<10), 0)))[0]; code != 0 {
			t.Errorf("a large write after the login got %v", kerr.ErrorForCode(code))
		}
	})
}

func TestStrangersShareASmallBudget(t *testing.T) {
	runSecured(t, func(t *testing.T, s *secured) {
		p := s.proxy(auth.Options{})
		upload := append([]byte{0, 7, 0, 0}, make([]byte, 400<<10)...)
		for range 200 {
			go p.Connect().Conn.Write(upload) //nolint:errcheck // It is meant to get stuck.
		}
		time.Sleep(time.Second)
		if budgets := p.Options.Budgets; budgets.Logins.Used() > budgets.Limit()/8 || budgets.Logins.Waiting() == 0 {
			t.Errorf("they hold %d bytes, and %d wait", budgets.Logins.Used(), budgets.Logins.Waiting())
		}
		began := time.Now()
		s.write(s.connect(p, as(auth.Plain, "bob")))
		if took := time.Since(began); took > 0 {
			t.Errorf("a member took %v", took)
		}
	})
}

func TestMechanismsThatCannotPass(t *testing.T) {
	runSecured(t, func(t *testing.T, s *secured) {
		p := s.proxy(auth.Options{})
		for _, mechanism := range []string{auth.Scram256, "GSSAPI", "NONE"} {
			c := p.Connect()
			resp := kafkatest.Ask[*kmsg.SASLHandshakeResponse](c, handshake(1, mechanism))
			if resp.ErrorCode != kerr.UnsupportedSaslMechanism.Code || !slices.Equal(resp.SupportedMechanisms, []string{auth.Plain, auth.OAuthBearer}) {
				t.Errorf("%s: got %+v", mechanism, resp)
			}
			s.wantShut(c)
		}
		wantLogged(t, p, "--scram-users")
	})
}

func TestClusterWithoutLogins(t *testing.T) {
	kafkatest.Run(t, func(t *testing.T, c *kafkatest.Cluster) {
		c.Intercept(kmsg.SASLHandshake, func(call *kafkatest.Call) kmsg.Response {
			return &kmsg.SASLHandshakeResponse{Version: call.Request.GetVersion(), ErrorCode: kerr.IllegalSaslState.Code}
		})
		p := c.Proxy(kafka.Options{})
		patient := p.Connect()
		if _, err := tryLogin(p.Connect(), 1, as(auth.Plain, "alice")); !errors.Is(err, kerr.IllegalSaslState) {
			t.Errorf("got %v, want the broker's error", err)
		}
		wantLogged(t, p, "may not use SASL")
		if patient.ClosedWithin(time.Minute) {
			t.Error("a silent client was closed although it needs no login")
		}
	})
}

func TestLoginAvoidsSilentBrokers(t *testing.T) {
	runSecured(t, func(t *testing.T, s *secured) {
		p := s.proxy(auth.Options{})
		s.Brokers[0].Endpoint().Mute()
		s.Brokers[1].Endpoint().Blackhole()
		for range 20 {
			start := time.Now()
			s.connect(p, as(auth.Plain, "alice"))
			if took := time.Since(start); took > 500*time.Millisecond {
				t.Errorf("a login took %v", took)
			}
		}
	})
}

func TestUncheckedLoginIsACloseAndNoVerdict(t *testing.T) {
	for name, fault := range map[string]func(*secured){
		"brokers stopped": func(s *secured) {
			for _, b := range s.Brokers {
				b.Stop()
			}
		},
		"brokers silent": func(s *secured) {
			for _, b := range s.Brokers {
				b.Endpoint().Mute()
			}
		},
		"verdict lost": func(s *secured) { s.Intercept(kmsg.SASLAuthenticate, kafkatest.LoseAnswer) },
	} {
		t.Run(name, func(t *testing.T) {
			runSecured(t, func(t *testing.T, s *secured) {
				p := s.proxy(auth.Options{})
				s.connect(p, as(auth.Plain, "alice"))
				fault(s)
				if _, err := tryLogin(p.Connect(), 1, as(auth.Plain, "alice")); !errors.Is(err, io.EOF) {
					t.Errorf("got %v, want a close", err)
				}
			})
		})
	}
}

func TestChangedPasswordEndsTheClientAtItsNextLane(t *testing.T) {
	runSecured(t, func(t *testing.T, s *secured) {
		p := s.proxy(auth.Options{})
		alice, bob := s.connect(p, as(auth.Plain, "alice")), s.connect(p, as(auth.Plain, "bob"))
		s.change(func() { s.passwords["alice"] = "new-secret" })
		s.wantShut(alice)
		s.write(bob)
		s.wantServed(kmsg.Produce, map[string]int{"bob": 3})
		time.Sleep(time.Minute)
		if logins := len(s.Calls(kmsg.SASLAuthenticate)); logins > 2+3+3 {
			t.Errorf("the brokers saw %d logins, so the old password was tried again", logins)
		}
		wantLogged(t, p, "invalid credentials")
		if faults := p.Options.Observer.FaultCounts(); faults[observe.BrokerDown] > 0 || faults[observe.LoginRefused] != 1 {
			t.Errorf("got faults %v, want one refused login and no broker down", faults)
		}
	})
}

func TestDeniedTopicStaysDeniedWhileItsRoutesAreCached(t *testing.T) {
	kafkatest.Run(t, func(t *testing.T, c *kafkatest.Cluster) {
		s := &secured{Cluster: c, t: t}
		admin := c.Brokers[0].Connect()
		s.login(admin, as(auth.Plain, "alice"))
		s.topic = c.CreateTopic("payroll", 3)
		p := c.Proxy(kafka.Options{})
		s.write(s.connect(p, as(auth.Plain, "alice")))
		synctest.Wait()

		bob := s.connect(p, as(auth.Plain, "bob"))
		for _, req := range []kmsg.Request{s.topic.Write("v", 0, 1, 2), s.topic.Fetch(s.topic.Start()), s.topic.ListOffsets(0, 1, 2)} {
			codes := kafkatest.Codes(bob.Do(req))
			for partition := range int32(3) {
				if codes[partition] != kerr.TopicAuthorizationFailed.Code {
					t.Errorf("%T, partition %d: got %v", req, partition, kerr.ErrorForCode(codes[partition]))
				}
			}
		}
		named := kafkatest.Ask[*kmsg.MetadataResponse](bob, s.topic.Metadata()).Topics[0]
		if named.ErrorCode != kerr.TopicAuthorizationFailed.Code || len(named.Partitions) > 0 {
			t.Errorf("Metadata by name shows %+v", named)
		}
		if all := kafkatest.Ask[*kmsg.MetadataResponse](bob, kafkatest.V(12, kmsg.NewPtrMetadataRequest())); len(all.Topics) > 0 {
			t.Errorf("the listing shows %+v", all.Topics)
		}
	}, kfake.EnableSASL(), kfake.EnableACLs(), kfake.Superuser(auth.Plain, "alice", password("alice")), kfake.User(auth.Plain, "bob", password("bob")))
}
