package server

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"strings"
	"sync/atomic"

	"culvert/internal/config"
	"culvert/internal/extra"
	"culvert/internal/memory"
	"culvert/internal/observe"
	"culvert/internal/pulsar"
	"culvert/internal/rule"
	"culvert/internal/transport"
)

// environment is what the process lends to a protocol's service.
type environment struct {
	budgets  *memory.Budgets
	extra    extra.Budgets
	rules    *rule.Live
	dial     transport.Dial
	dialer   func() *transport.Dialer // It returns the one behind dial, which a reload replaces.
	observer *observe.Listener
	log      *slog.Logger
}

func newService(endpoint config.Endpoint, env environment) (transport.Service, error) {
	switch settings := endpoint.(type) {
	case *config.Kafka:
		return newKafka(settings, env)
	case *config.Pulsar:
		return newPulsar(settings, env)
	default:
		panic("no service for " + endpoint.Protocol())
	}
}

// listener is one port under one version of its settings. A reload makes a new
// listener, which inherits what the change does not touch.
type listener struct {
	settings config.Endpoint
	socket   net.Listener      // It is nil under "culvert check".
	server   *transport.Server // It is nil until the listener has started.
	options  transport.Options
	dialer   *transport.Dialer
	service  *service
	// inherited are the predecessor's brokerSockets.
	brokerSockets, inherited brokerSockets
	// These last for as long as the socket.
	rules *rule.Live
	extra extra.Budgets
	dials *transport.Dials
}

// service is the part of a listener that its clients depend on. It outlasts each
// reload that does not concern them.
type service struct {
	transport.Service
	observer *observe.Listener
	dialer   atomic.Pointer[transport.Dialer]
	dials    *transport.Dials
}

func (s *service) dial(ctx context.Context, address string) (net.Conn, error) {
	defer s.dials.Begin()()
	return s.dialer.Load().Dial(ctx, address)
}

// sameSocket reports whether the listener's socket can serve the endpoint.
func (l *listener) sameSocket(endpoint config.Endpoint) bool {
	a, b := l.settings.Common(), endpoint.Common()
	return a.Listen == b.Listen && (!a.Listen.AnyPort() || a.Name == b.Name)
}

// equip gives a listener its options and a service, which is that of its
// predecessor if the clients can stay. The predecessor may be nil.
func (p *process) equip(l, predecessor *listener) (err error) {
	common := l.settings.Common()
	log := p.log.With("listener", common.Name)
	l.options, err = common.ServerOptions(observe.NewLimitedLog(log))
	if err != nil {
		return err
	}
	l.dialer, err = l.settings.Reach().Dialer(log)
	if err != nil {
		return err
	}
	l.dialer.Own = &p.own
	l.rules, l.extra, l.dials = new(rule.Live), extra.NewBudgets(), new(transport.Dials)
	if predecessor != nil {
		l.rules, l.extra, l.dials = predecessor.rules, predecessor.extra, predecessor.dials
	}
	if predecessor != nil && l.keepsClientsOf(predecessor) {
		l.service = predecessor.service
		return nil
	}
	info := observe.Info{Name: common.Name, Protocol: l.settings.Protocol(), Address: l.address(), Doctor: config.DoctorCommand(l.settings), Rehearsal: common.Rehearse}
	l.service = &service{dials: l.dials, observer: observe.NewListener(info, log)}
	l.service.observer.SetRules(l.rules)
	l.service.Service, err = newService(l.settings, environment{
		budgets: p.budgets, extra: l.extra, rules: l.rules, dial: l.service.dial, dialer: l.service.dialer.Load, observer: l.service.observer, log: log,
	})
	return err
}

// keepsClientsOf reports whether nothing has changed that concerns them. That
// includes the principal under which brokers know Culvert's certificate.
func (l *listener) keepsClientsOf(predecessor *listener) bool {
	return config.SameService(predecessor.settings, l.settings) && subject(predecessor.dialer) == subject(l.dialer)
}

func subject(dialer *transport.Dialer) string {
	if certificate := dialer.Keys().Certificate(); certificate != nil {
		return string(certificate.RawSubject)
	}
	return ""
}

// start puts the listener's settings into effect.
func (l *listener) start(log *slog.Logger) {
	l.options.Service, l.options.Rules, l.options.Dials = l.service, l.rules, l.dials
	l.options.Refused = l.service.observer.Refused
	l.rules.Replace(l.settings.Common().Rules.Plain())
	l.service.dialer.Store(l.dialer)
	defer func() { l.server.AcceptAlso(l.brokerSockets.without(nil)...) }()
	if l.server == nil {
		l.server = transport.Start(l.socket, l.options)
		return
	}
	l.server.Update(l.options)
	switch proxy := l.service.Service.(type) {
	case interface{ SetSeeds([]string) }:
		proxy.SetSeeds(l.settings.Seeds())
	case *pulsar.Proxy:
		if err := proxy.SetSeeds(l.settings.Seeds()); err != nil {
			log.Error("the previous brokers stay in use", "listener", l.settings.Common().Name, "error", err)
		}
	}
}

func (l *listener) address() string {
	if l.socket == nil {
		return string(l.settings.Common().Listen)
	}
	return l.socket.Addr().String()
}

// announce says what clients will be told, since a wrong address shows only
// later, as a client that connects once and then hangs.
func (l *listener) announce(log *slog.Logger) {
	common := l.settings.Common()
	log = log.With("listener", common.Name)
	facts := []any{"address", l.address(), "tls", l.options.TLS != nil}
	if pattern := config.BrokerPattern(l.settings); pattern != "" {
		facts = append(facts, "per_broker", pattern)
	}
	switch {
	case l.settings.Protocol() == observe.Pulsar: // Its clients keep the address that they began with.
		log.Info("listening", facts...)
	case common.Advertise != "" || common.Listen.Loopback():
		log.Info("listening", append(facts, "advertise", cmp.Or(string(common.Advertise), l.address()))...)
	default:
		log.Info("listening", append(facts, "advertise", "the address that each client connects to")...)
		log.Warn("no address to advertise: behind a port mapping or a load balancer, add --advertise HOST:PORT with the address that clients use")
	}
}

// announceRehearsal speaks at each start and reload, so that no rehearsal is forgotten.
func (l *listener) announceRehearsal(log *slog.Logger) {
	common := l.settings.Common()
	if !common.Rehearse {
		return
	}
	var faults []string
	for _, r := range l.service.observer.Rules() {
		if r.Rehearsed {
			faults = append(faults, r.Text)
		}
	}
	log.Warn("REHEARSAL: this listener injects faults on purpose", "listener", common.Name, "rules", strings.Join(faults, "; "))
}
