// Package kafka puts a Kafka cluster behind one address.
//
// A Proxy holds what clients share, which is only knowledge of the cluster.
// Each client connection is a session with broker connections of its own. The
// session reads requests, hands them to package route, fetch or share, and
// writes the answers in the order of the requests. Start at session.handle.
package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"culvert/internal/extra"
	"culvert/internal/kafka/auth"
	"culvert/internal/kafka/filter"
	"culvert/internal/kafka/route"
	"culvert/internal/kafka/serial"
	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/view"
	"culvert/internal/kafka/wire"
	"culvert/internal/memory"
	"culvert/internal/observe"
	"culvert/internal/transport"
)

// The values of Options that are left at zero.
const (
	DefaultMaxFrameBytes = 100 << 20
	DefaultBrokerTimeout = 3 * time.Second
)

// Options configures a Proxy. Only Seeds is required.
type Options struct {
	// Seeds are the host:port of some of the cluster's brokers.
	Seeds []string
	// Dial reaches brokers. Nil means plain TCP.
	Dial transport.Dial
	// Advertise is the host:port that clients are given. Empty means the address
	// that each connected to.
	Advertise string
	// ClusterID, if set, is the only cluster that is served.
	ClusterID string
	// View shapes the cluster that clients see.
	View view.Options
	// Rack makes fetches prefer replicas in that rack, whatever the client's own.
	Rack    string
	Filters filter.Options
	// Auth says how clients and Culvert itself log in.
	Auth auth.Options

	Budgets *memory.Budgets
	// Extra bounds the attempts that no client asked for.
	Extra extra.Budgets
	// MaxFrameBytes limits a request.
	MaxFrameBytes int
	// BrokerTimeout is how long a probe may take before its broker counts as silent.
	BrokerTimeout time.Duration
	// Resend replaces route.Resend, so that tests can show that a wrong rule is caught.
	Resend route.ResendRule

	Observer *observe.Listener
	Log      *slog.Logger
}

// Proxy is the transport.Service for one Kafka cluster.
type Proxy struct {
	options  Options
	topology *topology.Topology
	views    *view.Cluster
	logins   *auth.Logins
	// clientLog is for lines that a client can cause at will.
	clientLog  *slog.Logger
	drainTurns drainTurns
	turnstile  serial.Turnstile
	holds      route.Holds
}

// New returns a Proxy. It reaches for the cluster only once it runs.
func New(options Options) (*Proxy, error) {
	if len(options.Seeds) == 0 {
		return nil, errors.New("no brokers are named")
	}
	if options.Dial == nil {
		options.Dial = new(transport.Dialer).Dial
	}
	options.Budgets = cmp.Or(options.Budgets, memory.NewBudgets(0))
	options.Extra = cmp.Or(options.Extra, extra.NewBudgets())
	options.Observer = cmp.Or(options.Observer, new(observe.Listener))
	options.MaxFrameBytes = cmp.Or(options.MaxFrameBytes, DefaultMaxFrameBytes)
	options.BrokerTimeout = cmp.Or(options.BrokerTimeout, DefaultBrokerTimeout)
	options.Log = cmp.Or(options.Log, slog.New(slog.DiscardHandler))
	options.View.Advertise = cmp.Or(options.Advertise, options.View.Advertise)

	p := &Proxy{options: options, turnstile: serial.NewTurnstile(), clientLog: observe.NewLimitedLog(options.Log)}
	p.topology = topology.New(topology.Options{
		Seeds: options.Seeds, Dial: options.Dial, Timeout: options.BrokerTimeout, ClusterID: options.ClusterID,
		Login: ownLogin(options.Auth.Own), Observer: options.Observer, Log: options.Log,
	})
	p.logins = auth.New(options.Auth, auth.Cluster{Snapshot: p.topology.Snapshot, Dial: options.Dial, Extra: options.Extra.Connections})
	var err error
	p.views, err = view.New(options.View, p.topology, options.Dial, options.Log)
	if err != nil {
		return nil, err
	}
	options.Observer.SetCodes(wire.Codes)
	options.Observer.SetState(p.state)
	return p, nil
}

// Run watches the cluster until ctx ends.
func (p *Proxy) Run(ctx context.Context) {
	var wg sync.WaitGroup
	wg.Go(func() { p.views.Run(ctx) })
	wg.Go(func() { p.topology.Follow(ctx, p.obstacle, p.logObstacle) })
	p.topology.Run(ctx)
	wg.Wait()
}

// SetSeeds replaces the seeds, and disturbs no client.
func (p *Proxy) SetSeeds(seeds []string) { p.topology.SetSeeds(seeds) }

// Serve handles one client.
func (p *Proxy) Serve(ctx context.Context, client *transport.Client) {
	newSession(ctx, p, client).serve()
}

// state describes the cluster for operators. Seeds stand in until a broker is listed.
func (p *Proxy) state() observe.State {
	snapshot, leads := p.topology.Snapshot(), p.topology.Leaderships()
	state := observe.State{Ready: snapshot.Ready(), Advertised: p.options.View.Advertise, ClusterID: snapshot.ClusterID}
	state.Leaderless = leads[topology.NoBroker].Topics
	if !p.options.View.PinsClients() {
		state.Obstacle = p.obstacle(snapshot)
	}
	onlySeeds := len(snapshot.Listed()) == 0
	if !onlySeeds {
		state.Ready = snapshot.ListedUp() // A seed can tell of the cluster, but takes no records.
	}
	for _, b := range snapshot.Brokers {
		if b.IsSeed() != onlySeeds {
			continue
		}
		broker := observe.Broker{ID: b.Name(), Address: b.Address, Rack: b.Rack, Up: b.Health == topology.Up, Since: b.Since}
		if b.Problem != nil {
			broker.Problem = b.Problem.Error()
		} else if !broker.Up {
			broker.Problem = "no answer yet"
		}
		if !b.IsSeed() {
			broker.Leads, broker.Topics = leads[b.ID].Partitions, leads[b.ID].Topics
		}
		state.Brokers = append(state.Brokers, broker)
	}
	for _, id := range p.topology.Absent() {
		state.Brokers = append(state.Brokers, observe.Broker{ID: fmt.Sprint(id), Problem: "it holds replicas, and has left the cluster's list"})
	}
	return state
}
