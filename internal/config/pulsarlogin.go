package config

import (
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"os"
	"strings"

	"culvert/internal/pulsar/login"
	"culvert/internal/rule"
)

// PulsarLogin says how clients of a Pulsar listener log in.
type PulsarLogin struct {
	RoleClaim string `placeholder:"NAME" help:"Token claim that holds the role, usually sub. Without --proxy-role, give it only if brokers verify every token: a client then keeps its identity when its token changes."`

	ProxyRole      bool   `help:"Verify clients here and log in under a role in the brokers' proxyRoles, as Pulsar's own proxy does. By default credentials pass through."`
	ProxyTokenFile Path   `placeholder:"FILE" help:"The token of that role, read for each connection. Without it Culvert logs in with --broker-tls-cert."`
	TokenSecretKey Path   `placeholder:"FILE" help:"Secret key that verifies clients' tokens, as in the brokers' tokenSecretKey."`
	TokenPublicKey Path   `placeholder:"FILE" help:"Public key that does so, in DER or PEM, as in the brokers' tokenPublicKey."`
	TokenAudience  string `placeholder:"NAME" help:"Audience that clients' tokens must have, as in the brokers' tokenAudience."`
	AnonymousRole  string `placeholder:"NAME" help:"With --proxy-role, the role of clients that bring no credential, as in the Java proxy's anonymousUserRole. By default they are refused."`

	key any
}

// checkRulePrincipals refuses a rule that could never tell clients apart.
func (p *Pulsar) checkRulePrincipals() error {
	for _, r := range p.Rules {
		if !p.ProxyRole && p.RoleClaim == "" && (len(r.Principal) > 0 || r.Limits.Per == rule.PerPrincipal) {
			return problem("rules", "%q goes by principal, and Culvert knows a Pulsar client's role only with --role-claim or --proxy-role", r.Text)
		}
	}
	return nil
}

func (p *Pulsar) checkLogin() error {
	keyed := p.TokenSecretKey != "" || p.TokenPublicKey != ""
	switch {
	case !p.ProxyRole && (keyed || p.ProxyTokenFile != "" || p.TokenAudience != ""):
		return problem("proxy-role", "token files and keys are used only in this mode; turn it on, or remove them to pass credentials through")
	case !p.ProxyRole && p.AnonymousRole != "":
		return problem("anonymous-role", "it needs --proxy-role; when credentials pass through, the brokers' own anonymousUserRole applies")
	case !p.ProxyRole:
		return nil
	case p.ProxyTokenFile == "" && p.identity() == "":
		return problem("proxy-role", "Culvert needs a login of its own; add --proxy-token-file or --broker-tls-cert")
	case !keyed && p.TLSClientCA == "" && p.AnonymousRole == "":
		return problem("proxy-role", "Culvert could verify no client; add --token-secret-key, --token-public-key, --tls-client-ca or --anonymous-role")
	case p.TokenSecretKey != "" && p.TokenPublicKey != "":
		return problem("token-public-key", "give it or --token-secret-key, not both")
	}
	if p.ProxyTokenFile != "" {
		if _, err := p.proxyToken(); err != nil {
			return problem("proxy-token-file", "%w", err)
		}
	}
	return p.loadKey()
}

func (l *PulsarLogin) loadKey() error {
	const minSecretBytes = 32 // HS256 needs so many.
	path, setting := cmp.Or(l.TokenSecretKey, l.TokenPublicKey), "token-secret-key"
	if path == "" {
		return nil
	}
	if l.TokenPublicKey != "" {
		setting = "token-public-key"
	}
	raw, err := os.ReadFile(string(path))
	if err != nil {
		return problem(setting, "%w", err)
	}
	der := raw
	if block, _ := pem.Decode(raw); block != nil {
		der = block.Bytes
	}
	l.key, err = x509.ParsePKIXPublicKey(der)
	switch {
	case l.TokenPublicKey != "" && err != nil:
		return problem(setting, "%s holds no public key in DER or PEM", path)
	case l.TokenPublicKey != "":
	case err == nil: // Taken for a secret, it would let anybody sign tokens.
		return problem(setting, "%s is a public key; give it as --token-public-key", path)
	case len(raw) < minSecretBytes:
		return problem(setting, "%s has %d bytes, and a secret key has at least %d", path, len(raw), minSecretBytes)
	default:
		l.key = raw
	}
	return nil
}

func (l *PulsarLogin) proxyToken() (string, error) {
	token, err := readText(l.ProxyTokenFile)
	token = strings.TrimSpace(token)
	if err == nil && token == "" {
		err = errors.New(string(l.ProxyTokenFile) + " is empty")
	}
	return token, err
}

// Login maps settings that have passed Check.
func (p *Pulsar) Login() login.Options {
	options := login.Options{RoleClaim: p.RoleClaim, OwnCertificate: p.identity() != ""}
	if p.ProxyRole {
		options.ProxyRole = &login.ProxyRole{Key: p.key, Audience: p.TokenAudience, AnonymousRole: p.AnonymousRole}
		if p.ProxyTokenFile != "" {
			options.ProxyRole.Token = p.proxyToken
		}
	}
	return options
}
