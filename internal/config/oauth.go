package config

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"culvert/internal/kafka/auth"
)

// tokenFileScheme begins a token URL that names a file with the token itself.
const tokenFileScheme = "file:"

var extensionKey = regexp.MustCompile(`^[A-Za-z]+$`)

// TokenURL is an OAuth endpoint, or file:PATH. Like a Path, that is relative to
// the file in which it stands.
type TokenURL string

func resolveTokenURL(dir, text string) TokenURL {
	if path, ok := strings.CutPrefix(text, tokenFileScheme); ok {
		return tokenFileScheme + TokenURL(resolvePath(dir, strings.TrimPrefix(path, "//")))
	}
	return TokenURL(text)
}

// tokenFile returns the file that the token URL names, if it names one.
func (s *SASL) tokenFile() tokenFile {
	if path, ok := strings.CutPrefix(string(s.SASLTokenURL), tokenFileScheme); ok {
		return tokenFile(path)
	}
	return ""
}

func (s *SASL) checkOAuth() error {
	for key := range s.SASLExtensions {
		if !extensionKey.MatchString(key) || key == "auth" {
			return problem("sasl-extensions", "%q is no extension's name; those have only letters, as in logicalCluster", key)
		}
	}
	if file := s.tokenFile(); file != "" {
		if _, err := file.Token(context.Background()); err != nil {
			return problem("sasl-token-url", "%w", err)
		}
		return nil
	}
	if u, err := url.Parse(string(s.SASLTokenURL)); s.SASLTokenURL != "" && (err != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http") {
		return problem("sasl-token-url", "it needs a scheme and a host, as in https://login.example.com/oauth2/token, or is file:PATH")
	}
	_, err := s.endpointTLS.stores.load()
	return err
}

func (s *SASL) issuer() auth.Issuer {
	if file := s.tokenFile(); file != "" {
		return file
	}
	endpoint := tokenEndpoint{tls: s.endpointTLS, grant: clientcredentials.Config{
		ClientID: s.SASLUsername, ClientSecret: string(s.SASLPassword), TokenURL: string(s.SASLTokenURL), Scopes: strings.Fields(s.SASLScope),
	}}
	if s.audience != "" {
		endpoint.grant.EndpointParams = url.Values{"audience": {s.audience}}
	}
	return &endpoint
}

// tokenFile holds an access token, which another program keeps fresh.
type tokenFile Path

func (f tokenFile) Token(context.Context) (*oauth2.Token, error) {
	text, err := readText(Path(f))
	if err != nil {
		return nil, err
	}
	text = strings.TrimSpace(text)
	if text == "" {
		return nil, fmt.Errorf("%s is empty", f)
	}
	return &oauth2.Token{AccessToken: text}, nil
}

// tokenEndpoint is an OAuth server that takes client credentials.
type tokenEndpoint struct {
	grant clientcredentials.Config
	tls   clientTLS
}

// Token reads the endpoint's TLS files anew, since tokens are rare and files get renewed.
func (e *tokenEndpoint) Token(ctx context.Context) (*oauth2.Token, error) {
	secure, err := e.tls.open(slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, err
	}
	endpoint, err := url.Parse(e.grant.TokenURL)
	if err != nil {
		return nil, err
	}
	client := &http.Client{Transport: &http.Transport{
		Proxy: http.ProxyFromEnvironment, TLSClientConfig: secure.Config(endpoint.Hostname()), DisableKeepAlives: true,
	}}
	return e.grant.Token(context.WithValue(ctx, oauth2.HTTPClient, client))
}
