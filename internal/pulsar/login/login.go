// Package login decides what a broker is told about a client, and who that
// client is as far as Culvert can know.
//
// By default credentials pass through, and the broker alone judges them. In
// proxy-role mode Culvert verifies the client, logs in under a role of its own
// and names the client as the original principal.
package login

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"culvert/internal/pulsar/wire"
)

const (
	methodToken = "token"
	methodTLS   = "tls"
	methodNone  = "none"
	// maxCredentials is how many of a connection's latest credentials identify it.
	maxCredentials = 4
)

// Options chooses the mode. The zero value passes credentials through.
type Options struct {
	// RoleClaim is the claim of a token that holds the role. With pass-through,
	// setting it states that the brokers verify tokens. In proxy-role mode, empty means "sub".
	RoleClaim string
	ProxyRole *ProxyRole
	// OwnCertificate says that Culvert shows the brokers a client certificate.
	OwnCertificate bool
}

var errMethodTLS = errors.New("the method tls cannot pass through a proxy: use a token, or run Culvert with --proxy-role")

// Identity is a client's login. It is safe for concurrent use, and stands for
// a principal only once a broker has accepted it.
type Identity struct {
	options Options
	// Role is empty where Culvert cannot know it.
	Role string

	mu          sync.Mutex   // It guards the fields below.
	connect     wire.Message // It is ready for a broker, and has the newest credential.
	credentials [][sha256.Size]byte
	expires     time.Time
	renewals    int
}

func refuse(format string, args ...any) error {
	return &wire.Refusal{Code: wire.AuthenticationError, Message: fmt.Sprintf(format, args...)}
}

// CertificateOf returns the verified certificate of a connection's client, or nil.
func CertificateOf(conn net.Conn) *x509.Certificate {
	if conn, ok := conn.(*tls.Conn); ok {
		if chains := conn.ConnectionState().VerifiedChains; len(chains) > 0 {
			return chains[0][0]
		}
	}
	return nil
}

// Admit takes a client's CONNECT and its verified certificate, if it has one.
// An error is a *wire.Refusal.
func (o Options) Admit(connect wire.Message, certificate *x509.Certificate) (*Identity, error) {
	i := &Identity{options: o, connect: connect.Without(wire.ConnectBroker, wire.ConnectKeepAlive)}
	if o.ProxyRole != nil {
		return i, i.verify(certificate)
	}

	method := connect.Text(wire.ConnectAuthMethod)
	if strings.EqualFold(method, methodTLS) || strings.EqualFold(connect.Text(wire.ConnectOriginalMethod), methodTLS) {
		// The broker would read our certificate and give the client our role.
		return nil, refuse("%v", errMethodTLS)
	}
	if o.RoleClaim != "" && method == methodToken && !connect.Has(wire.ConnectOriginalPrincipal) {
		i.Role = unverifiedRole(connect.Text(wire.ConnectAuthData), o.RoleClaim)
	}
	i.remember()
	return i, nil
}

// remember adds the present credential to those that identify the client.
func (i *Identity) remember() {
	hash := sha256.New()
	for _, field := range []wire.Bytes{
		wire.ConnectAuthMethod, wire.ConnectAuthData,
		wire.ConnectOriginalPrincipal, wire.ConnectOriginalAuthData, wire.ConnectOriginalMethod,
	} {
		hash.Write(wire.Message{}.WithMessage(field, i.connect.Message(field)))
	}
	kept := i.credentials[max(0, len(i.credentials)-maxCredentials+1):]
	i.credentials = append(slices.Clone(kept), [sha256.Size]byte(hash.Sum(nil)))
}

// Connect returns the CONNECT that logs the client in at a broker.
func (i *Identity) Connect() (wire.Command, error) {
	i.mu.Lock()
	connect := i.connect
	i.mu.Unlock()
	var err error
	if own := i.options.ProxyRole; own != nil {
		connect, err = own.sign(connect)
	}
	return wire.Command{Type: wire.Connect, Body: connect}, err
}

// Challenge returns the command that asks the client for a fresh credential,
// and whether the client can answer it.
func (i *Identity) Challenge() (wire.Command, bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	method := i.connect.Text(wire.ConnectAuthMethod)
	if i.connect.Has(wire.ConnectOriginalMethod) {
		method = i.connect.Text(wire.ConnectOriginalMethod)
	}
	return wire.NewAuth(wire.AuthChallenge, method, wire.RefreshChallenge),
		i.connect.Message(wire.ConnectFeatures).Bool(wire.FeatureAuthRefresh, false)
}

// Refresh takes the body of an AUTH_RESPONSE that follows the handshake.
func (i *Identity) Refresh(response wire.Message) error {
	credential := response.Message(wire.AuthPayload).Text(wire.AuthPayloadData)
	i.mu.Lock()
	defer i.mu.Unlock()
	if own := i.options.ProxyRole; own != nil {
		role, expires, err := own.verifyToken(credential, i.options.RoleClaim)
		if errors.Is(err, jwt.ErrTokenExpired) {
			return nil // Clients offer a cached token for a moment after its end. It renews nothing.
		}
		if err != nil {
			return refuse("%v", err)
		}
		if role != i.Role {
			return refuse("a refreshed token must keep its role")
		}
		i.expires = expires
	}
	field := wire.ConnectAuthData
	if i.connect.Has(wire.ConnectOriginalAuthData) {
		field = wire.ConnectOriginalAuthData
	}
	if credential != i.connect.Text(field) {
		i.renewals++
	}
	i.connect = i.connect.WithText(field, credential)
	if i.credentials != nil {
		i.remember()
	}
	return nil
}

// Renewals counts the refreshes that have brought a new credential.
func (i *Identity) Renewals() int {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.renewals
}

// Obscure records that the login took several rounds, so that its first
// credential says nothing about who the client is.
func (i *Identity) Obscure() {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.credentials = nil
}

// Expires returns when Culvert must ask for a new credential. It is zero when
// that is never, or the broker's business.
func (i *Identity) Expires() time.Time {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.expires
}

// Same reports whether two clients are known to be one principal.
func (i *Identity) Same(other *Identity) bool {
	if i.Role != "" || other.Role != "" {
		return i.Role == other.Role
	}
	theirs := other.known()
	return slices.ContainsFunc(i.known(), func(c [sha256.Size]byte) bool { return slices.Contains(theirs, c) })
}

func (i *Identity) known() [][sha256.Size]byte {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.credentials
}
