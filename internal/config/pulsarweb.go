package config

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"strings"

	"culvert/internal/pulsar/target"
)

// WebBroker is one item of --broker-http, whose scheme and port are optional.
type WebBroker struct {
	scheme, host, port string
}

// UnmarshalText validates the item.
func (b *WebBroker) UnmarshalText(raw []byte) error {
	b.scheme, b.host, b.port = splitServiceURL(raw)
	if b.scheme != "" && b.scheme != "http" && b.scheme != "https" {
		return fmt.Errorf("%q is not a web address; write http://HOST:8080 or https://HOST:8443", raw)
	}
	if !dialable(b.host, b.port) {
		return fmt.Errorf("%q is not a broker's web address; write it like http://pulsar-1:8080,pulsar-2:8080, without a path", raw)
	}
	return nil
}

// splitServiceURL takes one item of a list such as pulsar://a:6650,b.
func splitServiceURL(raw []byte) (scheme, host, port string) {
	text := strings.TrimSuffix(strings.ToLower(strings.TrimSpace(string(raw))), "/")
	if before, rest, ok := strings.Cut(text, "://"); ok {
		scheme, text = before, rest
	}
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		return scheme, strings.Trim(text, "[]"), ""
	}
	return scheme, host, port
}

func dialable(host, port string) bool {
	_, err := target.Parse(net.JoinHostPort(host, cmp.Or(port, "1")))
	return err == nil
}

// statedWebScheme returns the first scheme in --broker-http, if it has any.
func (p *Pulsar) statedWebScheme() (scheme string) {
	for _, b := range p.BrokerHTTP {
		scheme = cmp.Or(scheme, b.scheme)
	}
	return scheme
}

func (p *Pulsar) checkWeb() error {
	for _, b := range p.BrokerHTTP {
		if b.scheme != "" && b.scheme != p.statedWebScheme() {
			return problem("broker-http", "http:// and https:// are mixed; use one for all")
		}
	}
	return nil
}

// WebBrokers returns the brokers' web addresses. Without
// a scheme they follow --broker-tls, and have Pulsar's usual port.
func (p *Pulsar) WebBrokers() []*url.URL {
	var port string
	scheme := p.statedWebScheme()
	switch {
	case scheme == "http":
		port = "80"
	case scheme == "https":
		port = "443"
	case p.BrokerTLS:
		scheme, port = "https", "8443"
	default:
		scheme, port = "http", "8080"
	}
	urls := make([]*url.URL, len(p.BrokerHTTP))
	for i, b := range p.BrokerHTTP {
		urls[i] = &url.URL{Scheme: scheme, Host: net.JoinHostPort(b.host, cmp.Or(b.port, port))}
	}
	return urls
}
