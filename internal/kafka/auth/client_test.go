package auth_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"culvert/internal/kafka"
	"culvert/internal/kafka/auth"
	"culvert/internal/kafka/kafkatest"
)

// holding is the options of a proxy that has everybody's first password.
var holding = auth.Options{Password: func(user string) (string, error) { return password(user), nil }}

var delegating = auth.Options{DelegationTokens: true}

// way is one way for a client to keep its identity.
type way struct {
	name, mechanism string
	options         auth.Options
}

func eachWay(t *testing.T, test func(t *testing.T, s *secured, w way)) {
	for _, w := range []way{
		{"PLAIN", auth.Plain, auth.Options{}},
		{"OAUTHBEARER", auth.OAuthBearer, auth.Options{}},
		{"SCRAM-SHA-256 held", auth.Scram256, holding},
		{"SCRAM-SHA-512 held", auth.Scram512, holding},
		{"SCRAM-SHA-256 delegated", auth.Scram256, delegating},
	} {
		t.Run(w.name, func(t *testing.T) { runSecured(t, func(t *testing.T, s *secured) { test(t, s, w) }) })
	}
}

// proxy starts Culvert and lets it find out that the cluster wants a login.
func (s *secured) proxy(options auth.Options) *kafkatest.Proxy {
	p := s.Proxy(kafka.Options{Auth: options})
	synctest.Wait()
	s.ForgetCalls()
	return p
}

// as returns a user's right credentials.
func as(mechanism, user string) sasl.Mechanism {
	if mechanism == auth.OAuthBearer {
		return tokens(user, time.Hour)
	}
	return with(mechanism, user, password(user))
}

func with(mechanism, user, secret string) sasl.Mechanism {
	return map[string]sasl.Mechanism{
		auth.Plain:       plain.Auth{User: user, Pass: secret}.AsMechanism(),
		auth.Scram256:    scram.Auth{User: user, Pass: secret}.AsSha256Mechanism(),
		auth.Scram512:    scram.Auth{User: user, Pass: secret}.AsSha512Mechanism(),
		auth.OAuthBearer: oauth.Auth{Token: secret}.AsMechanism(),
		auth.GSSAPI:      opaqueLogin{mechanism, user, secret},
		homeMade:         opaqueLogin{mechanism, user, secret},
	}[mechanism]
}

// tokens presents a new access token at each login.
func tokens(user string, lifetime time.Duration) sasl.Mechanism {
	return oauth.Oauth(func(context.Context) (oauth.Auth, error) {
		return oauth.Auth{Token: accessToken(user, user, lifetime)}, nil
	})
}

func handshake(version int16, mechanism string) *kmsg.SASLHandshakeRequest {
	return &kmsg.SASLHandshakeRequest{Version: version, Mechanism: mechanism}
}

func message(bytes []byte) *kmsg.SASLAuthenticateRequest {
	return &kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: bytes}
}

// tryLogin returns the lifetime that the client is told, or the error that it
// meets: one of kerr, or io.EOF for a close.
func tryLogin(c *kafkatest.Client, version int16, mechanism sasl.Mechanism) (lifetime time.Duration, err error) {
	resp, err := c.TryDo(handshake(version, mechanism.Name()))
	if err != nil {
		return 0, err
	}
	if err := kerr.ErrorForCode(resp.(*kmsg.SASLHandshakeResponse).ErrorCode); err != nil {
		return 0, err
	}
	send := sendFramed
	if version == 0 {
		send = sendBare
	}
	conversation, next, err := mechanism.Authenticate(context.Background(), "")
	for done := false; !done && err == nil; {
		var answer []byte
		if answer, lifetime, err = send(c, next); err == nil {
			done, next, err = conversation.Challenge(answer)
		}
	}
	return lifetime, err
}

func sendFramed(c *kafkatest.Client, bytes []byte) ([]byte, time.Duration, error) {
	resp, err := c.TryDo(message(bytes))
	if err != nil {
		return nil, 0, err
	}
	r := resp.(*kmsg.SASLAuthenticateResponse)
	if r.ErrorCode != 0 {
		return nil, 0, fmt.Errorf("%s: %w", *r.ErrorMessage, kerr.ErrorForCode(r.ErrorCode))
	}
	return r.SASLAuthBytes, time.Duration(r.SessionLifetimeMillis) * time.Millisecond, nil
}

func sendBare(c *kafkatest.Client, bytes []byte) ([]byte, time.Duration, error) {
	var size uint32
	_, _ = c.Conn.Write(kbin.AppendBytes(nil, bytes))
	if err := binary.Read(c.Conn, binary.BigEndian, &size); err != nil {
		return nil, 0, err
	}
	answer := make([]byte, size)
	_, err := io.ReadFull(c.Conn, answer)
	return answer, 0, err
}

func (s *secured) login(c *kafkatest.Client, mechanism sasl.Mechanism) time.Duration {
	s.t.Helper()
	lifetime, err := tryLogin(c, 1, mechanism)
	if err != nil {
		s.t.Fatalf("logging in by %s: %v", mechanism.Name(), err)
	}
	return lifetime
}

func (s *secured) connect(p *kafkatest.Proxy, mechanism sasl.Mechanism) *kafkatest.Client {
	s.t.Helper()
	c := p.Connect()
	s.login(c, mechanism)
	return c
}

// write produces to a partition on each broker, and wants no error.
func (s *secured) write(c *kafkatest.Client) {
	s.t.Helper()
	codes := kafkatest.Codes(c.Do(s.topic.Write("v", 0, 1, 2)))
	for p := range int32(3) {
		if code, ok := codes[p]; !ok || code != 0 {
			s.t.Fatalf("partition %d: answered %v, with %v", p, ok, kerr.ErrorForCode(code))
		}
	}
}

// wantShut checks that the connection is closed, or closes at a write, which it
// may first refuse as one that was never sent.
func (s *secured) wantShut(c *kafkatest.Client) {
	s.t.Helper()
	start := time.Now()
	if resp, err := c.TryDo(s.topic.Write("v", 0, 1, 2)); err == nil {
		unsent := kerr.NotLeaderForPartition.Code
		if got := kafkatest.Codes(resp); got[0] != unsent || got[1] != unsent || got[2] != unsent || !c.ClosedWithin(time.Second) {
			s.t.Errorf("a write was answered with %v, want a close", got)
		}
	}
	if took := time.Since(start); took > time.Second {
		s.t.Errorf("the close took %v", took)
	}
}

// wantOnlyLogins checks that no other request has so much as reached a broker.
func (s *secured) wantOnlyLogins() {
	s.t.Helper()
	synctest.Wait()
	for _, call := range s.Calls() {
		key := kmsg.Key(call.Request.Key())
		if call.ClientID == kafkatest.DefaultClientID && !slices.Contains([]kmsg.Key{kmsg.ApiVersions, kmsg.SASLHandshake, kmsg.SASLAuthenticate}, key) {
			s.t.Errorf("%s reached %v", key.Name(), call.Broker)
		}
	}
}

func wantLogged(t *testing.T, p *kafkatest.Proxy, text string) {
	t.Helper()
	synctest.Wait()
	log := strings.Join(p.Log(), "")
	if !strings.Contains(log, text) {
		t.Errorf("the log does not mention %q", text)
	}
	if strings.Contains(log, "-secret") {
		t.Error("the log holds a password")
	}
}
