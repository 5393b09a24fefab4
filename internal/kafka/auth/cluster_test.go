package auth_test

import (
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/xdg-go/scram"

	"culvert/internal/kafka/auth"
	"culvert/internal/kafka/kafkatest"
	"culvert/internal/memnet"
)

var mechanisms = []string{auth.Plain, auth.Scram256, auth.Scram512, auth.OAuthBearer}

// secured gives a scripted cluster the login rules of Kafka, of which kfake
// lacks error 58, expiry, OAUTHBEARER and delegation tokens.
type secured struct {
	*kafkatest.Cluster
	t     *testing.T
	topic *kafkatest.Topic

	mu sync.Mutex // guards the rest; see change
	// maxReauth is connections.max.reauth.ms, and tokenDelay how long a new
	// delegation token stays unknown.
	maxReauth, tokenDelay time.Duration
	offered               []string
	passwords             map[string]string
	tokens                []*delegationToken
	links                 map[*memnet.Link]*link
	// served counts the requests behind a login, by principal and API.
	served map[string]map[kmsg.Key]int
	// expired counts the connections that were closed for using an ended session.
	expired int
}

type delegationToken struct {
	id, owner  string
	start, end time.Time
}

// link is the login state of one connection.
type link struct {
	principal, mechanism string
	byToken              bool
	end, renewed         time.Time
	failed               bool

	step func(message string) (answer string, err error) // nil outside an exchange
	// What the exchange under way has shown. The candidate is set once it is proved.
	candidate string
	limit     time.Time
}

func runSecured(t *testing.T, test func(t *testing.T, s *secured)) {
	t.Helper()
	kafkatest.Run(t, func(t *testing.T, c *kafkatest.Cluster) {
		s := &secured{
			Cluster: c, t: t, topic: c.CreateTopic("orders", 3), offered: append([]string{auth.GSSAPI, homeMade}, mechanisms...),
			passwords: map[string]string{"alice": password("alice"), "bob": password("bob"), "culvert": password("culvert")},
			links:     map[*memnet.Link]*link{}, served: map[string]map[kmsg.Key]int{},
		}
		c.Intercept(kafkatest.AnyKey, s.intercept)
		test(t, s)
	})
}

func password(user string) string { return user + "-secret" }

// change runs f between two requests.
func (s *secured) change(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

func (s *secured) intercept(call *kafkatest.Call) kmsg.Response {
	if response, handled := s.judge(call); handled {
		return response
	}
	response := call.Execute()
	if versions, ok := response.(*kmsg.ApiVersionsResponse); ok {
		versions.ApiKeys = append(slices.Clone(versions.ApiKeys), kmsg.ApiVersionsResponseApiKey{ApiKey: kmsg.CreateDelegationToken.Int16(), MaxVersion: 3})
	}
	return response
}

func (s *secured) judge(call *kafkatest.Call) (response kmsg.Response, handled bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.links[call.Link] == nil {
		s.links[call.Link] = &link{}
	}
	l, key := s.links[call.Link], kmsg.Key(call.Request.Key())
	switch {
	case l.failed:
		return nil, true
	case l.step != nil && key == kmsg.SASLAuthenticate:
		return s.authenticate(l, call.Request.(*kmsg.SASLAuthenticateRequest)), true
	case l.step != nil && key == kmsg.Metadata:
		l.failed = true
		return call.Request.ResponseKind(), true // This has no place for the error.
	case l.step != nil:
		return nil, true
	case key == kmsg.SASLHandshake:
		return s.handshake(l, call.Request.(*kmsg.SASLHandshakeRequest)), true
	case !l.end.IsZero() && time.Now().After(l.end):
		s.expired++
		return nil, true
	case key == kmsg.ApiVersions:
		return nil, false
	case l.principal == "":
		return nil, true
	}
	if s.served[l.principal] == nil {
		s.served[l.principal] = map[kmsg.Key]int{}
	}
	s.served[l.principal][key]++
	if req, ok := call.Request.(*kmsg.CreateDelegationTokenRequest); ok {
		return s.createToken(l, req), true
	}
	return nil, false
}

func (s *secured) handshake(l *link, req *kmsg.SASLHandshakeRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.SASLHandshakeResponse)
	resp.SupportedMechanisms = s.offered
	switch {
	case l.principal != "" && (l.end.IsZero() || time.Since(l.renewed) < time.Second):
		resp.ErrorCode = kerr.IllegalSaslState.Code
	case !slices.Contains(resp.SupportedMechanisms, req.Mechanism), l.principal != "" && l.mechanism != req.Mechanism:
		resp.ErrorCode, l.failed = kerr.UnsupportedSaslMechanism.Code, true
	default:
		l.mechanism, l.candidate, l.limit = req.Mechanism, "", time.Time{}
		l.step = map[string]func(string) (string, error){
			auth.Plain: s.plain(l), auth.OAuthBearer: bearer(l), auth.Scram256: s.scram(l, scram.SHA256), auth.Scram512: s.scram(l, scram.SHA512),
			auth.GSSAPI: s.opaque(l, ""), homeMade: s.opaque(l, "welcome"),
		}[req.Mechanism]
	}
	return resp
}

