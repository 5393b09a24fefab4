package login

import (
	"crypto/x509"
	"errors"
	"net/http"
	"strings"
)

const (
	headerOriginalPrincipal = "X-Original-Principal"
	headerMethod            = "X-Pulsar-Auth-Method-Name"
	bearer                  = "Bearer "
)

// ErrForged is the verdict on a request that names an original principal.
var ErrForged = errors.New("only a proxy may send " + headerOriginalPrincipal)

// Scope is what a broker's web service does with the login of a request.
type Scope int

// The scopes.
const (
	// Public needs no login.
	Public Scope = iota
	// Direct takes whoever logs in for the client, so Culvert's login must stay out of it.
	Direct
	// Delegated lets a proxy role act for an original principal.
	Delegated
)

// AdmitHTTP edits a request's login for a broker, and returns the client's role
// where Culvert can know it. certificate is the client's verified one, or nil.
func (o Options) AdmitHTTP(r *http.Request, certificate *x509.Certificate, scope Scope) (role string, err error) {
	if r.Header[headerOriginalPrincipal] != nil {
		return "", ErrForged
	}
	method, token := methodOf(r)
	if o.ProxyRole != nil && scope != Public {
		verified := method
		if method == methodNone && certificate != nil {
			verified = methodTLS
		}
		role, _, err = o.identify(verified, token, certificate)
		if err != nil {
			return "", err
		}
		if scope == Delegated {
			return role, o.ProxyRole.delegate(r.Header, role, method == methodToken)
		}
	}
	if o.ProxyRole == nil && o.RoleClaim != "" && method == methodToken {
		role = unverifiedRole(token, o.RoleClaim)
	}
	if !o.OwnCertificate {
		return role, nil
	}
	// A broker tries all its methods unless it is told one, and so would log
	// the client in with Culvert's certificate.
	if strings.EqualFold(method, methodTLS) {
		return "", errMethodTLS
	}
	r.Header.Set(headerMethod, method)
	return role, nil
}

// methodOf returns how a request logs in, and its token if it has one.
func methodOf(r *http.Request) (method, token string) {
	authorization := r.Header.Get("Authorization")
	switch {
	case strings.HasPrefix(authorization, bearer):
		return methodToken, authorization[len(bearer):]
	case strings.HasPrefix(authorization, "Basic "):
		return "basic", ""
	case r.URL.Query().Has("token"): // A browser cannot give a WebSocket a header.
		return methodToken, strings.TrimPrefix(r.URL.Query().Get("token"), bearer)
	case r.Header.Get(headerMethod) != "":
		return r.Header.Get(headerMethod), ""
	case r.Header.Get("SASL-Type") != "":
		return "sasl", ""
	}
	return methodNone, ""
}

// delegate names the client as the original principal. Its token stays, as with
// the Java proxy: a broker that reads several roles from a token would otherwise
// give the client those of Culvert's.
func (p *ProxyRole) delegate(header http.Header, role string, hasToken bool) error {
	header.Set(headerOriginalPrincipal, role)
	header.Del(headerMethod)
	if hasToken || p.Token == nil {
		return nil
	}
	token, err := p.ownToken()
	header.Set("Authorization", bearer+token)
	return err
}
