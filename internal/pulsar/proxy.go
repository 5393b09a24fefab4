// Package pulsar serves a whole Pulsar cluster at one address.
//
// Each connection is a session. Its lookups follow the brokers' redirects and
// tell the client to come back through Culvert, naming the broker that it wants.
// Its relay then passes frames to and from that broker, while Culvert keeps the
// client's keep-alive and evicts its ghosts. For a client that names no broker,
// the relay finds the broker of each producer and consumer itself.
//
// A connection that begins with HTTP is handed to package web.
package pulsar

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"

	"culvert/internal/extra"
	"culvert/internal/memory"
	"culvert/internal/observe"
	"culvert/internal/pulsar/cluster"
	"culvert/internal/pulsar/keepalive"
	"culvert/internal/pulsar/login"
	"culvert/internal/pulsar/owners"
	"culvert/internal/pulsar/target"
	"culvert/internal/pulsar/web"
	"culvert/internal/pulsar/wire"
	"culvert/internal/transport"
)

// Options configures a Proxy. Only Seeds is required.
type Options struct {
	// Seeds are the bootstrap brokers, as host:port.
	Seeds []string
	// Dial reaches brokers. Nil means plain TCP.
	Dial transport.Dial
	// BrokerTLS says that Dial speaks TLS, and so which of a broker's two URLs is ours.
	BrokerTLS bool
	// BrokerListener is the advertised listener to ask for. Empty means the brokers' default.
	BrokerListener string
	// Advertise is the host:port that clients dial, where that is not the
	// listener's own. HTTP lookups name it, and a broker that has the same gets an alias.
	Advertise string
	// Allowed brokers may be dialled before the cluster has named them, and no
	// others. Empty allows whatever the cluster names.
	Allowed   target.Rules
	KeepAlive keepalive.Policy
	Login     login.Options
	// WebBrokers are the brokers' web addresses, and WebDial reaches them. Without any, HTTP is not served.
	WebBrokers []*url.URL
	WebDial    transport.Dial
	// ProxyHeader starts each connection to a broker with a PROXY header that names the client.
	ProxyHeader bool
	// Intercept, unless nil, wraps the connection of each client of the binary
	// protocol. The wrapper reads it from its first byte on.
	Intercept func(context.Context, net.Conn, *observe.Client) net.Conn
	// Budgets bound the frames in memory. Nil means default budgets of its own.
	Budgets *memory.Budgets
	// Extra bounds the attempts beyond those that clients ask for. The zero value grants them all.
	Extra    extra.Budgets
	Observer *observe.Listener
	Log      *slog.Logger
}

// Proxy is a transport.Service for Pulsar.
type Proxy struct {
	options Options
	log     *slog.Logger // It is rate-limited, since strangers cause its lines.
	cluster *cluster.Cluster
	owners  owners.Registry
	web     *web.Proxy // It is nil unless HTTP is served.
}

// New returns a proxy. It dials nothing before Run or Serve.
func New(options Options) (*Proxy, error) {
	seeds, err := parseSeeds(options.Seeds)
	if err != nil {
		return nil, err
	}
	if options.Dial == nil {
		options.Dial = new(transport.Dialer).Dial
	}
	if options.Budgets == nil {
		options.Budgets = memory.NewBudgets(0)
	}
	if options.Observer == nil {
		options.Observer = new(observe.Listener)
	}
	options.Observer.SetCodes(wire.Codes)
	p := &Proxy{options: options, log: observe.NewLimitedLog(options.Log)}
	p.cluster = cluster.New(cluster.Options{
		Seeds: seeds, Allowed: options.Allowed, Dial: options.Dial, Extra: options.Extra.Connections,
		Ledger: &options.Budgets.NewAccount().Responses, Observer: options.Observer, Log: p.log,
	})
	options.Observer.SetState(p.cluster.State)
	if len(options.WebBrokers) > 0 {
		p.web = web.New(web.Options{
			Brokers: options.WebBrokers, Dial: options.WebDial, Allowed: options.Allowed, BrokerListener: options.BrokerListener,
			Advertise: options.Advertise, Login: options.Login, Stall: p.patience(), Extra: options.Extra.Requests, Log: p.log,
		})
	}
	return p, nil
}

func parseSeeds(texts []string) ([]target.Address, error) {
	if len(texts) == 0 {
		return nil, errors.New("no bootstrap broker is given")
	}
	seeds := make([]target.Address, len(texts))
	for i, seed := range texts {
		var err error
		seeds[i], err = target.Parse(seed)
		if err != nil {
			return nil, fmt.Errorf("bootstrap broker: %w", err)
		}
	}
	return seeds, nil
}

// SetSeeds replaces the bootstrap brokers with others of the same cluster.
// Clients stay connected.
func (p *Proxy) SetSeeds(texts []string) error {
	seeds, err := parseSeeds(texts)
	if err == nil {
		p.cluster.SetSeeds(seeds)
	}
	return err
}

// Run checks the brokers' health until ctx ends.
func (p *Proxy) Run(ctx context.Context) {
	p.cluster.Run(ctx)
	if p.web != nil {
		p.web.CloseIdle()
	}
}

// Serve handles one client until its connection is closed.
func (p *Proxy) Serve(ctx context.Context, client *transport.Client) {
	s := newSession(ctx, p, client)
	defer s.close()
	s.report(s.serve())
}
