package auth_test

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"culvert/internal/kafka/auth"
	"culvert/internal/kafka/kafkatest"
	"culvert/internal/kafka/wire"
)

func own(mechanism, secret string) auth.Options {
	return auth.Options{Own: auth.Password(mechanism, "culvert", secret)}
}

func TestCulvertLogsInForItsClients(t *testing.T) {
	for _, mechanism := range []string{auth.Plain, auth.Scram256, auth.Scram512} {
		runSecured(t, func(_ *testing.T, s *secured) {
			s.change(func() { s.maxReauth = 3 * time.Second })
			c := s.proxy(own(mechanism, password("culvert"))).Connect()
			time.Sleep(time.Minute) // no limit on a login applies
			for range 10 {
				s.write(c)
				time.Sleep(700 * time.Millisecond)
			}
			s.wantServed(kmsg.Produce, map[string]int{"culvert": 30})
		})
	}
}

func TestClientThatLogsInIsNeverLentTheIdentity(t *testing.T) {
	runSecured(t, func(t *testing.T, s *secured) {
		p := s.proxy(own(auth.Plain, password("culvert")))
		s.write(s.connect(p, as(auth.Plain, "alice")))
		s.wantRefused(p, with(auth.Plain, "alice", "wrong-secret"), "invalid")
		for _, mechanism := range []string{auth.Plain, auth.Scram256} {
			c := p.Connect()
			c.Do(handshake(1, mechanism))
			s.wantShut(c)
		}
		s.wantServed(kmsg.Produce, map[string]int{"alice": 3})

		late := p.Connect()
		s.write(late)
		if _, err := tryLogin(late, 1, as(auth.Plain, "alice")); !errors.Is(err, kerr.IllegalSaslState) {
			t.Errorf("a login after the first request: got %v", err)
		}
	})
}

func TestWrongOwnPasswordIsExplained(t *testing.T) {
	runSecured(t, func(t *testing.T, s *secured) {
		p := s.proxy(own(auth.Scram256, "wrong-secret"))
		s.wantShut(p.Connect())
		wantLogged(t, p, "Culvert's own credentials")
	})
}

// direct logs in on a connection straight to a broker.
func (s *secured) direct(ctx context.Context, credential *auth.Credential) error {
	socket, err := s.Net.Dial(ctx, s.Brokers[0].Address())
	if err != nil {
		return err
	}
	conn := wire.NewConn(socket, s.Brokers[0].Address(), "direct")
	defer conn.Close()
	if err := conn.Handshake(ctx, wire.Software{}); err != nil {
		return err
	}
	_, err = credential.Login(ctx, conn)
	return err
}

// issuer is an OAuth server that needs no network.
type issuer struct {
	issued       atomic.Int32
	down, faulty atomic.Bool
}

func (i *issuer) RoundTrip(r *http.Request) (*http.Response, error) {
	time.Sleep(10 * time.Millisecond)
	w := httptest.NewRecorder()
	w.Header().Set("Content-Type", "application/json")
	id, secret, _ := r.BasicAuth()
	token := accessToken(id, id, 100*time.Second)
	if i.faulty.Load() {
		token += "x"
	}
	if i.down.Load() || secret != password(id) || r.FormValue("grant_type") != "client_credentials" || r.FormValue("scope") != "kafka" {
		w.WriteHeader(http.StatusServiceUnavailable)
	} else {
		i.issued.Add(1)
		fmt.Fprintf(w, `{"access_token":%q,"expires_in":100}`, token)
	}
	return w.Result(), nil
}

