package cli

import (
	"context"

	"culvert/internal/config"
)

type pulsarCommand struct {
	Settings config.Pulsar  `embed:""`
	Process  config.Process `embed:"" group:"The process"`
}

func (pulsarCommand) Help() string {
	return `Examples:

	# A whole cluster at pulsar://127.0.0.1:6650
	culvert pulsar --brokers pulsar://pulsar-1:6650,pulsar-2:6650

	# The admin API and http:// service URLs too, on the same port
	culvert pulsar --brokers pulsar://pulsar-1:6650 --broker-http http://pulsar-1:8080

	# Notice a dead client within 10 seconds
	culvert pulsar --brokers pulsar://pulsar-1:6650 --keep-alive 5s

	# One of several replicas behind a load balancer
	culvert pulsar --brokers pulsar://pulsar-1:6650 --listen 0.0.0.0:6650 --allow-brokers 10.0.0.0/24:6650`
}

func (c *pulsarCommand) Run(ctx context.Context, console *Console) error {
	return serveOne(ctx, console, c.Process, &c.Settings)
}