func (s *secured) authenticate(l *link, req *kmsg.SASLAuthenticateRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.SASLAuthenticateResponse)
	answer, err := l.step(string(req.SASLAuthBytes))
	if l.candidate != "" && l.principal != "" && l.candidate != l.principal {
		err = errors.New("Cannot change principals during re-authentication")
	}
	if err != nil {
		resp.ErrorCode, resp.ErrorMessage, l.failed = kerr.SaslAuthenticationFailed.Code, new("Authentication failed: "+err.Error()), true
		return resp
	}
	if resp.SASLAuthBytes = []byte(answer); l.candidate == "" {
		return resp
	}
	if l.principal != "" {
		l.renewed = time.Now()
	}
	l.principal, l.end, l.step = l.candidate, l.limit, nil
	if end := time.Now().Add(s.maxReauth); s.maxReauth > 0 && (l.end.IsZero() || end.Before(l.end)) {
		l.end = end
	}
	if !l.end.IsZero() {
		resp.SessionLifetimeMillis = time.Until(l.end).Milliseconds()
	}
	return resp
}

var errCredentials = errors.New("invalid credentials")

func (s *secured) plain(l *link) func(string) (string, error) {
	return func(message string) (string, error) {
		fields := strings.Split(message, "\x00")
		if len(fields) != 3 || fields[2] == "" || s.passwords[fields[1]] != fields[2] {
			return "", errCredentials
		}
		l.candidate = fields[1]
		return "", nil
	}
}

// scramKeys holds a client for each password, since a client remembers the keys that it derives.
var scramKeys sync.Map

func (s *secured) scram(l *link, hash scram.HashGeneratorFcn) func(string) (string, error) {
	var owner string
	server, _ := hash.NewServer(func(user string) (scram.StoredCredentials, error) {
		secret := s.passwords[user]
		if owner = user; l.byToken {
			i := slices.IndexFunc(s.tokens, func(t *delegationToken) bool {
				return t.id == user && time.Since(t.start) >= s.tokenDelay && time.Now().Before(t.end)
			})
			if i < 0 {
				return scram.StoredCredentials{}, errCredentials
			}
			owner, secret, l.limit = s.tokens[i].owner, tokenHMAC(user), s.tokens[i].end
		}
		if secret == "" {
			return scram.StoredCredentials{}, errCredentials
		}
		client, _ := hash.NewClientUnprepped(user, secret, "")
		known, _ := scramKeys.LoadOrStore(l.mechanism+secret, client)
		return known.(*scram.Client).GetStoredCredentialsWithError(scram.KeyFactors{Salt: user, Iters: 4096})
	})
	conversation := server.NewConversation()
	return func(message string) (string, error) {
		if strings.HasPrefix(message, "n,") {
			l.byToken = strings.HasSuffix(message, ",tokenauth=true")
		}
		answer, err := conversation.Step(message)
		if conversation.Valid() {
			l.candidate = owner
		}
		return answer, err
	}
}

func tokenHMAC(id string) string { return base64.StdEncoding.EncodeToString([]byte("hmac of " + id)) }

func (s *secured) createToken(l *link, req *kmsg.CreateDelegationTokenRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.CreateDelegationTokenResponse)
	if l.byToken {
		resp.ErrorCode = kerr.DelegationTokenRequestNotAllowed.Code
		return resp
	}
	token := s.issue(l.principal, time.Duration(req.MaxLifetimeMillis)*time.Millisecond)
	const skew = 5 * time.Hour
	resp.TokenID, resp.HMAC = token.id, []byte("hmac of "+token.id)
	resp.IssueTimestamp, resp.ExpiryTimestamp = token.start.Add(skew).UnixMilli(), token.end.Add(skew).UnixMilli()
	return resp
}

func (s *secured) issue(owner string, lifetime time.Duration) *delegationToken {
	token := &delegationToken{id: fmt.Sprint("token", len(s.tokens)), owner: owner, start: time.Now(), end: time.Now().Add(lifetime)}
	s.tokens = append(s.tokens, token)
	return token
}

var (
	signingKey  = []byte("the issuer's key")
	bearerToken = regexp.MustCompile("auth=Bearer ([^\x01]+)")
)

// accessToken is a JWT. Brokers take the principal from its client_id.
func accessToken(principal, subject string, lifetime time.Duration) string {
	claims := jwt.MapClaims{"client_id": principal, "sub": subject, "exp": time.Now().Add(lifetime).Unix()}
	token, _ := jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString(signingKey)
	return token
}

// bearer answers a bad token as RFC 7628 has it: with a challenge, and no error yet.
func bearer(l *link) func(string) (string, error) {
	return func(message string) (string, error) {
		m, claims := bearerToken.FindStringSubmatch(message), jwt.MapClaims{}
		if m == nil {
			return "", errors.New("invalid_token")
		}
		if _, err := jwt.ParseWithClaims(m[1], claims, func(*jwt.Token) (any, error) { return signingKey, nil }); err != nil {
			return `{"status":"invalid_token"}`, nil
		}
		end, _ := claims.GetExpirationTime()
		l.candidate, l.limit = claims["client_id"].(string), end.Time
		return "", nil
	}
}

// wantServed checks the count of one API's requests for each principal.
func (s *secured) wantServed(key kmsg.Key, want map[string]int) {
	s.t.Helper()
	got := map[string]int{}
	s.change(func() {
		for principal, counts := range s.served {
			if counts[key] > 0 {
				got[principal] = counts[key]
			}
		}
	})
	if fmt.Sprint(got) != fmt.Sprint(want) {
		s.t.Errorf("%s was served to %v, want %v", key.Name(), got, want)
	}
}
