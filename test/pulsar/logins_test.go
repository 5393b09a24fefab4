package pulsar_test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"culvert/internal/pulsar/wire"
	"culvert/test/harness"
)

// roundTrip fails unless the client can write and read topics of its own choice.
func (c *client) roundTrip(t *testing.T) {
	t.Helper()
	for range 4 {
		topic := newTopic()
		publish(t, c.producer(t, pulsar.ProducerOptions{Topic: topic}), 0, 5, 10)()
		c.storedOnce(t, topic, 5)
	}
}

func (c *securedCluster) testBasic(t *testing.T) {
	login := func(password string) pulsar.Authentication {
		basic, err := pulsar.NewAuthenticationBasic("alice", password)
		harness.Check(t, err)
		return basic
	}
	proxy := c.culvert(t)
	for _, url := range []string{"pulsar+ssl://" + c.broker(tlsPorts+directSeed), "pulsar+ssl://" + proxy.Addr, "https://" + proxy.Addr} {
		c.clientAt(t, url, login("wonderland")).roundTrip(t)
	}
	c.refused(t, proxy, login("looking glass"))
}

// issuer starts an OAuth2 server whose tokens are Alice's. Clients are told that
// each lasts for lag longer than it does.
func (c *securedCluster) issuer(t *testing.T, lag time.Duration) (url string, issued *atomic.Int32) {
	const life = 10 * time.Second
	issued = new(atomic.Int32)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if r.URL.Path != "/token" {
			fmt.Fprintf(w, `{"token_endpoint": "http://%s/token"}`, r.Host)
			return
		}
		token, err := c.sign("alice", life)
		if err != nil {
			t.Error(err)
		}
		issued.Add(1)
		fmt.Fprintf(w, `{"access_token": %q, "token_type": "Bearer", "expires_in": %d}`, token, (life+lag)/time.Second)
	}))
	t.Cleanup(server.Close)
	return server.URL, issued
}

// testOAuth2 keeps a producer connected while its tokens expire. A broker cuts a
// client that offers an expired token, but it looks only now and then. Culvert
// asks at once in proxy-role mode, so there the client's cache has to lag.
func (c *securedCluster) testOAuth2(t *testing.T) {
	passing := c.culvert(t).Addr
	tests := map[string]func(*testing.T){}
	for name, way := range map[string]struct {
		url string
		lag time.Duration
	}{
		"direct":       {"pulsar+ssl://" + c.broker(tlsPorts+directSeed), -time.Second},
		"pass-through": {"pulsar+ssl://" + passing, -time.Second},
		"https":        {"https://" + passing, -time.Second},
		"proxy role":   {"pulsar+ssl://" + c.proxyRole(t).Addr, time.Second},
	} {
		tests["python, "+name] = func(t *testing.T) {
			issuer, issued := c.issuer(t, way.lag)
			topic := newTopic()
			producer := startPuppet(t, "python", way.url, topic, "named", c.ca.CertFile, issuer)
			c.staysConnected(t, topic, issued, func() { producer.send(t) })
		}
		tests["go, "+name] = func(t *testing.T) {
			issuer, issued := c.issuer(t, way.lag)
			key := file(t, `{"client_id": "alice", "client_secret": "wonderland"}`)
			login := pulsar.NewAuthenticationOAuth2(map[string]string{"type": "client_credentials", "issuerUrl": issuer, "privateKey": key})
			topic := newTopic()
			producer := c.clientAt(t, way.url, login).producer(t, pulsar.ProducerOptions{Topic: topic})
			c.staysConnected(t, topic, issued, func() { publish(t, producer, 0, 1, 10)() })
		}
	}
	together(t, tests)
}

func (c *securedCluster) staysConnected(t *testing.T, topic string, issued *atomic.Int32, send func()) {
	t.Helper()
	send()
	before, first := c.stats(t, topic).Publishers, issued.Load()
	harness.Eventually(t, "two new tokens", func() error {
		send()
		if n := issued.Load() - first; n < 2 {
			return fmt.Errorf("%d so far", n)
		}
		return nil
	})
	send()
	if after := c.stats(t, topic).Publishers; !slices.Equal(before, after) {
		t.Errorf("the producer %v has become %v", before, after)
	}
}

