package server

import (
	"errors"
	"fmt"
	"net"
	"slices"

	"culvert/internal/config"
	"culvert/internal/observe"
)

// reload applies what load returns, and records how that went.
func (p *process) reload(load func() (*config.Config, error)) {
	settings, err := load()
	if err == nil {
		err = p.apply(settings)
	}
	p.countReload(err)
	if err != nil {
		p.log.Error("reload failed; nothing changed", "error", err)
		return
	}
	p.log.Info("reloaded", "listeners", len(p.listeners))
	p.setLevel()
}

func (p *process) countReload(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err != nil {
		p.reloads.failed++
		p.reloads.lastFailed = 1
	} else {
		p.reloads.ok++
		p.reloads.lastFailed = 0
	}
}

// apply makes the running listeners those of settings, or changes nothing.
func (p *process) apply(settings *config.Config) error {
	accessLog, err := p.openAccessLog(settings)
	if err != nil {
		return err
	}
	next, err := p.prepare(settings.Listeners)
	if err != nil {
		closeUnless(accessLog, p.accessLog)
		return err
	}
	defer closeUnless(p.accessLog, accessLog)
	p.adopt(settings.Process)
	if len(settings.Ignored) > 0 {
		p.log.Warn("variables are ignored: a listener in a file takes one only where the file says ${NAME}", "names", settings.Ignored)
	}

	var addresses []net.Addr
	var observers []*observe.Listener
	for _, l := range next {
		addresses, observers = append(addresses, l.addresses()...), append(observers, l.service.observer)
	}
	p.own.Set(addresses...)
	p.admin.SetListeners(observers...)

	for _, old := range p.listeners {
		i := slices.IndexFunc(next, func(l *listener) bool { return l.server == old.server })
		switch {
		case i < 0:
			p.log.Info("listener removed", "listener", old.settings.Common().Name)
			p.leaving.Go(old.server.Drain)
		case next[i].service != old.service:
			p.log.Info("a change concerns the listener's clients, so they are drained", "listener", old.settings.Common().Name)
		}
	}
	for _, l := range next {
		l.options.DrainTimeout, l.options.Pacer = p.settings.DrainTimeout, p.pacer
		l.watch(accessLog)
		l.start(p.log)
		if !slices.ContainsFunc(p.listeners, func(old *listener) bool { return old.service == l.service }) {
			l.announce(p.log)
		}
		l.announceRehearsal(p.log)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.listeners, p.accessLog = next, accessLog
	return nil
}

// prepare does all that can fail, without touching what runs.
func (p *process) prepare(endpoints []config.Endpoint) ([]*listener, error) {
	var next []*listener
	for _, endpoint := range endpoints {
		l := &listener{settings: endpoint}
		next = append(next, l)
		if err := p.prepareOne(l); err != nil {
			closeUnstarted(next)
			return nil, fmt.Errorf("%s: %w", endpoint.Common().Name, err)
		}
	}
	return next, nil
}

func (p *process) prepareOne(l *listener) (err error) {
	for _, old := range p.listeners {
		if old.sameSocket(l.settings) {
			l.socket, l.server = old.socket, old.server
			return errors.Join(l.bindBrokerPorts(old), p.equip(l, old))
		}
	}
	l.socket, err = Bind(l.settings.Common().Listen, "--listen")
	if err != nil {
		return err
	}
	return errors.Join(l.bindBrokerPorts(nil), p.equip(l, nil))
}

func closeUnstarted(listeners []*listener) {
	for _, l := range listeners {
		if l.socket != nil && l.server == nil {
			_ = l.socket.Close()
		}
		for _, socket := range l.brokerSockets.without(l.inherited) {
			_ = socket.Close()
		}
	}
}

// adopt takes the process settings that can change while it runs.
func (p *process) adopt(settings config.Process) {
	p.settings.LogLevel, p.settings.DrainTimeout, p.settings.Memory = settings.LogLevel, settings.DrainTimeout, settings.Memory
	p.settings.AccessLog = settings.AccessLog
	p.budgets.Resize(int64(settings.Memory))
	if p.settings != settings {
		p.log.Warn("a change to admin, admin-pprof or log-format takes effect at the next start")
	}
}
