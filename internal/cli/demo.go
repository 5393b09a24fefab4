package cli

import (
	"context"
	"log/slog"
	"net"
	"time"

	"culvert/internal/config"
	"culvert/internal/demo"
	"culvert/internal/server"
)

type demoCommand struct {
	Listen    config.ListenAddress `placeholder:"HOST:PORT" help:"Where clients connect. Without it, 127.0.0.1:9092, or a free port if that is taken."`
	Advertise config.Address       `placeholder:"HOST:PORT" help:"The address that clients are given, if they come through a port mapping."`
	Admin     config.ListenAddress `placeholder:"HOST:PORT" help:"Where the status page is. Without it, 127.0.0.1:9644, or a free port if that is taken."`

	Rules    config.Rules `aliases:"rule" sep:";" placeholder:"RULE" help:"Serve under these rules, as a Kafka listener would, and skip the story. Repeat it as --rule for more."`
	Rehearse bool         `help:"Let rules inject faults."`
}

func (demoCommand) Help() string {
	return `The brokers live in memory, inside this process. The demo closes their connections, moves leaders and freezes one of them, tells what a client saw, and then serves until it is interrupted.

Examples:

	culvert demo
	culvert demo --listen 127.0.0.1:19092
	culvert demo --rehearse --rule 'api=Produce lose-answer probability=0.1'`
}

func (c *demoCommand) Run(ctx context.Context, console *Console) error {
	rules, err := c.Rules.ForKafka(c.Rehearse)
	if err != nil {
		return err
	}
	clients, err := bindPreferring(c.Listen, "127.0.0.1:9092", "--listen")
	if err != nil {
		return err
	}
	defer clients.Close()
	admin, err := bindPreferring(c.Admin, "127.0.0.1:9644", "--admin")
	if err != nil {
		return err
	}
	defer admin.Close()
	return demo.Run(ctx, demo.Options{
		Listener: clients, Admin: admin, Advertise: string(c.Advertise), Version: buildVersion(), Out: console.Out,
		FrozenFor: 10 * time.Second, Rehearse: c.Rehearse, Rules: rules, Log: slog.New(slog.NewTextHandler(console.Err, nil)),
	})
}

// bindPreferring binds the address that was given, or else the usual one, or
// else any free port.
func bindPreferring(given, usual config.ListenAddress, flag string) (net.Listener, error) {
	if given != "" {
		return server.Bind(given, flag)
	}
	if socket, err := server.Bind(usual, flag); err == nil {
		return socket, nil
	}
	return server.Bind("127.0.0.1:0", flag)
}
