package config

import (
	"fmt"
	"net/netip"
	"strings"
	"time"

	"culvert/internal/pulsar/keepalive"
)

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
	r.interval, _ = time.ParseDuration(strings.TrimSpace(text[equals+1:]))
	if r.interval <= 0 || who == "" {
		return fmt.Errorf("%q is not WHO=DURATION; write it like billing=5s or 10.1.0.0/16=10s", text)
	}
	var network Network
	notNetwork := network.UnmarshalText([]byte(who))
	if notNetwork == nil {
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
