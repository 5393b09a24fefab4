package transport

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"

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
	// MinVersion is zero for TLS 1.2.
	MinVersion uint16
}

// Config is for one connection to host.
func (b *BrokerTLS) Config(host string) *tls.Config {
	config := &tls.Config{
		ServerName:         cmp.Or(b.ServerName, host),
		MinVersion:         b.MinVersion,
		InsecureSkipVerify: true, // The check in verifyServer takes its place.
	}
	if b.Keys != nil {
		keys := b.Keys.current()
		config.RootCAs = keys.Authorities
		if keys.Certificate != nil {
			config.Certificates = append([]tls.Certificate{*keys.Certificate}, keys.Alternatives...)
		}
	}
	config.VerifyConnection = func(state tls.ConnectionState) error {
		switch {
		case b.Insecure:
			return nil
		case b.AnyHostName:
			return verifyServer(state.PeerCertificates, config.RootCAs, "")
		case config.ServerName == "":
			return errors.New("the address has no host to verify")
		}
		return verifyServer(state.PeerCertificates, config.RootCAs, config.ServerName)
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
	client.Conn, client.ServerName = conn, conn.ConnectionState().ServerName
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
	host, _, _ := net.SplitHostPort(address)
	secured := brokerConn{tls.Client(buffer.Batching(conn), d.TLS.Config(host)), address}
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
