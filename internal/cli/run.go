package cli

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/alecthomas/kong"

	"culvert/internal/config"
	"culvert/internal/server"
)

type runCommand struct {
	File string `arg:"" help:"The YAML file."`

	config.Process `embed:"" group:"The process (these win over the file)"`
}

func (runCommand) Help() string {
	return `The keys are the flags of "culvert kafka" and "culvert pulsar". SIGHUP applies a changed file.

Example:

	admin: 127.0.0.1:9644
	kafka:
	  - brokers: [orders-1:9092, orders-2:9092]
	  - brokers: logs-1:9092
	    listen: 127.0.0.1:9093
	    read-only: true`
}

func (c *runCommand) Run(ctx context.Context, command *kong.Context, console *Console) error {
	load := func() (*config.Config, error) { return config.Load(c.File, givenFlags(command)...) }
	settings, err := load()
	if err != nil {
		return err
	}
	return server.Run(ctx, server.Options{Settings: settings, Reload: load, Version: buildVersion(), Log: console.Err})
}

// givenFlags are the command's flags that an argument or a variable has set.
func givenFlags(command *kong.Context) []*kong.Flag {
	return slices.DeleteFunc(slices.Clone(command.Selected().Flags), func(flag *kong.Flag) bool {
		_, variable := os.LookupEnv(flag.Envs[0])
		argument := slices.ContainsFunc(command.Path, func(step *kong.Path) bool { return step.Flag == flag })
		return !variable && !argument
	})
}

type checkCommand struct {
	File string `arg:"" help:"The YAML file."`
}

func (checkCommand) Help() string {
	return `It reads the file with the certificates and secrets that it names, and opens no connection. The exit status is 0 or 1.

Example:

	culvert check culvert.yaml && systemctl reload culvert`
}

func (c *checkCommand) Run(console *Console) error {
	settings, err := config.Load(c.File)
	if err != nil {
		return err
	}
	if err := server.Check(settings); err != nil {
		return fmt.Errorf("%s: %w", c.File, err)
	}
	fmt.Fprintln(console.Out, c.File, "is valid")
	for _, endpoint := range settings.Listeners {
		fmt.Fprintf(console.Out, "  %s listens on %s\n", endpoint.Common().Name, endpoint.Common().Listen)
	}
	return nil
}