func TestClientCredentials(t *testing.T) {
	runSecured(t, func(t *testing.T, s *secured) {
		server := &issuer{}
		ctx := context.WithValue(t.Context(), oauth2.HTTPClient, &http.Client{Transport: server})
		credential := auth.OAuth(&clientcredentials.Config{
			ClientID: "culvert", ClientSecret: password("culvert"), TokenURL: "https://issuer.test/token", Scopes: []string{"kafka"},
		}, map[string]string{"logicalCluster": "one"})
		want := func(when string, issued int32) {
			t.Helper()
			var wg sync.WaitGroup
			for range 5 {
				wg.Go(func() {
					if err := s.direct(ctx, credential); err != nil {
						t.Errorf("%s: %v", when, err)
					}
				})
			}
			if wg.Wait(); server.issued.Load() != issued {
				t.Errorf("%s: %d tokens were issued, want %d", when, server.issued.Load(), issued)
			}
		}
		want("at first", 1)
		if sent := s.Calls(kmsg.SASLAuthenticate)[0].Request.(*kmsg.SASLAuthenticateRequest).SASLAuthBytes; !strings.Contains(string(sent), "\x01logicalCluster=one\x01") {
			t.Errorf("the extension is missing from %q", sent)
		}
		time.Sleep(45 * time.Second)
		want("before half its life", 1)
		time.Sleep(10 * time.Second)
		want("after half its life", 2)

		server.down.Store(true)
		time.Sleep(90 * time.Second)
		want("while the issuer is down", 2)
		time.Sleep(20 * time.Second)
		if err := s.direct(ctx, credential); err == nil || auth.IsRefusal(err) || !strings.Contains(err.Error(), "--sasl-token-url") {
			t.Errorf("with no token left: got %v", err)
		}

		server.down.Store(false)
		server.faulty.Store(true)
		time.Sleep(time.Second)
		for range 3 {
			if err := s.direct(ctx, credential); !auth.IsRefusal(err) || !strings.Contains(err.Error(), "invalid_token") {
				t.Errorf("with a bad token: got %v", err)
			}
		}
		server.faulty.Store(false)
		time.Sleep(time.Second)
		want("after a refusal", 4)
	})
}

func TestOwnPrincipalMayChangeWithEachToken(t *testing.T) {
	runSecured(t, func(_ *testing.T, s *secured) {
		c := s.proxy(auth.Options{Own: auth.Issued(func() (string, time.Duration) {
			return accessToken(fmt.Sprint("role-", time.Now().Unix()), "", time.Minute), time.Minute
		})}).Connect()
		for range 20 {
			s.write(c)
			time.Sleep(10 * time.Second)
		}
	})
}

func TestMSKIAMPresentsASignedURL(t *testing.T) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	keys := filepath.Join(t.TempDir(), "credentials")
	if err := os.WriteFile(keys, []byte("[other]\naws_access_key_id=FROMFILE\naws_secret_access_key=secret\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_CONFIG_FILE", keys+".absent")
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", keys)
	t.Setenv("AWS_ACCESS_KEY_ID", "FROMENV")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "secret")

	for profile, key := range map[string]string{"": "FROMENV", "other": "FROMFILE"} {
		runSecured(t, func(t *testing.T, s *secured) {
			s.Intercept(kmsg.SASLAuthenticate, func(call *kafkatest.Call) kmsg.Response { return call.Request.ResponseKind() })
			if err := s.direct(t.Context(), auth.MSKIAM("eu-west-1", profile)); err != nil {
				t.Fatal(err)
			}
			token := bearerToken.FindSubmatch(s.Calls(kmsg.SASLAuthenticate)[0].Request.(*kmsg.SASLAuthenticateRequest).SASLAuthBytes)[1]
			text, _ := base64.RawURLEncoding.DecodeString(string(token))
			signed, err := url.Parse(string(text))
			if err != nil {
				t.Fatal(err)
			}
			if query := signed.Query(); query.Get("Action") != "kafka-cluster:Connect" || query.Get("X-Amz-Signature") == "" ||
				query.Get("X-Amz-Credential") != key+"/20000101/eu-west-1/kafka-cluster/aws4_request" {
				t.Errorf("the token is %s", signed)
			}
		})
	}
}
