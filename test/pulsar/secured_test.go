package pulsar_test

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/golang-jwt/jwt/v5"

	"culvert/test/harness"
)

// securedCluster wants TLS and a login. Alice and guests may use public/default, and Bob may not.
type securedCluster struct {
	*cluster
	ca         *harness.Certificate
	server     *harness.Certificate
	secret     []byte
	secretFile string
}

// hashOfWonderland is Alice's password as htpasswd stores it.
const hashOfWonderland = "$apr1$culvert0$u1qUqaCRg8BuYldU4gFcL0"

func (c *securedCluster) sign(role string, life time.Duration) (string, error) {
	return jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.MapClaims{"sub": role, "exp": time.Now().Add(life).Unix()}).SignedString(c.secret)
}

func (c *securedCluster) tokenOf(t *testing.T, role string) string {
	t.Helper()
	token, err := c.sign(role, time.Hour)
	harness.Check(t, err)
	return token
}

func file(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	harness.Check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestSecuredCluster(t *testing.T) {
	c := &securedCluster{cluster: newCluster(t), ca: harness.NewCA(t), secret: []byte(rand.Text() + rand.Text())}
	c.token = c.tokenOf(t, "admin")
	c.server, c.secretFile = c.ca.Issue(t, "server", "127.0.0.1", hiddenHost), file(t, string(c.secret))
	var ports []string
	for n := range 2 {
		ports = append(ports,
			fmt.Sprintf("%d:brokerServicePortTls=%d", n, c.port+tlsPorts+n), fmt.Sprintf("%d:webServicePortTls=%d", n, c.port+httpsPorts+n),
			fmt.Sprintf("%d:advertisedListeners=inside:pulsar://%s,inside:pulsar+ssl://%s,outside:pulsar+ssl://%s",
				n, c.broker(n), c.broker(tlsPorts+n), c.hidden(tlsPorts+n)))
	}
	const provider = "org.apache.pulsar.broker.authentication.AuthenticationProvider"
	c.start(t, append(ports,
		"tlsCertificateFilePath="+c.server.CertFile, "tlsKeyFilePath="+c.server.KeyFile, "tlsTrustCertsFilePath="+c.ca.CertFile,
		"authenticationEnabled=true", "authenticationProviders="+provider+"Token,"+provider+"Basic,"+provider+"Tls",
		"basicAuthConf=file://"+file(t, "alice:"+hashOfWonderland+"\n"), "haProxyProtocolEnabled=true", "webServiceTrustXForwardedFor=true",
		"brokerClientAuthenticationPlugin=org.apache.pulsar.client.impl.auth.AuthenticationToken",
		"brokerClientAuthenticationParameters=token:"+c.token, "tokenSecretKey=file://"+c.secretFile,
		"authorizationEnabled=true", "superUserRoles=admin,proxy", "proxyRoles=proxy",
		"authenticationRefreshCheckSeconds=3", "transactionCoordinatorEnabled=false")...)
	for _, role := range []string{"alice", "guest"} {
		c.admin(t, http.MethodPost, "namespaces/public/default/permissions/"+role, `["produce","consume"]`)
	}
	// The lookup of a bundle without an owner could lead a direct client away from directSeed.
	for n := range 32 {
		c.topicOn(t, n%2)
	}

	certificate := func(t *testing.T, role string) pulsar.Authentication {
		t.Helper()
		issued := c.ca.Issue(t, role)
		return pulsar.NewAuthenticationTLS(issued.CertFile, issued.KeyFile)
	}

	together(t, map[string]func(*testing.T){
		"tokens pass through": func(t *testing.T) {
			proxy := c.culvert(t)
			c.testTokens(t, proxy)
			c.refused(t, proxy, certificate(t, "alice"))
			proxy.AwaitOutput(t, "the method tls cannot pass through")
		},
		"tokens with the proxy role": func(t *testing.T) {
			c.testTokens(t, c.proxyRole(t))
		},
		"certificates with the proxy role": func(t *testing.T) {
			proxy := c.proxyRole(t, "--tls-client-ca", c.ca.CertFile)
			alice, topic := c.client(t, proxy, certificate(t, "alice")), newTopic()
			publish(t, alice.producer(t, pulsar.ProducerOptions{Topic: topic}), 0, 5, 10)()
			alice.storedOnce(t, topic, 5)
			c.refused(t, proxy, certificate(t, "bob"))
		},
		"basic":            c.testBasic,
		"oauth2":           c.testOAuth2,
		"anonymous role":   c.testAnonymousRole,
		"admin API":        c.testAdminLogins,
		"client's address": c.testProxyHeader,
		"redirect for a client without TLS": func(t *testing.T) {
			proxy := startCulvert(t, slices.Concat([]string{
				"pulsar", "--brokers", "pulsar+ssl://" + c.hidden(tlsPorts), "--broker-http", "https://" + c.hidden(httpsPorts), "--broker-tls-ca", c.ca.CertFile,
			}, outside)...)
			topic := "persistent/public/default/" + c.topicOn(t, 1)
			c.admin(t, http.MethodPut, topic, "")
			if got := curl(t, "--header", "Authorization: Bearer "+c.token, "http://"+proxy.Addr+"/admin/v2/"+topic+"/stats"); got.status != "200" {
				t.Errorf("a topic on the other broker gave %v", got)
			}
		},
		"ready without a login": func(t *testing.T) {
			admin := harness.FreeAddr(t)
			c.culvert(t, "--admin", admin)
			harness.Eventually(t, "readiness", func() error {
				response, err := http.Get("http://" + admin + "/readyz") //nolint:noctx // loopback
				if err == nil && response.Body.Close() == nil && response.StatusCode != http.StatusOK {
					err = fmt.Errorf("status %s", response.Status)
				}
				return err
			})
		},
		"plaintext to the TLS port": func(t *testing.T) {
			startCulvert(t, "pulsar", "--brokers", "pulsar://"+harness.Loopback(c.port+tlsPorts)).AwaitOutput(t, "TLS")
		},
	})
}

// culvert starts a proxy for both protocols, which knows the brokers only by their hidden name.
func (c *securedCluster) culvert(t *testing.T, flags ...string) *harness.Culvert {
	t.Helper()
	return startCulvert(t, slices.Concat([]string{
		"pulsar", "--brokers", "pulsar+ssl://" + c.hidden(tlsPorts), "--broker-http", "https://" + c.hidden(httpsPorts),
		"--broker-tls-ca", c.ca.CertFile, "--tls-cert", c.server.CertFile, "--tls-key", c.server.KeyFile,
	}, outside, flags)...)
}

func (c *securedCluster) proxyRole(t *testing.T, flags ...string) *harness.Culvert {
	t.Helper()
	return c.culvert(t, append(flags, "--proxy-role", "--proxy-token-file", file(t, c.tokenOf(t, "proxy")+"\n"), "--token-secret-key", c.secretFile)...)
}

func (c *securedCluster) client(t *testing.T, proxy *harness.Culvert, login pulsar.Authentication) *client {
	t.Helper()
	return c.clientAt(t, "pulsar+ssl://"+proxy.Addr, login)
}

func (c *securedCluster) clientAt(t *testing.T, url string, login pulsar.Authentication) *client {
	t.Helper()
	return newClient(t, pulsar.ClientOptions{URL: url, TLSTrustCertsFilePath: c.ca.CertFile, TLSValidateHostname: true, Authentication: login})
}

// refused fails unless the login, or else its first request, is turned down.
func (c *securedCluster) refused(t *testing.T, proxy *harness.Culvert, login pulsar.Authentication) {
	t.Helper()
	stranger := c.client(t, proxy, login)
	result := make(chan error, 1)
	go func() {
		_, err := stranger.CreateProducer(pulsar.ProducerOptions{Topic: newTopic()})
		result <- err
	}()
	// The client retries a refused login until its timeout, so its log tells sooner.
	harness.Eventually(t, "a refusal", func() error {
		select {
		case err := <-result:
			if !strings.Contains(fmt.Sprint(err), "Auth") {
				t.Fatalf("a stranger got %v", err)
			}
		default:
			if !strings.Contains(stranger.logged(), "Failed to establish connection with broker") {
				return fmt.Errorf("no answer yet")
			}
		}
		return nil
	})
}

func (c *securedCluster) testTokens(t *testing.T, proxy *harness.Culvert) {
	var issued atomic.Int32
	alice := c.client(t, proxy, pulsar.NewAuthenticationTokenFromSupplier(func() (string, error) {
		issued.Add(1)
		return c.sign("alice", 10*time.Second)
	}))
	topic := newTopic()
	producer, consumer := alice.producer(t, pulsar.ProducerOptions{Topic: topic}), alice.consumer(t, pulsar.ConsumerOptions{Topic: topic})
	atLogin := issued.Load()

	c.refused(t, proxy, pulsar.NewAuthenticationToken(c.tokenOf(t, "bob")))
	c.refused(t, proxy, pulsar.NewAuthenticationToken(c.token+"x"))
	c.refused(t, proxy, nil)

	harness.Eventually(t, "two refreshes of both connections", func() error {
		if n := issued.Load() - atLogin; n < 4 {
			return fmt.Errorf("%d new tokens", n)
		}
		return nil
	})
	publish(t, producer, 0, 5, 10)()
	receive(t, consumer, 0, 5)
	for range 8 { // reaches the other broker, long after the first token has expired
		alice.producer(t, pulsar.ProducerOptions{Topic: newTopic()}).Close()
	}
	if strings.Contains(alice.logged(), "Reconnect") {
		t.Error("a refresh cost the client its connection")
	}
}
