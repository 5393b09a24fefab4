package transport

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"strings"

	"culvert/internal/buffer"
)

// BrokerTLS says how connections to brokers are secured.
type BrokerTLS struct {
	// Keys may be nil: the system's authorities, and no client certificate.
	Keys *Keyring
	// ServerName replaces each broker's own host name in verification and SNI.
	ServerName string
	// AnyHostName verifies a certificate's issuer but not its name.
	AnyHostName bool
	// Insecure accepts any certificate.
	Insecure bool
}

func (b *BrokerTLS) config(address string) *tls.Config {
	host, _, _ := net.SplitHostPort(address)
	config := &tls.Config{
		ServerName:         cmp.Or(b.ServerName, host),
		InsecureSkipVerify: b.Insecure || b.AnyHostName,
	}
	if b.Keys != nil {
		keys := b.Keys.current()
		config.RootCAs = keys.Authorities
		if keys.Certificate != nil {
			config.Certificates = []tls.Certificate{*keys.Certificate}
		}
	}
	if b.AnyHostName && !b.Insecure {
		config.VerifyConnection = func(state tls.ConnectionState) error {
			options := x509.VerifyOptions{Roots: config.RootCAs, Intermediates: x509.NewCertPool()}
			for _, certificate := range state.PeerCertificates[1:] {
				options.Intermediates.AddCert(certificate)
			}
			_, err := state.PeerCertificates[0].Verify(options)
			return err
		}
	}
	return config
}

func secureClient(client *Client, keyring *Keyring) error {
	keys := keyring.current()
	config := &tls.Config{
		Certificates: []tls.Certificate{*keys.Certificate},
		// A ticket could not be redeemed: each connection has its own Config.
		SessionTicketsDisabled: true,
	}
	if keys.Authorities != nil {
		config.ClientCAs, config.ClientAuth = keys.Authorities, tls.RequireAndVerifyClientCert
	}
	conn := tls.Server(buffer.Batching(client.Conn), config)
	if err := conn.Handshake(); err != nil {
		return fmt.Errorf("TLS with the client: %s: %w", clientTLSAdvice(err), err)
	}
	client.Conn = conn
	return nil
}

// Secure negotiates TLS with the broker at address on a connection from
// Connect, if the Dialer has TLS. It closes the connection when it fails. A
// secured connection has the method ConnectionState.
func (d *Dialer) Secure(ctx context.Context, conn net.Conn, address string) (net.Conn, error) {
	if d.TLS == nil {
		return conn, nil
	}
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	secured := brokerConn{tls.Client(buffer.Batching(conn), d.TLS.config(address)), address}
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, secured.explain(err)
	}
	return secured, nil
}

// brokerConn explains a broker's alerts. Under TLS 1.3 its verdict on our
// certificate arrives after the handshake, at the first read.
type brokerConn struct {
	*tls.Conn
	address string
}

func (c brokerConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err != nil && alert(err) != "" {
		err = c.explain(err)
	}
	return n, err
}

func (c brokerConn) explain(err error) error {
	return fmt.Errorf("TLS with broker %s: %s: %w", c.address, brokerTLSAdvice(err), err)
}

// alert is the text of the alert that the peer sent, if that is what err is.
// crypto/tls has no exported type for it.
func alert(err error) string {
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" {
		return op.Err.Error()
	}
	return ""
}

func is[T error](err error) bool {
	_, ok := errors.AsType[T](err)
	return ok
}

func clientTLSAdvice(err error) string {
	record, notTLS := errors.AsType[tls.RecordHeaderError](err)
	start := string(record.RecordHeader[:])
	switch {
	case start == "PROXY" || start == "\r\n\r\n\x00":
		return "it sent a PROXY header; add its network to --proxy-protocol-from"
	case notTLS:
		return "it spoke plaintext to a TLS listener; turn TLS on in the client (security.protocol=SSL or pulsar+ssl://), or remove --tls-cert"
	case is[*tls.CertificateVerificationError](err):
		return "its certificate is not valid under --tls-client-ca; give it one that is"
	case strings.Contains(err.Error(), "didn't provide a certificate"):
		return "it showed no certificate; give it one signed by --tls-client-ca, or remove that setting"
	// OpenSSL sends its TLS 1.3 alert unencrypted, which reads as a bad MAC.
	case alert(err) != "" || strings.Contains(err.Error(), "bad record MAC"):
		return "it rejected Culvert's certificate; make it trust the issuer of --tls-cert, which must name the host that the client dials"
	default:
		return "the handshake failed; the client needs TLS 1.2 or later"
	}
}

func brokerTLSAdvice(err error) string {
	switch {
	case is[x509.HostnameError](err):
		return "its certificate is for another name; set --broker-tls-server-name to a name in it"
	case is[x509.UnknownAuthorityError](err):
		return "its certificate has an unknown issuer; give that authority's certificate in --broker-tls-ca"
	case is[*tls.CertificateVerificationError](err) || is[x509.CertificateInvalidError](err):
		return "its certificate is not valid; renew it, or check --broker-tls-ca and this machine's clock"
	case is[tls.RecordHeaderError](err) || hungUp(err):
		return "it did not answer in TLS; if this port is plaintext, remove --broker-tls and its options or use the TLS port"
	case errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled):
		return "it did not answer; it is stalled, or this port is plaintext and --broker-tls should go"
	case strings.Contains(alert(err), "certificate") || strings.Contains(alert(err), "handshake failure"):
		return "it refused Culvert; if it wants a client certificate, give one that it trusts in --broker-tls-cert and --broker-tls-key"
	default:
		return "the handshake failed; the broker needs TLS 1.2 or later"
	}
}
