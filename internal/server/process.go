package server

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"

	"culvert/internal/admin"
	"culvert/internal/config"
	"culvert/internal/memory"
	"culvert/internal/observe"
	"culvert/internal/transport"
)

// process is the running set of listeners. One goroutine owns it.
type process struct {
	settings  config.Process
	log       *slog.Logger
	budgets   *memory.Budgets
	own       transport.OwnListeners
	admin     *admin.Server
	listeners []*listener
	leaving   sync.WaitGroup // listeners that are draining
}

func newProcess(settings config.Process, version string, log *slog.Logger) *process {
	return &process{
		settings: settings,
		log:      log,
		budgets:  memory.NewBudgets(int64(settings.Memory)),
		admin:    admin.New(admin.Options{Version: version, Profiling: settings.AdminPprof, Log: log}),
	}
}

// serveAdmin outlasts the drain, so that readiness can be seen to be false.
func (p *process) serveAdmin() (stop func(), err error) {
	if p.settings.Admin == "" {
		return func() {}, nil
	}
	socket, err := Bind(p.settings.Admin, "--admin")
	if err != nil {
		return nil, err
	}
	p.log.Info("admin port open", "url", "http://"+socket.Addr().String())
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := p.admin.Serve(ctx, socket); err != nil {
			p.log.Error("admin port failed", "error", err)
		}
	})
	return func() { cancel(); serving.Wait() }, nil
}

// Bind opens a port. Its error names the flag that chooses another.
func Bind(address config.ListenAddress, flag string) (net.Listener, error) {
	socket, err := net.Listen("tcp", string(address))
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with %s", err, flag)
	}
	return socket, nil
}

// apply makes the running listeners those of settings, or changes nothing.
func (p *process) apply(settings *config.Config) error {
	next, err := p.prepare(settings.Listeners)
	if err != nil {
		return err
	}
	p.adopt(settings.Process)
	if len(settings.Ignored) > 0 {
		p.log.Warn("variables are ignored: a listener in a file takes one only where the file says ${NAME}", "names", settings.Ignored)
	}

	var addresses []net.Addr
	var observers []*observe.Listener
	for _, l := range next {
		addresses, observers = append(addresses, l.socket.Addr()), append(observers, l.observer)
	}
	p.own.Set(addresses...)
	p.admin.SetListeners(observers...)

	for _, old := range p.listeners {
		if !slices.ContainsFunc(next, func(l *listener) bool { return l.server == old.server }) {
			p.log.Info("listener removed", "listener", old.settings.Common().Name)
			p.leaving.Go(old.server.Drain)
		}
	}
	for _, l := range next {
		l.options.DrainTimeout = p.settings.DrainTimeout
		if l.server == nil {
			l.server = transport.Start(l.socket, l.options)
		} else {
			l.server.Update(l.options)
		}
		if !slices.ContainsFunc(p.listeners, func(old *listener) bool { return old.options.Service == l.options.Service }) {
			l.announce(p.log)
		}
	}
	p.listeners = next
	return nil
}

// prepare does all that can fail, without touching what runs.
func (p *process) prepare(endpoints []config.Endpoint) (next []*listener, err error) {
	var bound []net.Listener
	for _, endpoint := range endpoints {
		l := &listener{settings: endpoint}
		if i := slices.IndexFunc(p.listeners, func(old *listener) bool { return old.sameSocket(endpoint) }); i >= 0 {
			l = p.listeners[i].succeed(endpoint)
		} else if l.socket, err = Bind(endpoint.Common().Listen, "--listen"); err == nil {
			bound = append(bound, l.socket)
		}
		if err == nil {
			err = p.equip(l)
		}
		if err != nil {
			for _, socket := range bound {
				_ = socket.Close()
			}
			return nil, err
		}
		next = append(next, l)
	}
	return next, nil
}

// adopt takes the process settings that can change while it runs.
func (p *process) adopt(settings config.Process) {
	p.settings.LogLevel, p.settings.DrainTimeout = settings.LogLevel, settings.DrainTimeout
	if p.settings != settings {
		p.log.Warn("a change to admin, admin-pprof, memory or log-format takes effect at the next start")
	}
}

func (p *process) drain() {
	p.admin.Drain()
	p.log.Info("draining; a second signal stops at once", "timeout", p.settings.DrainTimeout.String())
	for _, l := range p.listeners {
		p.leaving.Go(l.server.Drain)
	}
	p.leaving.Wait()
	p.log.Info("stopped")
}
