package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"

	"culvert/internal/pulsar/target"
)

// Pulsar holds the settings of one Pulsar listener.
type Pulsar struct {
	Brokers             PulsarBrokers `placeholder:"URL" help:"Any of the cluster's brokers, as pulsar://HOST:PORT[,HOST:PORT], or with pulsar+ssl:// for TLS."`
	BrokerHTTP          []WebBroker   `name:"broker-http" placeholder:"URL" help:"Any of the brokers' web addresses, as http://HOST:PORT[,HOST:PORT] or with https://. The listener then also serves the admin API, http:// service URLs and WebSocket."`
	AllowBrokers        []BrokerRule  `placeholder:"HOST:PORT" help:"The only brokers to dial besides --brokers and --broker-http, such as *.pulsar.internal:6650 or 10.0.0.0/24:6650-6651. It covers their web ports too. Replicas behind one address need it. By default, those that the cluster names."`
	BrokerListener      string        `placeholder:"NAME" help:"The brokers' advertised listener to use, in place of their default."`
	BrokerProxyProtocol bool          `help:"Send brokers a PROXY header, so that topic statistics show each client's address. They need haProxyProtocolEnabled."`

	Dialing     `embed:"" group:"Reaching brokers"`
	Listener    `embed:"" group:"Accepting clients" set:"listen=127.0.0.1:6650"`
	KeepAlives  `embed:"" group:"Keep-alive"`
	PulsarLogin `embed:"" group:"Logins"`
}

// Protocol implements Endpoint.
func (*Pulsar) Protocol() string { return "pulsar" }

// Check implements Endpoint.
func (p *Pulsar) Check() error {
	err := errors.Join(p.checkBrokers(), p.checkWeb(), p.Dialing.Check(), p.checkListener(p.Protocol()), p.checkKeepAlives(), p.checkLogin(), p.checkRulePrincipals(),
		p.checkRequests(adaptToPulsar, checkPulsarRule))
	// In proxy-role mode every client is verified and keeps its own role.
	if setting := p.identity(); setting != "" && !p.ProxyRole {
		err = errors.Join(err, p.guardIdentity(setting))
	}
	return err
}

func (p *Pulsar) checkBrokers() error {
	if len(p.Brokers) == 0 {
		return problem("brokers", "it is required; name at least one broker, as in pulsar://pulsar-1:6650")
	}
	for _, broker := range p.Brokers {
		if broker.scheme != "" && broker.scheme != p.Brokers.scheme() {
			return problem("brokers", "pulsar:// and pulsar+ssl:// are mixed; use one for all")
		}
	}
	p.BrokerTLS = p.BrokerTLS || p.Brokers.TLS()
	return nil
}

// Allowed returns the rules of --allow-brokers.
func (p *Pulsar) Allowed() (rules target.Rules) {
	for _, rule := range p.AllowBrokers {
		rules = append(rules, rule.Rule)
	}
	return rules
}

const (
	plainScheme  = "pulsar"
	secureScheme = "pulsar+ssl"
)

// PulsarBroker is one item of a service URL, whose scheme and port are optional.
type PulsarBroker struct {
	scheme, host, port string
}

// UnmarshalText validates the item.
func (b *PulsarBroker) UnmarshalText(raw []byte) error {
	b.scheme, b.host, b.port = splitServiceURL(raw)
	if b.scheme != "" && b.scheme != plainScheme && b.scheme != secureScheme {
		return fmt.Errorf("%q is not for Pulsar's binary protocol; write pulsar://HOST:6650 or pulsar+ssl://HOST:6651, and give web addresses in --broker-http", raw)
	}
	if !dialable(b.host, b.port) {
		return fmt.Errorf("%q is not a broker's address; write it like pulsar://pulsar-1:6650,pulsar-2:6650", raw)
	}
	return nil
}

// PulsarBrokers is a service URL, split at its commas.
type PulsarBrokers []PulsarBroker

func (bs PulsarBrokers) scheme() (scheme string) {
	for _, b := range bs {
		scheme = cmp.Or(scheme, b.scheme)
	}
	return scheme
}

// TLS reports whether the scheme is pulsar+ssl.
func (bs PulsarBrokers) TLS() bool { return bs.scheme() == secureScheme }

// Strings returns the brokers as host:port, for connections with or without TLS.
func (bs PulsarBrokers) Strings(tls bool) []string {
	usual := "6650"
	if tls {
		usual = "6651"
	}
	addresses := make([]string, len(bs))
	for i, b := range bs {
		addresses[i] = net.JoinHostPort(b.host, cmp.Or(b.port, usual))
	}
	return addresses
}

// BrokerRule is one item of --allow-brokers.
type BrokerRule struct{ target.Rule }

// UnmarshalText validates the rule.
func (r *BrokerRule) UnmarshalText(text []byte) (err error) {
	r.Rule, err = target.ParseRule(string(text))
	return err
}
