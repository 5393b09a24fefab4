package pulsar_test

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/golang-jwt/jwt/v5"

	"culvert/test/harness"
)

// securedCluster wants TLS and tokens. Alice may use public/default, and Bob may not.
type securedCluster struct {
	*cluster
	ca     *harness.Certificate
	secret []byte
}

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
	server, secretFile := c.ca.Issue(t, "server", "127.0.0.1"), file(t, string(c.secret))
	c.start(t,
		fmt.Sprint("0:brokerServicePortTls=", c.port+tlsPorts), fmt.Sprint("1:brokerServicePortTls=", c.port+tlsPorts+1),
		"tlsCertificateFilePath="+server.CertFile, "tlsKeyFilePath="+server.KeyFile,
		"authenticationEnabled=true", "authenticationProviders=org.apache.pulsar.broker.authentication.AuthenticationProviderToken",
		"brokerClientAuthenticationPlugin=org.apache.pulsar.client.impl.auth.AuthenticationToken",
		"brokerClientAuthenticationParameters=token:"+c.token, "tokenSecretKey=file://"+secretFile,
		"authorizationEnabled=true", "superUserRoles=admin,proxy", "proxyRoles=proxy",
		"authenticationRefreshCheckSeconds=3", "transactionCoordinatorEnabled=false")
	c.admin(t, http.MethodPost, "namespaces/public/default/permissions/alice", `["produce","consume"]`)

	culvert := func(t *testing.T, flags ...string) *harness.Culvert {
		t.Helper()
		return startCulvert(t, append([]string{
			"pulsar", "--brokers", "pulsar+ssl://" + harness.Loopback(c.port+tlsPorts), "--broker-tls-ca", c.ca.CertFile,
			"--tls-cert", server.CertFile, "--tls-key", server.KeyFile,
		}, flags...)...)
	}
	proxyRole := []string{"--proxy-role", "--proxy-token-file", file(t, c.tokenOf(t, "proxy")+"\n")}
	certificate := func(t *testing.T, role string) pulsar.Authentication {
		t.Helper()
		issued := c.ca.Issue(t, role)
		return pulsar.NewAuthenticationTLS(issued.CertFile, issued.KeyFile)
	}

	together(t, map[string]func(*testing.T){
		"tokens pass through": func(t *testing.T) {
			proxy := culvert(t)
			c.testTokens(t, proxy)
			c.refused(t, proxy, certificate(t, "alice"))
			proxy.AwaitOutput(t, "the method tls cannot pass through")
		},
		"tokens with the proxy role": func(t *testing.T) {
			c.testTokens(t, culvert(t, append([]string{"--token-secret-key", secretFile}, proxyRole...)...))
		},
		"certificates with the proxy role": func(t *testing.T) {
			proxy := culvert(t, append([]string{"--tls-client-ca", c.ca.CertFile}, proxyRole...)...)
			alice, topic := c.client(t, proxy, certificate(t, "alice")), newTopic()
			publish(t, alice.producer(t, pulsar.ProducerOptions{Topic: topic}), 0, 5, 10)()
			alice.storedOnce(t, topic, 5)
			c.refused(t, proxy, certificate(t, "bob"))
		},
		"ready without a login": func(t *testing.T) {
			admin := harness.FreeAddr(t)
			culvert(t, "--admin", admin)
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

func (c *securedCluster) client(t *testing.T, proxy *harness.Culvert, login pulsar.Authentication) *client {
	t.Helper()
	return newClient(t, pulsar.ClientOptions{
		URL: "pulsar+ssl://" + proxy.Addr, TLSTrustCertsFilePath: c.ca.CertFile, TLSValidateHostname: true, Authentication: login,
	})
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
