package kafkatest

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/extra"
	"culvert/internal/kafka"
	"culvert/internal/memnet"
	"culvert/internal/memory"
	"culvert/internal/observe"
	"culvert/internal/rule"
	"culvert/internal/transport"
)

const (
	// DrainTimeout is how long a Proxy lets clients stay once it drains.
	DrainTimeout = 30 * time.Second

	// lingerLimit is how long a Proxy may keep anything for clients that are
	// gone. It covers a Produce that is still being delivered.
	lingerLimit = 6 * time.Minute
)

// Proxy is one instance of Culvert in front of a Cluster.
type Proxy struct {
	*transport.Server
	// Options are those in force.
	Options kafka.Options
	// Rules are those for its clients. It starts with none.
	Rules *rule.Live
	// IP is where it listens and dials from, and Address where clients connect.
	IP, Address string

	cluster *Cluster

	mu  sync.Mutex
	log bytes.Buffer
}

// Proxy starts Culvert, until the test ends. Seeds, Dial, Budgets, Extra, Observer and
// Log are filled in where they are unset. It does not wait for Culvert to reach
// the cluster.
func (c *Cluster) Proxy(options kafka.Options) *Proxy {
	c.t.Helper()
	c.proxies++
	p := &Proxy{cluster: c, Rules: new(rule.Live), IP: fmt.Sprint("10.2.0.", c.proxies)}
	p.Address = p.IP + ":9092"
	if options.Seeds == nil {
		options.Seeds = c.Seeds()
	}
	if options.Dial == nil {
		options.Dial = c.Net.From(p.IP)
	}
	if options.Budgets == nil {
		options.Budgets = memory.NewBudgets(0)
	}
	if options.Log == nil {
		options.Log = slog.New(slog.NewTextHandler((*logWriter)(p), nil))
	}
	if options.Observer == nil {
		options.Observer = observe.NewListener(observe.Info{Name: "test", Protocol: observe.Kafka, Address: p.Address}, options.Log)
	}
	options.Extra = cmp.Or(options.Extra, extra.NewBudgets())
	p.Options = options

	service, err := kafka.New(options)
	c.must(err)
	listener, err := c.Net.Listen(p.Address)
	c.must(err)
	p.Server = transport.Start(listener, transport.Options{Service: service, Rules: p.Rules, DrainTimeout: DrainTimeout, Log: options.Log})
	p.listenOnBrokerPorts()
	c.t.Cleanup(p.finish)
	return p
}

// Connect returns a new client of the proxy.
func (p *Proxy) Connect() *Client { return p.ConnectVia(p.Address) }

// ConnectAs returns a new client that has named its library, and so may be shown the real ids.
func (p *Proxy) ConnectAs(software, version string) *Client {
	p.cluster.t.Helper()
	client := p.Connect()
	client.Do(&kmsg.ApiVersionsRequest{Version: 3, ClientSoftwareName: software, ClientSoftwareVersion: version})
	client.hidesIDs = false
	return client
}

// ConnectJava returns a new client that gets the real ids by default.
func (p *Proxy) ConnectJava() *Client { return p.ConnectAs("apache-kafka-java", "4.1.0") }

// ConnectFor returns a new client that says which broker it means (KIP-1242).
func (p *Proxy) ConnectFor(id int32) *Client {
	p.cluster.t.Helper()
	client := p.ConnectJava()
	client.Do(&kmsg.ApiVersionsRequest{
		Version: 5, ClientSoftwareName: "kgo", ClientSoftwareVersion: "1.22.0", ClusterID: new(ClusterID), NodeID: id,
	})
	return client
}

// ConnectVia returns a new client of the proxy that reaches it at another address.
func (p *Proxy) ConnectVia(address string) *Client {
	p.cluster.t.Helper()
	return p.cluster.connect(address, true)
}

// Franz returns a complete client that starts from the given address, and
// fails the test if it dials any other.
func (p *Proxy) Franz(address string, options ...kgo.Opt) *kgo.Client {
	c := p.cluster
	c.t.Helper()
	dial := func(ctx context.Context, _, target string) (net.Conn, error) {
		if target != address {
			c.t.Errorf("a client of %s dialled %s", address, target)
		}
		return c.Net.From(ClientIP)(ctx, address)
	}
	client, err := kgo.NewClient(append(slices.Clip(options), kgo.SeedBrokers(address), kgo.Dialer(dial))...)
	c.must(err)
	c.t.Cleanup(client.Close)
	return client
}

// Log returns the lines logged so far, from level info up.
func (p *Proxy) Log() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(strings.Lines(p.log.String()))
}

// Upstream returns the connections to brokers that the proxy holds open.
func (p *Proxy) Upstream() []*memnet.Link {
	return slices.DeleteFunc(p.cluster.Net.Links(), func(l *memnet.Link) bool {
		return l.Client.Addr().String() != p.IP || !l.ClientOpen()
	})
}

// BudgetUsed returns the bytes that frames hold, in both directions.
func (p *Proxy) BudgetUsed() int64 {
	return p.Options.Budgets.Used()
}

// finish checks, once the clients are gone, that the proxy lets go of what it
// held for them by itself, and of everything else when it is closed.
func (p *Proxy) finish() {
	t := p.cluster.t
	served := slices.DeleteFunc(p.cluster.Net.Links(), func(l *memnet.Link) bool { return l.Server.String() != p.Address })
	for _, link := range served {
		link.Thaw()
		link.Reset()
	}
	lingering := func() bool { return slices.ContainsFunc(served, (*memnet.Link).ServerOpen) }
	synctest.Wait()
	for deadline := time.Now().Add(lingerLimit); lingering() && time.Now().Before(deadline); {
		time.Sleep(time.Second)
	}
	if lingering() {
		t.Errorf("a client is still served %v after it left", lingerLimit)
	}

	p.Close()
	synctest.Wait()
	if open := len(p.Upstream()); open > 0 {
		t.Errorf("%d connections to brokers outlived the proxy", open)
	}
	if used := p.BudgetUsed(); used != 0 {
		t.Errorf("%d bytes of the memory budget were never returned", used)
	}
	if t.Failed() {
		t.Logf("the proxy's log:\n%s", strings.Join(p.Log(), ""))
	}
}

type logWriter Proxy

func (w *logWriter) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.Write(line)
}
