package login

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"culvert/internal/pulsar/wire"
)

// ProxyRole holds Culvert's own login, and what it needs to verify clients.
type ProxyRole struct {
	// Token returns Culvert's token for each new connection. Nil means that it
	// logs in with its client certificate.
	Token func() (string, error)
	// Key verifies clients' tokens: a []byte secret, or an RSA or ECDSA public
	// key. Nil admits clients by certificate only.
	Key any
	// Audience, unless empty, must be among a token's audiences.
	Audience string
	// AnonymousRole, unless empty, is the role of clients without a credential.
	AnonymousRole string
}

// ErrOwnToken means that Culvert cannot log in, for which no broker is to blame.
var ErrOwnToken = errors.New("cannot read --proxy-token-file")

// verify finds the role of the client behind i.connect, and moves its
// credential to the fields for the original principal.
func (i *Identity) verify(certificate *x509.Certificate) (err error) {
	connect := i.connect
	if connect.Has(wire.ConnectOriginalPrincipal) || connect.Has(wire.ConnectOriginalAuthData) || connect.Has(wire.ConnectOriginalMethod) {
		return refuse("only a proxy may name an original principal")
	}
	method, token := connect.Text(wire.ConnectAuthMethod), connect.Text(wire.ConnectAuthData)
	i.Role, i.expires, err = i.options.identify(method, token, certificate)
	if err != nil {
		return refuse("%v", err)
	}
	if method == methodToken {
		connect = connect.WithText(wire.ConnectOriginalAuthData, token).WithText(wire.ConnectOriginalMethod, methodToken)
	}
	i.connect = connect.Without(wire.ConnectLegacyAuthMethod, wire.ConnectAuthData).
		WithText(wire.ConnectOriginalPrincipal, i.Role).WithText(wire.ConnectProxyVersion, "Culvert")
	return nil
}

// identify returns a client's role, and when its credential expires.
func (o Options) identify(method, token string, certificate *x509.Certificate) (role string, expires time.Time, err error) {
	switch {
	case method == methodToken:
		return o.ProxyRole.verifyToken(token, o.RoleClaim)
	case method == methodTLS && (certificate == nil || certificate.Subject.CommonName == ""):
		return "", expires, errors.New("the method tls needs a client certificate with a common name, signed by Culvert's --tls-client-ca")
	case method == methodTLS:
		return certificate.Subject.CommonName, expires, nil
	case (method == "" || method == methodNone) && o.ProxyRole.AnonymousRole != "":
		return o.ProxyRole.AnonymousRole, expires, nil
	}
	return "", expires, fmt.Errorf("log in with the method token or tls, not %.32q", cmp.Or(method, methodNone))
}

// sign adds Culvert's own credential to a CONNECT.
func (p *ProxyRole) sign(connect wire.Message) (wire.Message, error) {
	if p.Token == nil {
		return connect.WithText(wire.ConnectAuthMethod, methodTLS).WithText(wire.ConnectAuthData, ""), nil
	}
	token, err := p.ownToken()
	if err != nil {
		return nil, err
	}
	return connect.WithText(wire.ConnectAuthMethod, methodToken).WithText(wire.ConnectAuthData, token), nil
}

func (p *ProxyRole) ownToken() (string, error) {
	token, err := p.Token()
	if err != nil {
		return "", fmt.Errorf("%w: %w", ErrOwnToken, err)
	}
	return token, nil
}

// verifyToken relies on each signing method to accept only its own type of key.
func (p *ProxyRole) verifyToken(token, roleClaim string) (role string, expires time.Time, err error) {
	if p.Key == nil {
		return "", expires, errors.New("there is no key to verify tokens with: give Culvert --token-secret-key or --token-public-key")
	}
	var options []jwt.ParserOption
	if p.Audience != "" {
		options = append(options, jwt.WithAudience(p.Audience))
	}
	claims := jwt.MapClaims{}
	if _, err := jwt.ParseWithClaims(token, claims, func(*jwt.Token) (any, error) { return p.Key, nil }, options...); err != nil {
		return "", expires, err
	}
	roleClaim = cmp.Or(roleClaim, "sub")
	role = roleIn(claims, roleClaim)
	if role == "" {
		return "", expires, fmt.Errorf("the token has no claim %q", roleClaim)
	}
	if at, _ := claims.GetExpirationTime(); at != nil { // Parsing has checked its form.
		expires = at.Time
	}
	return role, expires, nil
}

// unverifiedRole reads the role of a token that a broker will verify.
func unverifiedRole(token, roleClaim string) string {
	claims := jwt.MapClaims{}
	if _, _, err := jwt.NewParser().ParseUnverified(token, claims); err != nil {
		return ""
	}
	return roleIn(claims, roleClaim)
}

// roleIn takes the first of a list of roles, as a broker does.
func roleIn(claims jwt.MapClaims, name string) string {
	value := claims[name]
	if list, ok := value.([]any); ok && len(list) > 0 {
		value = list[0]
	}
	role, _ := value.(string)
	return role
}
