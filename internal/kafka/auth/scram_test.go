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
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"culvert/internal/kafka/auth"
	"culvert/internal/kafka/kafkatest"
)

func holds(passwords map[string]string) func(string) (string, error) {
	return func(user string) (string, error) { return passwords[user], nil }
}

func (s *secured) wantRefused(p *kafkatest.Proxy, mechanism sasl.Mechanism, reason string) {
	s.t.Helper()
	c := p.Connect()
	if _, err := tryLogin(c, 1, mechanism); !errors.Is(err, kerr.SaslAuthenticationFailed) || !strings.Contains(err.Error(), reason) {
		s.t.Errorf("got %v, want a refusal that mentions %q", err, reason)
	}
	s.wantShut(c)
}

func TestHeldPasswordsProveNothing(t *testing.T) {
	runSecured(t, func(t *testing.T, s *secured) {
		p := s.proxy(auth.Options{Password: holds(map[string]string{"alice": "old-secret", "ghost": password("ghost")})})
		s.wantRefused(p, with(auth.Scram256, "alice", "old-secret"), "invalid")
		s.wantRefused(p, as(auth.Scram256, "ghost"), "invalid")
		s.wantRefused(p, as(auth.Scram256, "alice"), "holds another password")
		s.wantRefused(p, as(auth.Scram256, "bob"), "holds no password")
		s.wantOnlyLogins()
		wantLogged(t, p, "--scram-users")
	})
}

func TestUnreadableUsersFileIsNoVerdict(t *testing.T) {
	runSecured(t, func(t *testing.T, s *secured) {
		p := s.proxy(auth.Options{Password: func(string) (string, error) { return "", errors.New("no such file") }})
		if _, err := tryLogin(p.Connect(), 1, as(auth.Scram256, "alice")); !errors.Is(err, io.EOF) {
			t.Errorf("got %v, want a close", err)
		}
		wantLogged(t, p, "no such file")
	})
}

func TestUserNamesWithEscapes(t *testing.T) {
	runSecured(t, func(_ *testing.T, s *secured) {
		const user = "cn=a,ou=2C"
		s.change(func() { s.passwords[user] = password(user) })
		s.write(s.connect(s.proxy(holding), as(auth.Scram256, user)))
		s.wantServed(kmsg.Produce, map[string]int{user: 3})
	})
}

func TestTokensServeOnlyWhomPasswordsDoNot(t *testing.T) {
	runSecured(t, func(_ *testing.T, s *secured) {
		p := s.proxy(auth.Options{DelegationTokens: true, Password: holds(map[string]string{"alice": password("alice"), "bob": "old-secret"})})
		for range 2 {
			for _, user := range []string{"alice", "bob", "culvert"} {
				s.write(s.connect(p, as(auth.Scram256, user)))
			}
		}
		s.wantServed(kmsg.CreateDelegationToken, map[string]int{"bob": 1, "culvert": 1})
		s.wantServed(kmsg.Produce, map[string]int{"alice": 6, "bob": 6, "culvert": 6})
	})
}

func TestDeletedUserWithALiveToken(t *testing.T) {
	runSecured(t, func(t *testing.T, s *secured) {
		p := s.proxy(delegating)
		renewing, lingering := s.connect(p, as(auth.Scram256, "alice")), s.connect(p, as(auth.Scram256, "alice"))
		s.change(func() { delete(s.passwords, "alice") })
		s.wantRefused(p, as(auth.Scram256, "alice"), "invalid")
		if _, err := tryLogin(renewing, 1, as(auth.Scram256, "alice")); !errors.Is(err, kerr.SaslAuthenticationFailed) {
			t.Errorf("renewal: got %v", err)
		}
		s.wantShut(renewing)
		time.Sleep(time.Hour)
		s.wantShut(lingering)
		s.wantServed(kmsg.Produce, map[string]int{})
	})
}

func TestTokensAreReplacedUnderARunningClient(t *testing.T) {
	runSecured(t, func(_ *testing.T, s *secured) {
		s.work(s.proxy(delegating).Connect(), as(auth.Scram256, "alice"), 14, 7*time.Minute)
		s.wantServed(kmsg.CreateDelegationToken, map[string]int{"alice": 3})
	})
}

func TestNewTokenIsSlowToReachBrokers(t *testing.T) {
	runSecured(t, func(_ *testing.T, s *secured) {
		s.change(func() { s.tokenDelay = time.Second })
		s.write(s.connect(s.proxy(delegating), as(auth.Scram256, "alice")))
		s.wantServed(kmsg.CreateDelegationToken, map[string]int{"alice": 1})
	})
}

func TestRevokedTokenIsReplaced(t *testing.T) {
	runSecured(t, func(_ *testing.T, s *secured) {
		p := s.proxy(delegating)
		c := s.connect(p, as(auth.Scram256, "alice"))
		time.Sleep(time.Minute)
		s.change(func() { s.tokens[0].end = time.Now() })
		s.wantShut(c)
		s.write(s.connect(p, as(auth.Scram256, "alice")))
	})
}

func TestClusterWithoutTokens(t *testing.T) {
	runSecured(t, func(_ *testing.T, s *secured) {
		s.Intercept(kmsg.CreateDelegationToken, func(call *kafkatest.Call) kmsg.Response {
			return &kmsg.CreateDelegationTokenResponse{Version: call.Request.GetVersion(), ErrorCode: kerr.DelegationTokenAuthDisabled.Code}
		})
		s.wantRefused(s.proxy(delegating), as(auth.Scram256, "alice"), "delegation.token.secret.key")
	})
}

func TestClientThatBringsItsOwnToken(t *testing.T) {
	runSecured(t, func(_ *testing.T, s *secured) {
		var id string
		s.change(func() {
			id = s.issue("bob", time.Hour).id
			s.passwords[id] = password(id)
		})
		token := scram.Auth{User: id, Pass: tokenHMAC(id), IsToken: true}.AsSha256Mechanism()

		// A user of the same name has left a token behind, which is not this client's.
		p := s.proxy(delegating)
		s.connect(p, as(auth.Scram256, id))
		s.wantRefused(p, token, "holds no password")

		s.write(s.connect(s.proxy(auth.Options{Password: holds(map[string]string{id: tokenHMAC(id)})}), token))
		s.wantServed(kmsg.Produce, map[string]int{"bob": 3})
	})
}
