package cli

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"github.com/alecthomas/kong"

	"culvert/internal/config"
	"culvert/internal/doctor"
)

// flagsWithFile are those that doctor takes beside a file, with the sasl ones.
var flagsWithFile = []string{"json", "broker-timeout", "token", "topic"}

// examineFile examines all listeners of the file at once.
func (c *doctorCommand) examineFile(ctx context.Context, command *kong.Context) (doctor.FileReport, error) {
	ownTimeout := false
	for _, step := range command.Path {
		flag := step.Flag
		if flag == nil {
			continue
		}
		if !slices.Contains(flagsWithFile, flag.Name) && !strings.HasPrefix(flag.Name, "sasl-") {
			return doctor.FileReport{}, fmt.Errorf("--%s cannot be given with a file; write it in the file, as a key of its listener", flag.Name)
		}
		ownTimeout = ownTimeout || flag.Name == "broker-timeout"
	}
	settings, err := config.Load(c.File)
	if err != nil {
		return doctor.FileReport{}, err
	}
	var examinations []func(context.Context) doctor.Report
	for _, endpoint := range settings.Listeners {
		examination, err := c.examinationOf(endpoint, ownTimeout)
		if err != nil {
			return doctor.FileReport{}, err
		}
		examinations = append(examinations, examination)
	}

	reports := make([]doctor.Report, len(examinations))
	var running sync.WaitGroup
	for i, examination := range examinations {
		running.Go(func() { reports[i] = examination(ctx) })
	}
	running.Wait()
	return doctor.Combine(reports), nil
}

// examinationOf prepares to reach a cluster as its listener does.
func (c *doctorCommand) examinationOf(endpoint config.Endpoint, ownTimeout bool) (func(context.Context) doctor.Report, error) {
	options, err := c.options(endpoint.Seeds(), endpoint.Reach())
	if err != nil {
		return nil, err
	}
	common := endpoint.Common()
	accepting, err := common.ServerOptions(slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, err
	}
	options.Listener = &doctor.Listener{Name: common.Name, Advertise: string(common.Advertise), Certificate: accepting.TLS.Certificate()}

	switch settings := endpoint.(type) {
	case *config.Pulsar:
		options.Listener.BrokerListener = settings.BrokerListener
		return func(ctx context.Context) doctor.Report { return doctor.Pulsar(ctx, options, string(c.Token), c.Topic) }, nil
	case *config.Kafka:
		options.Listener.Logins, options.Listener.PinsClients = settings.AuthOptions(), settings.PinsClients()
		if settings.NamePerBroker.IsSet() {
			options.Listener.BrokerName = settings.NamePerBroker.Of
		}
		if settings.PortPerBroker.IsSet() {
			options.Listener.PortsFlaw = settings.PortPerBroker.Flaw
		}
		if !ownTimeout {
			options.Timeout = settings.BrokerTimeout
		}
		login := settings.Credential()
		if login == nil && c.Access.SASLMechanism != "" {
			client := config.KafkaCluster{Brokers: settings.Brokers, KafkaAccess: config.KafkaAccess{SASL: c.Access.SASL}}
			if err := client.Check(); err != nil {
				return nil, err
			}
			options.Listener.ClientLogin = client.Credential()
		}
		return func(ctx context.Context) doctor.Report { return doctor.Kafka(ctx, options, login) }, nil
	default:
		panic("no examination for " + endpoint.Protocol())
	}
}
