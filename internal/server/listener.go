package server

import (
	"cmp"
	"fmt"
	"log/slog"
	"net"

	"culvert/internal/config"
	"culvert/internal/memory"
	"culvert/internal/observe"
	"culvert/internal/transport"
)

// environment is what the process lends to a protocol's service.
type environment struct {
	budgets  *memory.Budgets
	own      *transport.OwnListeners
	observer *observe.Listener
	log      *slog.Logger
}

func (e environment) dial(settings *config.Dialing) (transport.Dial, error) {
	dialer, err := settings.Dialer(e.log)
	if err != nil {
		return nil, err
	}
	dialer.Own = e.own
	return dialer.Dial, nil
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
	socket   net.Listener      // nil under "culvert check"
	server   *transport.Server // nil until it has started
	observer *observe.Listener
	options  transport.Options
}

// sameSocket reports whether the listener's socket can serve the endpoint.
func (l *listener) sameSocket(endpoint config.Endpoint) bool {
	a, b := l.settings.Common(), endpoint.Common()
	return a.Listen == b.Listen && (!a.Listen.AnyPort() || a.Name == b.Name)
}

// succeed returns the listener that takes over l's socket.
func (l *listener) succeed(endpoint config.Endpoint) *listener {
	next := &listener{settings: endpoint, socket: l.socket, server: l.server}
	if config.SameService(l.settings, endpoint) {
		next.observer, next.options.Service = l.observer, l.options.Service
	}
	return next
}

// equip gives a listener its options, and a service if it inherited none.
func (p *process) equip(l *listener) error {
	common := l.settings.Common()
	log := p.log.With("listener", common.Name)
	service := l.options.Service
	var err error
	if service == nil {
		info := observe.Info{Name: common.Name, Protocol: l.settings.Protocol(), Address: l.address()}
		l.observer = observe.NewListener(info, log)
		service, err = newService(l.settings, environment{p.budgets, &p.own, l.observer, log})
	}
	if err == nil {
		l.options, err = common.ServerOptions(observe.NewLimitedLog(log))
	}
	if err != nil {
		return fmt.Errorf("%s: %w", common.Name, err)
	}
	l.options.Service = service
	return nil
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
	switch {
	case l.settings.Protocol() == observe.Pulsar: // its clients keep the address that they began with
		log.Info("listening", facts...)
	case common.Advertise != "" || common.Listen.Loopback():
		log.Info("listening", append(facts, "advertise", cmp.Or(string(common.Advertise), l.address()))...)
	default:
		log.Info("listening", append(facts, "advertise", "the address that each client connects to")...)
		log.Warn("no address to advertise: behind a port mapping or a load balancer, add --advertise HOST:PORT with the address that clients use")
	}
}
