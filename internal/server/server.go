// Package server runs the listeners of one process: it binds their ports, gives
// each its Kafka or Pulsar service, applies a reload, and drains them at the end.
// It parses no command line and no file.
package server

import (
	"context"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"culvert/internal/config"
)

// Options say what Run serves.
type Options struct {
	Settings *config.Config
	// Reload returns the settings anew, at each SIGHUP. It may be nil.
	Reload func() (*config.Config, error)
	// Version is shown on the admin port.
	Version string
	// Log gets the lines of the log.
	Log io.Writer
}

// Run serves until ctx ends, and then drains.
func Run(ctx context.Context, options Options) error {
	hangups := make(chan os.Signal, 1)
	if options.Reload != nil {
		signal.Notify(hangups, syscall.SIGHUP)
		defer signal.Stop(hangups)
	}
	settings := options.Settings
	level := new(slog.LevelVar)
	setLevel(level, settings.Process)
	p := newProcess(settings.Process, options.Version, newLogger(options.Log, settings.Process.LogFormat, level))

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
			next, err := options.Reload()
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

// Check builds each listener's service as Run would, but opens no socket.
func Check(settings *config.Config) error {
	p := newProcess(settings.Process, "", slog.New(slog.DiscardHandler))
	for _, endpoint := range settings.Listeners {
		if err := p.equip(&listener{settings: endpoint}); err != nil {
			return err
		}
	}
	return nil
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
