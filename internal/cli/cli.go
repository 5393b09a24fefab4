// Package cli is the command line: it parses a command, hands its settings to
// the package that does the work, and turns the outcome into an exit status.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"

	"culvert/internal/config"
)

const (
	exitFailure = 1
	exitUsage   = 2
)

// Console is where a command writes: results to Out, logs and errors to Err.
type Console struct{ Out, Err io.Writer }

// commands is the grammar. Each command has a method Run, which may take a
// context.Context that ends at SIGINT or SIGTERM, a *Console and a
// *kong.Context. An error with a method ExitCode sets the exit status.
type commands struct {
	Version kong.VersionFlag `env:"-" help:"Print the version."`

	Demo       demoCommand       `cmd:"" help:"Try Culvert on three embedded brokers, and watch it absorb their faults."`
	Kafka      kafkaCommand      `cmd:"" help:"Put one address in front of a Kafka cluster."`
	Pulsar     pulsarCommand     `cmd:"" help:"Put one address in front of a Pulsar cluster."`
	File       runCommand        `cmd:"" name:"run" help:"Serve the listeners in a YAML file."`
	Check      checkCommand      `cmd:"" help:"Validate a YAML file."`
	Doctor     doctorCommand     `cmd:"" help:"Say which brokers can be reached, and why not."`
	Completion completionCommand `cmd:"" help:"Print a completion script for bash, zsh or fish."`
}

const description = `Culvert puts one address in front of a Kafka or Pulsar cluster, and keeps connection failures away from applications.

Examples:

	culvert demo
	culvert kafka --brokers kafka-1:9092
	culvert pulsar --brokers pulsar://pulsar-1:6650`

func newParser(console *Console) *kong.Kong {
	return kong.Must(new(commands), append(config.Decoders(""),
		kong.Name("culvert"),
		kong.Description(description),
		kong.Vars{"version": "culvert " + buildVersion()},
		kong.DefaultEnvars(config.VariablePrefix),
		kong.Writers(console.Out, console.Err),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, WrapUpperBound: 120}),
		kong.Bind(console),
	)...)
}

// Main runs the command in args and returns the exit status. --help and
// --version end the process themselves.
func Main(args []string) int {
	console := &Console{Out: os.Stdout, Err: os.Stderr}
	if len(args) == 0 {
		args = []string{"--help"}
	}
	command, err := newParser(console).Parse(args)
	if err != nil {
		fmt.Fprintf(console.Err, "culvert: %v\nAdd --help to see the flags and examples.\n", err)
		return exitUsage
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // A second signal then ends the process at once.
	command.BindTo(ctx, (*context.Context)(nil))

	err = command.Run()
	if err == nil {
		return 0
	}
	for line := range strings.SplitSeq(err.Error(), "\n") {
		fmt.Fprintln(console.Err, "culvert:", line)
	}
	var coded kong.ExitCoder
	if errors.As(err, &coded) {
		return coded.ExitCode()
	}
	return exitFailure
}
