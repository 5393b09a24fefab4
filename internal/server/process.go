package server

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"runtime"
	"sync"

	"culvert/internal/accesslog"
	"culvert/internal/admin"
	"culvert/internal/config"
	"culvert/internal/memory"
	"culvert/internal/observe"
	"culvert/internal/transport"
)

// process is the running set of listeners. Only one goroutine changes it.
type process struct {
	settings config.Process
	log      *slog.Logger
	level    *slog.LevelVar
	budgets  *memory.Budgets
	pacer    *transport.Pacer
	own      transport.OwnListeners
	admin    *admin.Server
	leaving  sync.WaitGroup // It waits for the listeners that are draining.

	mu        sync.Mutex  // It is held to change the fields below, and to read them for metrics.
	listeners []*listener // The slice is replaced, and never edited.
	reloads   reloadHistory
	accessLog *accesslog.File // It is nil while the log is off.
}

// reloadHistory holds the values of the metrics about reloads.
type reloadHistory struct{ ok, failed, lastFailed float64 }

func newProcess(settings config.Process, version string, logTo io.Writer) *process {
	p := &process{settings: settings, level: new(slog.LevelVar), budgets: memory.NewBudgets(int64(settings.Memory))}
	p.setLevel()
	if !settings.AdminPprof {
		runtime.MemProfileRate = 0 // Nobody could read the samples, and their table takes a megabyte.
	}
	options := &slog.HandlerOptions{Level: p.level}
	p.log = slog.New(slog.NewTextHandler(logTo, options))
	if settings.LogFormat == "json" {
		p.log = slog.New(slog.NewJSONHandler(logTo, options))
	}
	p.pacer = transport.NewPacer(observe.NewLimitedLog(p.log), p.budgets.FirstLoans)
	p.admin = admin.New(admin.Options{Version: version, Profiling: settings.AdminPprof, Log: p.log, Metrics: collector{p}})
	return p
}

func (p *process) setLevel() {
	_ = p.level.UnmarshalText([]byte(p.settings.LogLevel)) // The setting is an enum of slog's own names.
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

func (p *process) drain() {
	p.admin.Drain()
	p.log.Info("draining; a second signal stops at once", "timeout", p.settings.DrainTimeout.String())
	for _, l := range p.listeners {
		p.leaving.Go(l.server.Drain)
	}
	p.leaving.Wait()
	closeUnless(p.accessLog, nil)
	p.log.Info("stopped")
}
