package pulsartest

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"culvert/internal/memnet"
	"culvert/internal/pulsar/wire"
)

// Brokers are the addresses of the cluster. A topic whose name ends in 1 is
// served by the second, and any other by the first.
var Brokers = []string{"10.0.0.1:7000", "10.0.0.2:7000"}

// Settings are the brokers'. Zero turns a feature off.
type Settings struct {
	KeepAlive, LivenessCheck time.Duration
	// StoreDelay is how long a SEND takes, and so the close of a producer.
	StoreDelay time.Duration
	// Others are the addresses of further brokers, which own a topic only if Intercept says so.
	Others []string
	// Accept judges a CONNECT.
	Accept func(connect wire.Message) bool
	// Intercept sees each command first, and reports whether it has dealt with it.
	Intercept func(from *Peer, cmd wire.Command) bool
}

// Cluster is two brokers.
type Cluster struct {
	Settings

	mu       sync.Mutex
	peers    []*Peer
	holders  []holder
	names    int
	assigned map[string]bool // These topics have been looked up.
}

// holder is a producer or consumer.
type holder struct {
	peer        *Peer
	id          uint64
	place, name string // A place is a topic, or topic#subscription.
	exclusive   bool
}

// Start runs a cluster on the network until the test ends.
func Start(t testing.TB, network *memnet.Network, settings Settings) *Cluster {
	t.Helper()
	c := &Cluster{Settings: settings, assigned: map[string]bool{}}
	for _, address := range slices.Concat(Brokers, settings.Others) {
		listener, err := network.Listen(address)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() {
			_ = listener.Close()
			for _, peer := range c.Peers() {
				peer.Close()
			}
		})
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				c.mu.Lock()
				peer := NewPeer(conn, c.handle)
				c.peers = append(c.peers, peer)
				c.mu.Unlock()
				go c.keepAlive(peer)
			}
		}()
	}
	return c
}

// Peers returns the brokers' ends of all connections so far.
func (c *Cluster) Peers() []*Peer {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.peers)
}

// PeersOf returns those whose CONNECT had the given client version.
func (c *Cluster) PeersOf(version string) []*Peer {
	return slices.DeleteFunc(c.Peers(), func(p *Peer) bool {
		connects := p.All(wire.Connect)
		return len(connects) == 0 || connects[0].Body.Text(wire.ConnectClientVersion) != version
	})
}

// Holders counts the registered producers and consumers.
func (c *Cluster) Holders() int { return len(c.live()) }

func (c *Cluster) live() []holder {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(c.holders), func(h holder) bool { return !h.peer.Open() })
}

// ping closes the connection unless some frame comes within the timeout.
func (p *Peer) ping(timeout time.Duration) {
	p.mu.Lock()
	arrived := p.arrived
	p.mu.Unlock()
	p.Send(wire.Command{Type: wire.Ping})
	select {
	case <-arrived:
	case <-p.Closed:
	case <-time.After(timeout):
		p.Close()
		<-p.Closed
	}
}

func (c *Cluster) keepAlive(p *Peer) {
	for ticks := time.Tick(c.KeepAlive); ; {
		select {
		case <-p.Closed:
			return
		case <-ticks:
		}
		if len(p.All(wire.Connect)) == 0 {
			p.Close()
		}
		p.ping(c.KeepAlive)
	}
}

func (c *Cluster) handle(p *Peer, cmd wire.Command) {
	if c.Intercept != nil && c.Intercept(p, cmd) {
		return
	}
	switch cmd.Type {
	case wire.Connect:
		if c.Accept != nil && !c.Accept(cmd.Body) {
			p.Send((&wire.Refusal{Code: wire.AuthenticationError, Message: "Failed to authenticate"}).Reply(cmd.Type, wire.Handshake))
			p.SendRaw(nil)
			return
		}
		p.Send(Connected())
	case wire.Lookup:
		owner := Brokers[0]
		if strings.HasSuffix(cmd.Body.Text(wire.LookupTopic), "1") {
			owner = Brokers[1]
		}
		// Once a topic has its owner, every broker names it without a redirect.
		outcome, topic := uint64(OutcomeRedirect), cmd.Body.Text(wire.LookupTopic)
		c.mu.Lock()
		if c.assigned[topic] || owner == p.Conn.LocalAddr().String() {
			outcome, c.assigned[topic] = wire.OutcomeConnect, true
		}
		c.mu.Unlock()
		p.Send(Found(outcome, owner).WithID(cmd.RequestID()))
	case wire.PartitionedMetadata, wire.WatchTopics:
		p.Send(wire.Command{Type: cmd.Type + 1}.WithID(cmd.RequestID()))
	case wire.Producer, wire.Subscribe:
		go c.register(p, cmd)
	case wire.Send:
		time.AfterFunc(c.StoreDelay, func() { p.Send(wire.Command{Type: wire.SendReceipt}) })
	case wire.CloseProducer, wire.CloseConsumer, wire.Unsubscribe:
		time.AfterFunc(c.StoreDelay, func() {
			c.mu.Lock()
			c.holders = slices.DeleteFunc(c.holders, func(h holder) bool {
				return h.peer == p && h.id == cmd.Body.Uint(wire.CloseID) && strings.Contains(h.place, "#") == (cmd.Type != wire.CloseProducer)
			})
			c.mu.Unlock()
			p.Send(wire.Command{Type: wire.Success}.WithID(cmd.RequestID()))
		})
	default:
	}
}

