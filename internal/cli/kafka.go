package cli

import (
	"context"

	"culvert/internal/config"
)

type kafkaCommand struct {
	Settings config.Kafka   `embed:""`
	Process  config.Process `embed:"" group:"The process"`
}

func (kafkaCommand) Help() string {
	return `Examples:

	# A whole cluster at 127.0.0.1:9092
	culvert kafka --brokers kafka-1:9092,kafka-2:9092

	# Through "ssh -N -D 1080 bastion", with the credentials that you have
	culvert kafka --brokers kafka-1:9093 --dial-proxy socks5://127.0.0.1:1080 --client-config client.properties

	# Behind a load balancer
	culvert kafka --brokers kafka-1:9092 --listen 0.0.0.0:9092 --advertise kafka.example.com:9092`
}

func (c *kafkaCommand) Run(ctx context.Context, console *Console) error {
	return serveOne(ctx, console, c.Process, &c.Settings)
}
