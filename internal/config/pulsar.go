package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"time"

	"culvert/internal/pulsar/keepalive"
	"culvert/internal/pulsar/target"
)

// Pulsar holds the settings of one Pulsar listener.
type Pulsar struct {
	Brokers        PulsarBrokers `placeholder:"URL" help:"Any of the cluster's brokers, as pulsar://HOST:PORT[,HOST:PORT], or with pulsar+ssl:// for TLS."`
	AllowBrokers   []BrokerRule  `placeholder:"HOST:PORT" help:"The only brokers to dial besides --brokers, such as *.pulsar.internal:6650 or 10.0.0.0/24:6650-6651. Replicas behind one address need it. By default, those that the cluster names."`
	BrokerListener string        `placeholder:"NAME" help:"The brokers' advertised listener to use, in place of their default."`

	Dialing     `embed:"" group:"Reaching brokers"`
	Listener    `embed:"" group:"Accepting clients" set:"listen=127.0.0.1:6650"`
	KeepAlives  `embed:"" group:"Keep-alive"`
	PulsarLogin `embed:"" group:"Logins"`
}

// Protocol implements Endpoint.
func (*Pulsar) Protocol() string { return "pulsar" }

// Check implements Endpoint.
func (p *Pulsar) Check() error {
	err := errors.Join(p.checkBrokers(), p.Dialing.Check(), p.checkListener(p.Protocol()), p.checkKeepAlives(), p.checkLogin())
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
	text := strings.TrimSuffix(strings.ToLower(string(raw)), "/")
	if scheme, rest, ok := strings.Cut(text, "://"); ok {
		b.scheme, text = scheme, rest
	}
	if b.scheme != "" && b.scheme != plainScheme && b.scheme != secureScheme {
		return fmt.Errorf("%q is not for Pulsar's binary protocol; write pulsar://HOST:6650 or pulsar+ssl://HOST:6651", raw)
	}
	var err error
	if b.host, b.port, err = net.SplitHostPort(text); err != nil {
		b.host = strings.Trim(text, "[]")
	}
	if _, err := target.Parse(net.JoinHostPort(b.host, cmp.Or(b.port, "6650"))); err != nil {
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

// Strings returns the brokers as host:port.
func (bs PulsarBrokers) Strings() []string {
	usual := "6650"
	if bs.TLS() {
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

// KeepAlives holds the operator's rules for keep-alive intervals.
type KeepAlives struct {
	KeepAlive    time.Duration   `placeholder:"DURATION" help:"Interval for clients that state none. By default it follows a client's own pings, and is 30s until they show."`
	KeepAliveFor []KeepAliveRule `placeholder:"WHO=DURATION" help:"The same for one role or source network, as in billing=5s or 10.1.0.0/16=10s."`
	KeepAliveMin time.Duration   `default:"1s" help:"Shortest interval that a client can have."`
	KeepAliveMax time.Duration   `default:"10m" help:"Longest interval that a client can have."`
}

// KeepAliveRule gives a role, or else a network, an interval.
type KeepAliveRule struct {
	role     string
	network  netip.Prefix
	interval time.Duration
}

// UnmarshalText validates the rule.
func (r *KeepAliveRule) UnmarshalText(raw []byte) error {
	text := string(raw)
	equals := strings.LastIndexByte(text, '=')
	who := strings.TrimSpace(text[:max(equals, 0)])
	if r.interval, _ = time.ParseDuration(strings.TrimSpace(text[equals+1:])); r.interval <= 0 || who == "" {
		return fmt.Errorf("%q is not WHO=DURATION; write it like billing=5s or 10.1.0.0/16=10s", text)
	}
	var network Network
	if network.UnmarshalText([]byte(who)) == nil {
		r.network = network.Masked()
	} else {
		r.role = who
	}
	return nil
}

func (p *Pulsar) checkKeepAlives() error {
	const shortest = 100 * time.Millisecond
	switch {
	case p.KeepAliveMin < shortest:
		return problem("keep-alive-min", "%v is too short; give at least %v", p.KeepAliveMin, shortest)
	case p.KeepAliveMax < p.KeepAliveMin:
		return problem("keep-alive-max", "%v is below --keep-alive-min, which is %v", p.KeepAliveMax, p.KeepAliveMin)
	}
	for _, rule := range p.KeepAliveFor {
		if rule.role != "" && !p.ProxyRole && p.RoleClaim == "" {
			return problem("keep-alive-for", "%q is not a network, and Culvert knows roles only with --role-claim or --proxy-role", rule.role)
		}
	}
	return nil
}

// Policy maps the settings.
func (k *KeepAlives) Policy() keepalive.Policy {
	policy := keepalive.Policy{
		Min: k.KeepAliveMin, Max: k.KeepAliveMax, Listener: k.KeepAlive,
		Roles: map[string]time.Duration{}, Networks: map[netip.Prefix]time.Duration{},
	}
	for _, rule := range k.KeepAliveFor {
		if rule.role != "" {
			policy.Roles[rule.role] = rule.interval
		} else {
			policy.Networks[rule.network] = rule.interval
		}
	}
	return policy
}