func (c *securedCluster) testAnonymousRole(t *testing.T) {
	proxy := c.proxyRole(t, "--anonymous-role", "guest")
	for _, scheme := range []string{"pulsar+ssl://", "https://"} {
		c.clientAt(t, scheme+proxy.Addr, nil).roundTrip(t)
	}
	c.refused(t, proxy, pulsar.NewAuthenticationToken(c.token+"x"))
	c.refused(t, c.proxyRole(t), nil)
	c.refused(t, c.proxyRole(t, "--anonymous-role", "bob"), nil)
}

// testAdminLogins lists the tenants, which only a superuser may. The role of Culvert's own login is one.
func (c *securedCluster) testAdminLogins(t *testing.T) {
	token := func(role string) []string { return []string{"--header", "Authorization: Bearer " + c.tokenOf(t, role)} }
	certificate := func(role string) []string {
		issued := c.ca.Issue(t, role)
		return []string{"--cert", issued.CertFile, "--key", issued.KeyFile}
	}
	forged := []string{"--header", "X-Original-Principal: admin"}
	own := c.ca.Issue(t, "proxy")
	ownCertificate := []string{"--broker-tls-cert", own.CertFile, "--broker-tls-key", own.KeyFile}
	byToken := [][]string{nil, token("alice"), {"--user", "alice:wonderland"}, forged, append(token("alice"), forged...)}
	byCertificate := [][]string{certificate("alice"), append(certificate("alice"), forged...), append(certificate("alice"), "--header", "Connection: X-Original-Principal")}

	for name, way := range map[string]struct {
		address  string
		admitted []string
		refused  [][]string
	}{
		"direct":                          {c.broker(httpsPorts), token("admin"), byToken},
		"pass-through":                    {c.culvert(t).Addr, token("admin"), byToken},
		"pass-through with a certificate": {c.culvert(t, ownCertificate...).Addr, token("admin"), byToken},
		"proxy role":                      {c.proxyRole(t).Addr, token("admin"), byToken},
		"anonymous role":                  {c.proxyRole(t, "--anonymous-role", "guest").Addr, token("admin"), byToken},
		"certificates":                    {c.proxyRole(t, "--tls-client-ca", c.ca.CertFile).Addr, certificate("admin"), byCertificate},
		"certificates on both sides": {
			c.culvert(t, append(ownCertificate, "--proxy-role", "--tls-client-ca", c.ca.CertFile)...).Addr, certificate("admin"), byCertificate,
		},
	} {
		list := func(login []string) answer {
			return curl(t, slices.Concat(login, []string{"--cacert", c.ca.CertFile, "https://" + way.address + "/admin/v2/tenants"})...)
		}
		if got := list(way.admitted); got.status != "200" {
			t.Errorf("%s: the administrator got %v", name, got)
		}
		for i, login := range way.refused {
			if got := list(login); got.status != "401" && got.status != "403" {
				t.Errorf("%s: stranger %d got %v", name, i, got)
			}
		}
	}
}

func (c *securedCluster) testProxyHeader(t *testing.T) {
	authority, err := os.ReadFile(c.ca.CertFile)
	harness.Check(t, err)
	dialer := tls.Dialer{Config: &tls.Config{RootCAs: x509.NewCertPool()}}
	dialer.Config.RootCAs.AppendCertsFromPEM(authority)
	conn, err := dialer.DialContext(harness.Context(t), "tcp", c.culvert(t, "--broker-proxy-protocol").Addr)
	harness.Check(t, err)
	if got := c.addressInStats(t, conn, wire.NewConnect("test", "token", c.tokenOf(t, "alice"))); got != conn.LocalAddr().String() {
		t.Errorf("the client %v shows as %s", conn.LocalAddr(), got)
	}
}
