package cli

import (
	"context"
	"errors"

	"culvert/internal/config"
	"culvert/internal/server"
)

// serveOne serves a listener whose settings came from flags.
func serveOne(ctx context.Context, console *Console, process config.Process, endpoint config.Endpoint) error {
	if err := errors.Join(endpoint.Check(), process.Check()); err != nil {
		return err
	}
	settings := &config.Config{Process: process, Listeners: []config.Endpoint{endpoint}}
	return server.Run(ctx, server.Options{Settings: settings, Version: buildVersion(), Log: console.Err})
}
