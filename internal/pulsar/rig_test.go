package pulsar_test

import (
	"cmp"
	"log/slog"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"culvert/internal/extra"
	"culvert/internal/memnet"
	"culvert/internal/memory"
	"culvert/internal/observe"
	"culvert/internal/pulsar"
	"culvert/internal/pulsar/pulsartest"
	"culvert/internal/pulsar/wire"
	"culvert/internal/rule"
	"culvert/internal/transport"
)

var broker0, broker1 = pulsartest.Brokers[0], pulsartest.Brokers[1]

// rig is a scripted cluster on an in-memory network.
type rig struct {
	*testing.T
	*pulsartest.Cluster
	network *memnet.Network
}

// scripted runs a test in virtual time.
func scripted(t *testing.T, settings pulsartest.Settings, test func(*rig)) {
	t.Helper()
	// In Go 1.26 a bubble's timers share one context of the race detector,
	// which crashes when two goroutines fire due timers in parallel.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	synctest.Test(t, func(t *testing.T) {
		network := memnet.New()
		test(&rig{t, pulsartest.Start(t, network, settings), network})
	})
}

// proxy is a running Culvert.
type proxy struct {
	*rig
	address  string
	server   *transport.Server
	observer *observe.Listener
	rules    rule.Live

	mu  sync.Mutex
	log strings.Builder
}

// proxy starts a Culvert whose only seed is the first broker, unless options name others.
func (r *rig) proxy(options pulsar.Options) *proxy {
	r.Helper()
	listener, err := r.network.Listen("10.1.0.1:0")
	r.check(err)
	p := &proxy{rig: r, address: listener.Addr().String(), observer: new(observe.Listener)}
	if options.Seeds == nil {
		options.Seeds = []string{broker0}
	}
	if options.Dial == nil {
		options.Dial = r.network.From("10.1.0.1")
	}
	options.Observer, options.Budgets, options.Extra = p.observer, cmp.Or(options.Budgets, memory.NewBudgets(0)), extra.NewBudgets()
	options.Log = slog.New(slog.NewTextHandler(p, nil))
	service, err := pulsar.New(options)
	r.check(err)
	p.rules.Replace(nil)
	p.server = transport.Start(listener, transport.Options{Service: service, Rules: &p.rules, DrainTimeout: time.Minute})
	r.Cleanup(func() {
		p.server.Close()
		if held := options.Budgets.Used(); held != 0 {
			r.Errorf("%d bytes of frames were never released", held)
		}
		if r.Failed() {
			r.Log(p.logged())
		}
	})
	synctest.Wait()
	return p
}

// compared runs a test twice, so that the same assertions hold for a client
// that dials the first broker and for one that dials Culvert.
func compared(t *testing.T, settings pulsartest.Settings, test func(*proxy)) {
	t.Helper()
	t.Run("direct", func(t *testing.T) {
		scripted(t, settings, func(r *rig) { test(&proxy{rig: r, address: broker0}) })
	})
	t.Run("culvert", func(t *testing.T) {
		scripted(t, settings, func(r *rig) { test(r.proxy(pulsar.Options{})) })
	})
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (p *proxy) Write(line []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.log.Write(line)
}

func (p *proxy) logged() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.log.String()
}

func (p *proxy) faults(kind observe.FaultKind) uint64 {
	synctest.Wait()
	return p.observer.FaultCounts()[kind]
}

// dial opens a connection and says nothing.
func (p *proxy) dial() *pulsartest.Peer {
	p.Helper()
	conn, err := p.network.Dial(p.Context(), p.address)
	p.check(err)
	peer := pulsartest.NewPeer(conn, nil)
	p.Cleanup(peer.Close)
	return peer
}

// try sends a CONNECT and returns the answer.
func (p *proxy) try(connect wire.Message) (*pulsartest.Peer, wire.Command) {
	p.Helper()
	peer := p.dial()
	peer.Send(wire.Command{Type: wire.Connect, Body: connect})
	return peer, peer.Await(func(wire.Command) bool { return true })
}

func (p *proxy) connect(connect wire.Message) *pulsartest.Peer {
	p.Helper()
	peer, answer := p.try(connect)
	p.granted(answer)
	return peer
}

// hello is the CONNECT of a lookup connection.
func hello(version string) wire.Message { return wire.NewConnect(version, "", "").Body }

// data is the CONNECT of a data connection to the first broker. Zero states no interval.
func data(version string, seconds uint64) wire.Message {
	return hello(version).WithText(wire.ConnectBroker, broker0).WithUint(wire.ConnectKeepAlive, seconds)
}

func withToken(connect wire.Message, token string) wire.Message {
	return connect.WithText(wire.ConnectAuthMethod, "token").WithText(wire.ConnectAuthData, token).
		WithMessage(wire.ConnectFeatures, wire.Message{}.WithBool(wire.FeatureAuthRefresh, true))
}

func producer(name string, mode uint64) wire.Command {
	body := wire.Message{}.WithText(wire.ProducerTopic, "t").WithUint(wire.ProducerID, 1).WithText(wire.ProducerName, name)
	return wire.Command{Type: wire.Producer, Body: body.WithUint(wire.ProducerAccessMode, mode)}
}

func consumer(kind uint64) wire.Command {
	body := wire.Message{}.WithText(wire.SubscribeTopic, "t").WithText(wire.SubscribeSubscription, "s").WithUint(wire.SubscribeType, kind)
	return wire.Command{Type: wire.Subscribe, Body: body.WithUint(wire.SubscribeConsumerID, 1).WithText(wire.SubscribeName, "c")}
}

func (r *rig) granted(reply wire.Command) {
	r.Helper()
	if reply.Type == 0 || reply.Refusal() != nil {
		r.Fatalf("got %v %v, want success", reply.Type, reply.Refusal())
	}
}

func (r *rig) refused(reply wire.Command, code wire.Code) {
	r.Helper()
	if refusal := reply.Refusal(); refusal == nil || refusal.Code != code {
		r.Fatalf("got %v %v, want %v", reply.Type, refusal, code)
	}
}

// takes fails unless f takes a virtual time within the bounds.
func (r *rig) takes(least, most time.Duration, f func()) {
	r.Helper()
	start := time.Now()
	f()
	if took := time.Since(start); took < least || took > most {
		r.Errorf("took %v, want %v to %v", took, least, most)
	}
}

// cut loses a client's path, so that nothing arrives any more, not even a close.
func cut(peer *pulsartest.Peer) { memnet.LinkOf(peer.Conn).Freeze() }

// flood sends far more messages than the sockets on the way can hold.
func flood(from *pulsartest.Peer, kind wire.Type) {
	frame := pulsartest.FrameWith(wire.Command{Type: kind}, make([]byte, 100<<10))
	for range 40 {
		from.SendRaw(frame)
	}
	synctest.Wait()
}