// Connected returns a broker's greeting.
func Connected() wire.Command {
	return wire.Command{Type: wire.Connected, Body: wire.Message{}.WithText(wire.ConnectedServerVersion, "scripted")}
}

// Found returns a LOOKUP_RESPONSE that names a broker.
func Found(outcome uint64, broker string) wire.Command {
	body := wire.Message{}.WithText(wire.FoundURL, "pulsar://"+broker).WithUint(wire.FoundOutcome, outcome).WithBool(wire.FoundAuthoritative, true)
	return wire.Command{Type: wire.LookupResponse, Body: body}
}

func (c *Cluster) register(p *Peer, cmd wire.Command) {
	body := cmd.Body
	claim := holder{p, body.Uint(wire.ProducerID), body.Text(wire.ProducerTopic), body.Text(wire.ProducerName), body.Uint(wire.ProducerAccessMode) != wire.AccessShared}
	if cmd.Type == wire.Subscribe {
		claim = holder{
			p, body.Uint(wire.SubscribeConsumerID), body.Text(wire.SubscribeTopic) + "#" + body.Text(wire.SubscribeSubscription), "",
			body.Uint(wire.SubscribeType) == wire.SubExclusive || body.Has(wire.SubscribeKeyShared),
		}
	}
	claim.place = strings.TrimPrefix(claim.place, "persistent://public/default/")
	for _, held := range c.live() {
		if cmd.Type == wire.Producer && body.Uint(wire.ProducerAccessMode) == AccessWait && claim.place == held.place {
			p.Send(wire.Command{Type: wire.ProducerSuccess, Body: wire.Message{}.WithBool(wire.ProducerSuccessReady, false)}.WithID(cmd.RequestID()))
			<-held.peer.Closed
			continue
		}
		refusal := c.conflict(cmd.Type, claim, held)
		if refusal != nil {
			p.Send(refusal.Reply(cmd.Type, cmd.RequestID()))
			return
		}
	}

	c.mu.Lock()
	reply := wire.Command{Type: wire.Success}
	if cmd.Type == wire.Producer {
		if claim.name == "" {
			c.names++
			claim.name = fmt.Sprint("generated-", c.names)
		}
		reply = wire.Command{Type: wire.ProducerSuccess, Body: wire.Message{}.WithText(wire.ProducerSuccessName, claim.name)}
		if claim.exclusive {
			reply.Body = reply.Body.WithUint(wire.ProducerSuccessTopicEpoch, 0)
		}
	}
	c.holders = append(c.holders, claim)
	c.mu.Unlock()
	p.Send(reply.WithID(cmd.RequestID()))
}

func (c *Cluster) conflict(kind wire.Type, claim, held holder) *wire.Refusal {
	refusal := &wire.Refusal{Code: wire.ProducerBusy, Message: "Producer is already connected to topic"}
	switch {
	case claim.place != held.place:
		return nil
	case kind == wire.Producer && claim.exclusive: // A broker makes no liveness check here.
		return &wire.Refusal{Code: wire.ProducerFenced, Message: "Topic has an existing exclusive producer: " + held.name}
	case kind == wire.Subscribe && claim.exclusive:
		refusal = &wire.Refusal{Code: wire.ConsumerBusy, Message: "Exclusive consumer is already connected"}
	case kind == wire.Subscribe || claim.name != held.name && !held.exclusive:
		return nil
	}
	if c.LivenessCheck > 0 {
		held.peer.ping(c.LivenessCheck)
	}
	if !held.peer.Open() {
		return nil
	}
	return refusal
}
