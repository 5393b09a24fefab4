package transport

import (
	"crypto/tls"
	"io"
	"net"
	"os"
	"testing"

	"culvert/internal/certtest"
)

func fixed(keys Keys) *Keyring {
	return must(NewKeyring(func() (Keys, error) { return keys, nil }, nil))
}

// Each case puts a Dialer in front of a Server, and so sees both sides' words.
func TestTLS(t *testing.T) {
	ca, other := certtest.NewCA(t), certtest.NewCA(t)
	local := ca.Issue(t, "local", "127.0.0.1").Pair()
	server := fixed(Keys{Certificate: local})
	named := fixed(Keys{Certificate: ca.Issue(t, "named", "kafka.test").Pair()})
	common := fixed(Keys{Certificate: ca.Issue(t, "common.test").Pair()})
	nameless := fixed(Keys{Certificate: ca.Issue(t, "Kafka Broker").Pair()})
	mutual := fixed(Keys{Certificate: local, Authorities: ca.Pool()})
	trusting, wary := fixed(Keys{Authorities: ca.Pool()}), fixed(Keys{Authorities: other.Pool()})
	stranger := fixed(Keys{Certificate: other.Issue(t, "stranger").Pair(), Authorities: ca.Pool()})

	for name, test := range map[string]struct {
		server           *Keyring
		dialer           *BrokerTLS
		dialled, refused string
	}{
		"verified":                {server: server, dialer: &BrokerTLS{Keys: trusting}},
		"mutual":                  {server: mutual, dialer: &BrokerTLS{Keys: mutual}},
		"server name":             {server: named, dialer: &BrokerTLS{Keys: trusting, ServerName: "kafka.test"}},
		"any host name":           {server: named, dialer: &BrokerTLS{Keys: trusting, AnyHostName: true}},
		"insecure":                {server: named, dialer: &BrokerTLS{Keys: wary, Insecure: true}},
		"wrong name":              {named, &BrokerTLS{Keys: trusting}, "add --broker-tls-server-name kafka.test ", "rejected Culvert's certificate"},
		"common name":             {server: common, dialer: &BrokerTLS{Keys: trusting, ServerName: "common.test"}},
		"wrong common name":       {common, &BrokerTLS{Keys: trusting}, "add --broker-tls-server-name common.test ", "rejected"},
		"common name and SAN":     {named, &BrokerTLS{Keys: trusting, ServerName: "named"}, "for another name", "rejected"},
		"common name, bad issuer": {common, &BrokerTLS{Keys: wary, ServerName: "common.test"}, "in --broker-tls-ca", "rejected"},
		"no host named":           {nameless, &BrokerTLS{Keys: trusting}, "names no host", "rejected"},
		"unknown issuer":          {server, &BrokerTLS{Keys: wary}, "in --broker-tls-ca", "trust the issuer of --tls-cert"},
		"any name, bad issuer":    {named, &BrokerTLS{Keys: wary, AnyHostName: true}, "in --broker-tls-ca", "rejected Culvert's certificate"},
		"no certificate":          {mutual, &BrokerTLS{Keys: trusting}, "in --broker-tls-cert", "showed no certificate"},
		"foreign certificate":     {mutual, &BrokerTLS{Keys: stranger}, "in --broker-tls-cert", "not valid under --tls-client-ca"},
	} {
		t.Run(name, func(t *testing.T) {
			log, lines := newLog()
			address := startLoopback(t, Options{TLS: test.server, Log: log})
			err := reach(t.Context(), &Dialer{TLS: test.dialer}, address)
			wantError(t, err, test.dialled)
			if err != nil {
				wantError(t, err, "TLS with broker "+address)
				lines.expect(t, "TLS with the client", test.refused)
			}
		})
	}

	t.Run("plaintext client", func(t *testing.T) {
		log, lines := newLog()
		if reach(t.Context(), new(Dialer), startLoopback(t, Options{TLS: server, Log: log})) == nil {
			t.Error("it was served")
		}
		lines.expect(t, "spoke plaintext to a TLS listener")
	})
	t.Run("plaintext broker", func(t *testing.T) {
		closes := &handler{func(conn net.Conn) { _, _ = io.CopyN(io.Discard, conn, 4) }}
		wantError(t, reach(t.Context(), &Dialer{TLS: new(BrokerTLS)}, startLoopback(t, Options{Service: closes})), "remove --broker-tls")
	})
	t.Run("redirect keeps the name", func(t *testing.T) {
		dialer := &Dialer{TLS: &BrokerTLS{Keys: trusting}, Map: map[string]string{"kafka.test": startLoopback(t, Options{TLS: named})}}
		wantError(t, reach(t.Context(), dialer, "kafka.test:9092"), "")
	})
}

func TestRenewedFilesTakeEffect(t *testing.T) {
	ca := certtest.NewCA(t)
	old, renewed := ca.Issue(t, "old", "127.0.0.1"), ca.Issue(t, "renewed", "127.0.0.1")
	log, lines := newLog()
	keyring := must(NewKeyring(func() (Keys, error) {
		pair, err := tls.LoadX509KeyPair(old.CertFile, old.KeyFile)
		return Keys{Certificate: &pair}, err
	}, log, old.CertFile, old.KeyFile))
	address := startLoopback(t, Options{TLS: keyring})
	connect := func(want string) net.Conn {
		conn := must(tls.Dial("tcp", address, &tls.Config{RootCAs: ca.Pool()}))
		t.Cleanup(func() { conn.Close() })
		if got := conn.ConnectionState().PeerCertificates[0].Subject.CommonName; got != want {
			t.Fatalf("served the %s certificate, want the %s", got, want)
		}
		return conn
	}

	first := connect("old")
	wantError(t, os.Rename(renewed.CertFile, old.CertFile), "")
	connect("old")
	lines.expect(t, "previous ones stay in use")
	wantError(t, os.Rename(renewed.KeyFile, old.KeyFile), "")
	connect("renewed")
	wantEcho(t, first)
}
