// Package certtest issues certificates for tests.
package certtest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

// Certificate is a certificate and its PKCS #8 key, as PEM files.
type Certificate struct {
	// BothFile holds the key and then the certificate, as Kafka's PEM key store does.
	CertFile, KeyFile, BothFile string

	Cert *x509.Certificate
	Key  *ecdsa.PrivateKey
}

// NewCA returns a new certificate authority.
func NewCA(t testing.TB) *Certificate {
	t.Helper()
	return sign(t, nil, &x509.Certificate{
		Subject:               pkix.Name{CommonName: "Culvert test CA"},
		KeyUsage:              x509.KeyUsageCertSign,
		IsCA:                  true,
		BasicConstraintsValid: true,
	})
}

// Issue signs a certificate for servers and clients alike. Hosts are names or IP addresses.
func (c *Certificate) Issue(t testing.TB, commonName string, hosts ...string) *Certificate {
	t.Helper()
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: commonName},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return sign(t, c, template)
}

// Pool trusts this certificate and nothing else.
func (c *Certificate) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(c.Cert)
	return pool
}

// Pair is the certificate as crypto/tls takes it.
func (c *Certificate) Pair() *tls.Certificate {
	return &tls.Certificate{Certificate: [][]byte{c.Cert.Raw}, PrivateKey: c.Key}
}

// sign gives template a new key. With no issuer it signs itself.
func sign(t testing.TB, issuer *Certificate, template *x509.Certificate) *Certificate {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	if issuer == nil {
		issuer = &Certificate{Cert: template, Key: key}
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	certDER, err := x509.CreateCertificate(rand.Reader, template, issuer.Cert, key.Public(), issuer.Key)
	check(t, err)
	cert, err := x509.ParseCertificate(certDER)
	check(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	check(t, err)

	dir := t.TempDir()
	write := func(name string, content []byte) string {
		check(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
		return filepath.Join(dir, name)
	}
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})
	return &Certificate{
		CertFile: write("cert.pem", certPEM),
		KeyFile:  write("key.pem", keyPEM),
		BothFile: write("both.pem", slices.Concat(keyPEM, certPEM)),
		Cert:     cert,
		Key:      key,
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
