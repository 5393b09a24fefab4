package security

import (
	"crypto/tls"
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/test/harness"
)

// testTLS runs each kind of client side against each kind of broker side.
func testTLS(t *testing.T, c *cluster) {
	ca := harness.NewCA(t) // not the brokers'
	server, client := ca.Issue(t, "proxy", "127.0.0.1"), ca.Issue(t, "alice")
	serving := []string{"--tls-cert", server.CertFile, "--tls-key", server.KeyFile}
	verifying := append([]string{"--tls-client-ca", ca.CertFile}, serving...)
	pair, err := tls.LoadX509KeyPair(client.CertFile, client.KeyFile)
	harness.Check(t, err)
	trusting := &tls.Config{RootCAs: ca.Pool()}
	presenting := &tls.Config{RootCAs: ca.Pool(), Certificates: []tls.Certificate{pair}}
	identity := c.trusting("--broker-tls-cert", c.ca.Issue(t, "culvert").BothFile)

	for _, front := range []struct {
		name   string
		flags  []string
		config *tls.Config
	}{{"plaintext", nil, nil}, {"TLS", serving, trusting}, {"mutual", verifying, presenting}} {
		for _, back := range []struct {
			listener  listener
			flags     []string
			principal string
		}{{serverTLS, c.trusting(), "ANONYMOUS"}, {mutualTLS, identity, "culvert"}, {listener{name: "plaintext"}, nil, "ANONYMOUS"}} {
			t.Run(fmt.Sprintf("%s_to_%s", front.name, back.listener.name), func(t *testing.T) {
				var p *harness.Culvert
				if flags := slices.Concat(back.flags, front.flags); back.flags == nil {
					p = harness.StartCulvert(t, append([]string{"kafka", "--brokers", c.Direct()}, flags...)...)
				} else {
					p = c.proxy(t, back.listener, flags...)
				}
				c.roundTrip(t, p.Addr, back.principal, kgo.DialTLSConfig(front.config))
			})
		}
	}

	p := c.proxy(t, mutualTLS, append(identity, verifying...)...)
	c.kcatRoundTrip(t, p.Addr, "culvert", "security.protocol=ssl", "ssl.ca.location="+ca.CertFile,
		"ssl.certificate.location="+client.CertFile, "ssl.key.location="+client.KeyFile)
	stranger := harness.Client(t, p.Addr, kgo.DialTLSConfig(trusting), kgo.RequestRetries(0))
	if _, err := stranger.Request(harness.Context(t), kmsg.NewPtrMetadataRequest()); err == nil {
		t.Error("a client without a certificate was served")
	}
	p.AwaitOutput(t, "it showed no certificate")
}

func testTLSMismatches(t *testing.T, c *cluster) {
	for advice, mismatch := range map[string]struct {
		listener listener
		flags    []string
	}{
		"speaks TLS":               {serverTLS, nil},
		"did not answer in TLS":    {shortSessions, c.trusting()},
		"--broker-tls-ca":          {serverTLS, []string{"--broker-tls"}},
		"--broker-tls-server-name": {serverTLS, c.trusting("--broker-tls-server-name", "another.test")},
		"--broker-tls-cert":        {mutualTLS, c.trusting()},
	} {
		t.Run(advice, func(t *testing.T) { c.proxy(t, mismatch.listener, mismatch.flags...).AwaitOutput(t, advice) })
	}
}
