// Package server runs the listeners of one process: it binds their ports, gives
// each its Kafka or Pulsar service, applies a reload, and drains them at the end.
// It parses no command line and no file.
package server

import (
	"context"
	"fmt"
	"io"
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
	// A tool that rotates logs may send the signal although there is nothing to reload.
	if options.Reload != nil || options.Settings.Process.AccessLog != "" {
		signal.Notify(hangups, syscall.SIGHUP)
		defer signal.Stop(hangups)
	}
	p := newProcess(options.Settings.Process, options.Version, options.Log)
	stopAdmin, err := p.serveAdmin()
	if err != nil {
		return err
	}
	defer stopAdmin()
	if err := p.apply(options.Settings); err != nil {
		return err
	}
	var tending sync.WaitGroup
	defer tending.Wait()
	tending.Go(func() { tendHeap(ctx, p.budgets, p.pacer) })
	for {
		select {
		case <-hangups:
			if options.Reload != nil {
				p.reload(options.Reload)
			}
		case <-ctx.Done():
			p.drain()
			return nil
		}
	}
}

// Check builds each listener's service as Run would, but opens no socket.
func Check(settings *config.Config) error {
	p := newProcess(settings.Process, "", io.Discard)
	for _, endpoint := range settings.Listeners {
		if err := p.equip(&listener{settings: endpoint}, nil); err != nil {
			return fmt.Errorf("%s: %w", endpoint.Common().Name, err)
		}
	}
	return checkAccessLog(settings)
}
