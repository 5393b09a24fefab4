package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"time"

	"github.com/alecthomas/kong"

	"culvert/internal/config"
	"culvert/internal/doctor"
)

// exitUnusable is doctor's status when no broker can be used. A cluster that
// works in part gets exitFailure.
const exitUnusable = 3

var pulsarURL = regexp.MustCompile(`(?i)^pulsar[^.:]*://`)

type doctorCommand struct {
	File string `arg:"" optional:"" help:"A YAML file, each of whose listeners is examined. Without it, give --brokers."`

	Brokers       []string      `placeholder:"ADDRESS,..." help:"Any of the cluster's brokers: HOST:PORT for Kafka, pulsar://HOST:PORT or pulsar+ssl://HOST:PORT for Pulsar."`
	BrokerTimeout time.Duration `default:"5s" help:"How long each step may take. With a file, a Kafka listener's own applies unless this is given."`
	JSON          bool          `env:"-" help:"Print the report as JSON."`

	Access config.KafkaAccess `embed:""`

	Token config.Secret `group:"Pulsar" help:"A client's token to log in with, or file:PATH."`
	Topic []string      `group:"Pulsar" env:"-" placeholder:"TOPIC,..." help:"Topics whose brokers to find and name. Without it, brokers are found through public/default."`
}

func (doctorCommand) Help() string {
	return `The exit status is 0 when all is well, 1 when some of the cluster fails, 2 for a mistake in the flags or the file, and 3 when no broker can be used.

Examples:

	culvert doctor --brokers kafka-1:9092

	# With the flags for TLS, logins and tunnels that you give to culvert kafka
	culvert doctor --brokers kafka-1:9093 --broker-tls --dial-proxy socks5://127.0.0.1:1080

	culvert doctor --brokers pulsar://pulsar-1:6650 --topic shop/eu/orders --json

	culvert doctor culvert.yaml`
}

// exitError ends the process with a status of its own.
type exitError struct {
	error
	status int
}

func (e exitError) ExitCode() int { return e.status }

func (c *doctorCommand) Run(ctx context.Context, command *kong.Context, console *Console) error {
	report, health, err := c.examine(ctx, command)
	if err != nil {
		return exitError{err, exitUsage}
	}
	if ctx.Err() != nil {
		return errors.New("interrupted")
	}

	if c.JSON {
		encoder := json.NewEncoder(console.Out)
		encoder.SetIndent("", "  ")
		err = encoder.Encode(report)
	} else {
		_, err = fmt.Fprint(console.Out, report)
	}
	if err != nil || health == doctor.Healthy {
		return err
	}
	if health == doctor.Unusable {
		return exitError{errors.New("no broker can be used"), exitUnusable}
	}
	return errors.New("part of the cluster fails")
}

func (c *doctorCommand) examine(ctx context.Context, command *kong.Context) (fmt.Stringer, doctor.Health, error) {
	switch {
	case c.File != "":
		report, err := c.examineFile(ctx, command)
		return report, report.Health, err
	case slices.ContainsFunc(c.Brokers, pulsarURL.MatchString):
		report, err := c.pulsar(ctx)
		return report, report.Health, err
	default:
		report, err := c.kafka(ctx)
		return report, report.Health, err
	}
}

func (c *doctorCommand) kafka(ctx context.Context) (doctor.Report, error) {
	if c.Token != "" || len(c.Topic) > 0 {
		return doctor.Report{}, errors.New("--token and --topic are for Pulsar, whose --brokers begin with pulsar://")
	}
	cluster := config.KafkaCluster{Brokers: make(config.Addresses, len(c.Brokers)), KafkaAccess: c.Access}
	for i, broker := range c.Brokers {
		if err := cluster.Brokers[i].UnmarshalText([]byte(broker)); err != nil {
			return doctor.Report{}, fmt.Errorf("--brokers: %w", err)
		}
	}
	if err := cluster.Check(); err != nil {
		return doctor.Report{}, err
	}
	options, err := c.options(cluster.Brokers.Strings(), &cluster.Dialing)
	if err != nil {
		return doctor.Report{}, err
	}
	return doctor.Kafka(ctx, options, cluster.Credential()), nil
}

func (c *doctorCommand) pulsar(ctx context.Context) (doctor.Report, error) {
	if c.Access.SASLMechanism != "" || c.Access.ClientConfig != "" {
		return doctor.Report{}, errors.New("--sasl-mechanism and --client-config are for Kafka; log in to Pulsar with --token")
	}
	brokers := make(config.PulsarBrokers, len(c.Brokers))
	for i, broker := range c.Brokers {
		if err := brokers[i].UnmarshalText([]byte(broker)); err != nil {
			return doctor.Report{}, fmt.Errorf("--brokers: %w", err)
		}
	}
	dialing := &c.Access.Dialing
	dialing.BrokerTLS = dialing.BrokerTLS || brokers.TLS()
	if err := dialing.Check(); err != nil {
		return doctor.Report{}, err
	}
	options, err := c.options(brokers.Strings(dialing.BrokerTLS), dialing)
	if err != nil {
		return doctor.Report{}, err
	}
	return doctor.Pulsar(ctx, options, string(c.Token), c.Topic), nil
}

func (c *doctorCommand) options(seeds []string, dialing *config.Dialing) (doctor.Options, error) {
	dialer, err := dialing.Dialer(slog.New(slog.DiscardHandler))
	if err != nil {
		return doctor.Options{}, err
	}
	return doctor.Options{Seeds: seeds, Dialer: *dialer, Timeout: c.BrokerTimeout}, nil
}
