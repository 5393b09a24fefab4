package cli

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"culvert/internal/config"
)

// serveOne serves a listener whose settings came from flags.
func serveOne(ctx context.Context, console *Console, process config.Process, endpoint config.Endpoint) error {
	if err := errors.Join(endpoint.Check(), process.Check()); err != nil {
		return err
	}
	return serve(ctx, console, &config.Config{Process: process, Listeners: []config.Endpoint{endpoint}}, nil)
}

// serve runs until ctx ends, and then drains. SIGHUP calls reload, if there is one.
func serve(ctx context.Context, console *Console, settings *config.Config, reload func() (*config.Config, error)) error {
	hangups := make(chan os.Signal, 1)
	if reload != nil {
		signal.Notify(hangups, syscall.SIGHUP)
		defer signal.Stop(hangups)
	}
	level := new(slog.LevelVar)
	setLevel(level, settings.Process)
	p := newProcess(settings.Process, newLogger(console.Err, settings.Process.LogFormat, level))

	stopAdmin, err := p.serveAdmin()
	if err != nil {
		return err
	}
	defer stopAdmin()
	if err := p.apply(settings); err != nil {
		return err
	}
	var trimming sync.WaitGroup
	defer trimming.Wait()
	trimming.Go(func() { trimWhenQuiet(ctx) })
	for {
		select {
		case <-hangups:
			next, err := reload()
			if err == nil {
				err = p.apply(next)
			}
			if err != nil {
				p.log.Error("reload failed; nothing changed", "error", err)
				continue
			}
			p.log.Info("reloaded", "listeners", len(p.listeners))
			setLevel(level, next.Process)
		case <-ctx.Done():
			p.drain()
			return nil
		}
	}
}

func newLogger(w io.Writer, format string, level slog.Leveler) *slog.Logger {
	options := &slog.HandlerOptions{Level: level}
	if format == "json" {
		return slog.New(slog.NewJSONHandler(w, options))
	}
	return slog.New(slog.NewTextHandler(w, options))
}

func setLevel(level *slog.LevelVar, settings config.Process) {
	_ = level.UnmarshalText([]byte(settings.LogLevel)) // an enum of slog's own names
}
