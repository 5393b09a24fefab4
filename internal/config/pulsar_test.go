package config

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"culvert/internal/pulsar/wire"
)

// loadPulsar reads one listener's settings, with files beside them.
func loadPulsar(t *testing.T, settings string, files map[string][]byte) (*Pulsar, error) {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	config, err := parse(filepath.Join(dir, "culvert.yaml"), "pulsar: [{"+settings+"}]", nil)
	if err != nil {
		return nil, err
	}
	return config.Listeners[0].(*Pulsar), nil
}

func TestPulsarServiceURLs(t *testing.T) {
	for brokers, want := range map[string]string{
		`"pulsar://a:1,b:2"`:                      "a:1 b:2",
		`"pulsar://A:1/, pulsar://b"`:             "a:1 b:6650",
		`["a:1", "[::1]:2"]`:                      "a:1 [::1]:2",
		`"pulsar+ssl://a,[fd00::1],b:2"`:          "a:6651 [fd00::1]:6651 b:2",
		`a, broker-tls: true`:                     "a:6651",
		`"pulsar://a", broker-tls-insecure: true`: "a:6651",
	} {
		p, err := loadPulsar(t, "brokers: "+brokers, nil)
		if err != nil {
			t.Fatal(err)
		}
		if got := strings.Join(p.Brokers.Strings(p.BrokerTLS), " "); got != want || p.BrokerTLS != strings.Contains(want, "6651") {
			t.Errorf("%s gave %s with TLS %v", brokers, got, p.BrokerTLS)
		}
	}
}

func TestPulsarWebAddresses(t *testing.T) {
	for settings, want := range map[string]string{
		`"http://A:1/, b"`:               "[http://a:1 http://b:80]",
		`"https://a,[::1]:2"`:            "[https://a:443 https://[::1]:2]",
		`a`:                              "[http://a:8080]",
		`a, broker-tls: true`:            "[https://a:8443]",
		`"http://a:1", broker-tls: true`: "[http://a:1]",
	} {
		p, err := loadPulsar(t, "brokers: a, broker-http: "+settings, nil)
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(p.WebBrokers()); got != want {
			t.Errorf("%s gave %s", settings, got)
		}
	}
}

func TestPulsarKeepAliveRules(t *testing.T) {
	p, err := loadPulsar(t, `brokers: a, role-claim: sub, keep-alive: 7s, keep-alive-for: [billing=5s, 10.1.2.3/16=3s]`, nil)
	if err != nil {
		t.Fatal(err)
	}
	policy := p.Policy()
	if policy.Listener != 7*time.Second || policy.Roles["billing"] != 5*time.Second || policy.Networks[netip.MustParsePrefix("10.1.0.0/16")] != 3*time.Second {
		t.Errorf("got %+v", policy)
	}
}

func TestPulsarKeysAndMistakes(t *testing.T) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	der, err := x509.MarshalPKIXPublicKey(key.Public())
	if err != nil {
		t.Fatal(err)
	}
	files := map[string][]byte{"der": der, "pem": pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der}), "token": []byte("\ufeffours\r\n")}
	const proxyRole = "brokers: a, proxy-role: true, proxy-token-file: token, "

	for _, file := range []string{"der", "pem"} {
		p, err := loadPulsar(t, proxyRole+"role-claim: roles, token-audience: here, token-public-key: "+file, files)
		if err != nil {
			t.Fatal(err)
		}
		for _, c := range []struct {
			method   jwt.SigningMethod
			key      any
			audience string
			admitted bool
		}{{jwt.SigningMethodES256, key, "here", true}, {jwt.SigningMethodES256, key, "there", false}, {jwt.SigningMethodHS256, files[file], "here", false}} {
			token, _ := jwt.NewWithClaims(c.method, jwt.MapClaims{"roles": []string{"alice"}, "aud": c.audience}).SignedString(c.key)
			identity, err := p.Login().Admit(wire.NewConnect("c", "token", token).Body, nil)
			if (err == nil) != c.admitted {
				t.Fatalf("%s for %s: %v", c.method.Alg(), c.audience, err)
			}
			if connect, _ := identity.Connect(); c.admitted && (identity.Role != "alice" || connect.Body.Text(wire.ConnectAuthData) != "ours") {
				t.Errorf("%q logs in with %q", identity.Role, connect.Body)
			}
		}
	}

	for settings, want := range map[string]string{
		`brokers: a, broker-http: "pulsar://a"`:          "not a web address",
		`brokers: a, broker-http: "http://a:8080/admin"`: "without a path",
		`brokers: a, broker-http: "http://a,https://b"`:  "mixed",
		`brokers: a, anonymous-role: guest`:              "needs proxy-role",
		`name: x`:                                        "name at least one broker",
		`brokers: "http://a:8080"`:                       "write pulsar://HOST:6650",
		`brokers: "pulsar://a:x"`:                        "not a broker's address",
		`brokers: "pulsar://a,pulsar+ssl://b"`:           "mixed",
		`brokers: a, allow-brokers: 10.0.0.0/8`:          "needs a port",
		`brokers: a, keep-alive-for: billing=5s`:         "only with role-claim",
		`brokers: a, keep-alive-for: 10.0.0.1=5`:         "WHO=DURATION",
		`brokers: a, keep-alive-max: 500ms`:              "below keep-alive-min",
		`brokers: a, rules: [principal=x deny]`:          "goes by principal",
		`brokers: a, token-public-key: der`:              "only in this mode",
		`brokers: a, proxy-role: true`:                   "a login of its own",
		proxyRole:                                        "could verify no client",
		proxyRole + `token-secret-key: pem`:              "is a public key",
		proxyRole + `token-secret-key: token`:            "at least 32",
		proxyRole + `token-public-key: token`:            "no public key",
	} {
		if _, err := loadPulsar(t, settings, files); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", settings, err, want)
		}
	}
}
