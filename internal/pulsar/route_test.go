package pulsar_test

import (
	"context"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"culvert/internal/memnet"
	"culvert/internal/pulsar"
	"culvert/internal/pulsar/keepalive"
	"culvert/internal/pulsar/pulsartest"
	"culvert/internal/pulsar/target"
	"culvert/internal/pulsar/wire"
)

const peerBroker = "10.0.9.1:7000"

// withPeer adds a cluster of one broker, which owns every topic that it is
// asked for. Ours redirect the topic "theirs" to it.
func withPeer() pulsartest.Settings {
	return pulsartest.Settings{Others: []string{peerBroker}, Intercept: func(from *pulsartest.Peer, cmd wire.Command) bool {
		switch {
		case cmd.Type != wire.Lookup:
			return false
		case from.Conn.LocalAddr().String() == peerBroker:
			from.Send(pulsartest.Found(wire.OutcomeConnect, peerBroker).WithID(cmd.RequestID()))
		case strings.HasSuffix(cmd.Body.Text(wire.LookupTopic), "theirs"):
			from.Send(pulsartest.Found(pulsartest.OutcomeRedirect, peerBroker).WithID(cmd.RequestID()))
		default:
			return false
		}
		return true
	}}
}

// at returns the commands of a type that a broker has had.
func (r *rig) at(broker string, kind wire.Type) (all []pulsartest.Received) {
	synctest.Wait()
	for _, peer := range r.Peers() {
		if peer.Conn.LocalAddr().String() == broker {
			all = append(all, peer.All(kind)...)
		}
	}
	return all
}

// legWith returns the broker's end of the connection that has had a command of the type.
func (r *rig) legWith(broker string, kind wire.Type) *pulsartest.Peer {
	peers := r.Peers()
	return peers[slices.IndexFunc(peers, func(p *pulsartest.Peer) bool {
		return p.Open() && p.Conn.LocalAddr().String() == broker && len(p.All(kind)) > 0
	})]
}

func producerOf(topic string, id uint64) wire.Command {
	return wire.Command{Type: wire.Producer, Body: wire.Message{}.WithText(wire.ProducerTopic, topic).WithUint(wire.ProducerID, id)}
}

// about returns a command whose first field is a producer or consumer id.
func about(kind wire.Type, id uint64) wire.Command {
	return wire.Command{Type: kind, Body: wire.Message{}.WithUint(1, id)}
}

func TestPeerClusterIsNeverTakenForOurs(t *testing.T) {
	compared(t, withPeer(), func(p *proxy) {
		for range 3 {
			if found := p.connect(hello("c")).Call(lookup("theirs")).Body.Text(wire.FoundURL); found != "pulsar://"+peerBroker {
				p.Fatalf("the peer's topic is at %q", found)
			}
		}
		connected := p.connect(hello("c"))
		p.network.At(broker0).Freeze()
		time.AfterFunc(10*time.Second, p.network.At(broker0).Restore)
		early := connected.Start(lookup("t"))
		for _, found := range []wire.Command{p.connect(hello("c")).Call(lookup("t")), early()} {
			if url := found.Body.Text(wire.FoundURL); url != "pulsar://"+broker0 {
				p.Errorf("our topic is at %q", url)
			}
		}
	})
}

func TestPeerClusterIsServedWhereAllowed(t *testing.T) {
	scripted(t, withPeer(), func(r *rig) {
		r.refused(r.proxy(pulsar.Options{Allowed: r.allow("10.0.0.0/24:7000")}).connect(hello("c")).Call(lookup("theirs")), wire.MetadataError)
		p := r.proxy(pulsar.Options{})
		r.granted(p.connect(hello("c")).Call(lookup("theirs")))
		r.granted(p.connect(hello("c").WithText(wire.ConnectBroker, peerBroker)).Call(producerOf("theirs", 1)))
		r.network.At(broker0).Refuse()
		r.network.At(broker0).Freeze()
		time.Sleep(10 * time.Second)
		if state := p.observer.State(); len(r.at(peerBroker, wire.Producer)) != 1 || state.Ready || len(state.Brokers) != 1 {
			r.Errorf("with our broker down the state is %+v", state)
		}
	})
}

func migration(id uint64) []byte {
	notice := wire.Message{}.WithUint(1, id).WithText(wire.MigratedURL, "pulsar://"+peerBroker)
	return append(wire.Command{Type: wire.TopicMigrated, Body: notice}.Frame(), about(wire.CloseProducer, id).Frame()...)
}

func TestMigratedProducerIsRoutedToTheOtherCluster(t *testing.T) {
	scripted(t, withPeer(), func(r *rig) {
		client := r.proxy(pulsar.Options{}).connect(data("c", 0))
		r.granted(client.Call(producerOf("t", 1)))
		r.granted(client.Call(producerOf("stays", 2)))
		old := r.PeersOf("c")[0]
		old.SendRaw(migration(1))
		client.First(wire.CloseProducer)

		r.granted(client.Call(producerOf("t", 1)))
		r.granted(client.Call(consumer(wire.SubExclusive))) // It has a backlog to read first.
		client.SendRaw(append(about(wire.Send, 1).Frame(), about(wire.Send, 2).Frame()...))
		ours, theirs := r.at(broker0, wire.Send), r.at(peerBroker, wire.Send)
		if len(ours) != 1 || len(theirs) != 1 || theirs[0].Subject().ID != 1 || len(r.at(broker0, wire.Subscribe)) != 1 {
			r.Errorf("our cluster got %v and theirs %v", ours, theirs)
		}
		if len(client.All(wire.TopicMigrated)) > 0 || len(client.All(wire.CloseProducer)) != 1 {
			r.Error("want one close, and no notice that names the other cluster")
		}

		old.Close()
		synctest.Wait()
		client.Send(about(wire.Send, 1))
		if len(r.at(peerBroker, wire.Send)) != 2 || len(client.All(wire.CloseProducer)) != 2 || len(client.All(wire.CloseConsumer)) != 1 {
			r.Error("want the migrated producer to outlive the old cluster, and the others closed")
		}
	})
}

func TestMigrationBeyondTheListIsLeftToTheClient(t *testing.T) {
	scripted(t, withPeer(), func(r *rig) {
		client := r.proxy(pulsar.Options{Allowed: r.allow("10.0.0.0/24:7000")}).connect(data("c", 0))
		r.granted(client.Call(producerOf("t", 1)))
		r.PeersOf("c")[0].SendRaw(migration(1))
		client.First(wire.CloseProducer)
		if len(client.All(wire.TopicMigrated)) != 1 || r.dialled(peerBroker) {
			r.Error("want the notice passed on, and the other cluster left alone")
		}
	})
}

// routed returns a client that names no broker, with producer 1 on the first broker and 2 on the second.
func (r *rig) routed() *pulsartest.Peer {
	client := r.proxy(pulsar.Options{}).connect(hello("c"))
	r.granted(client.Call(producerOf("t0", 1)))
	r.granted(client.Call(producerOf("t1", 2)))
	return client
}

func TestClientThatNamesNoBrokerIsRouted(t *testing.T) {
	scripted(t, pulsartest.Settings{KeepAlive: 30 * time.Second}, func(r *rig) {
		client, subscribe := r.routed(), consumer(wire.SubExclusive)
		subscribe.Body = subscribe.Body.WithText(wire.SubscribeTopic, "t1")
		r.granted(client.Call(subscribe))
		time.Sleep(5 * time.Minute)
		client.SendRaw(slices.Concat(about(wire.Send, 2).Frame(), about(wire.Send, 1).Frame(), about(wire.Send, 9).Frame(),
			about(wire.Flow, 1).Frame(), about(wire.Ack, 1).Frame(), about(wire.Send, 2).Frame()))
		client.Start(wire.Command{Type: wire.GetOrCreateSchema, Body: wire.Message{}.WithText(wire.NewSchemaTopic, "t1")})
		client.Start(wire.Command{Type: wire.NewTxn, Body: wire.Message{}.WithUint(wire.TxnCoordinator, 1)})
		for kind, want := range map[wire.Type][2]int{
			wire.Send: {1, 2}, wire.Flow: {0, 1}, wire.Ack: {0, 1}, wire.GetOrCreateSchema: {0, 1}, wire.NewTxn: {0, 1},
		} {
			if got := [2]int{len(r.at(broker0, kind)), len(r.at(broker1, kind))}; got != want {
				r.Errorf("the brokers got %v of %v, want %v", got, kind, want)
			}
		}
		r.granted(client.Call(about(wire.CloseProducer, 9)))
		r.refused(client.Call(about(wire.Unsubscribe, 9)), wire.ConsumerNotFound)
		client.Close()
		synctest.Wait()
		if closes := len(r.at(broker0, wire.CloseProducer)) + len(r.at(broker1, wire.CloseProducer)); closes != 2 || r.Holders() != 0 {
			r.Errorf("%d closes left %d registrations", closes, r.Holders())
		}
	})
}

func TestLostBrokerCostsARoutedClientOnlyWhatItHadThere(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		client := r.routed()
		transaction := client.Start(wire.Command{Type: wire.NewTxn, Body: wire.Message{}.WithUint(wire.TxnCoordinator, 1)})
		synctest.Wait()
		r.legWith(broker1, wire.Producer).Close()
		if code := wire.Code(transaction().Body.Uint(wire.TxnError)); code != wire.CoordinatorNotFound {
			r.Errorf("the open transaction request got %v", code)
		}
		synctest.Wait()
		if closes := client.All(wire.CloseProducer); len(closes) != 1 || closes[0].Subject().ID != 2 {
			r.Fatalf("the client was told to close %v", closes)
		}
		r.network.At(broker1).Refuse()
		r.refused(client.Call(producerOf("t1", 2)), wire.ServiceNotReady)
		r.network.At(broker1).Restore()
		r.granted(client.Call(producerOf("t1", 2)))
		if r.Holders() != 2 {
			r.Errorf("%d registrations", r.Holders())
		}
	})
}

func TestLivenessCheckReachesARoutedClient(t *testing.T) {
	scripted(t, usualBrokers, func(r *rig) {
		p := r.proxy(pulsar.Options{})
		owner := p.connect(hello("owner"))
		r.granted(owner.Call(producer("p", wire.AccessShared)))
		r.refused(p.connect(hello("c")).Call(producer("p", wire.AccessShared)), wire.ProducerBusy)
		cut(owner)
		r.takes(5*time.Second, 5*time.Second, func() { r.granted(p.connect(hello("c")).Call(producer("p", wire.AccessShared))) })
	})
}

func TestProxyHeaderNamesTheClient(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		listener, err := r.network.Listen(peerBroker)
		r.check(err)
		defer listener.Close()
		client := r.proxy(pulsar.Options{ProxyHeader: true, Allowed: r.allow(peerBroker)}).dial()
		client.Send(wire.Command{Type: wire.Connect, Body: hello("c").WithText(wire.ConnectBroker, peerBroker)})
		conn, err := listener.Accept()
		r.check(err)
		defer conn.Close()
		synctest.Wait()
		first := make([]byte, 100)
		n, err := conn.Read(first)
		r.check(err)
		host, port, _ := strings.Cut(client.Conn.LocalAddr().String(), ":")
		if want := "PROXY TCP4 " + host + " 10.1.0.1 " + port + " "; !strings.HasPrefix(string(first[:n]), want) {
			r.Errorf("the broker got %q, want %q", first[:n], want)
		}
	})
}

func TestLateAnswersLeaveTheNewRouteAlone(t *testing.T) {
	for _, oldBrokerWakes := range []bool{true, false} {
		var moved atomic.Bool
		moving := pulsartest.Settings{Intercept: func(from *pulsartest.Peer, cmd wire.Command) bool {
			answers := cmd.Type == wire.Lookup && moved.Load()
			if answers {
				from.Send(pulsartest.Found(wire.OutcomeConnect, broker0).WithID(cmd.RequestID()))
			}
			return answers
		}}
		scripted(t, moving, func(r *rig) {
			client := r.routed()
			old := memnet.LinkOf(r.legWith(broker1, wire.Producer).Conn)
			old.Freeze()
			client.Start(producerOf("u1", 3))
			time.Sleep(30 * time.Second) // Then the client gives up, and starts over.
			moved.Store(true)
			client.Start(about(wire.CloseProducer, 3))
			r.granted(client.Call(producerOf("u1", 3)))
			if oldBrokerWakes {
				old.Thaw()
			}
			time.Sleep(2 * time.Minute)
			client.Send(about(wire.Send, 3))
			if len(r.at(broker0, wire.Send)) != 1 {
				r.Errorf("the new owner got no message (the old one woke: %v)", oldBrokerWakes)
			}
		})
	}
}

func TestRoutedClientLeavesASilentBrokerInItsOwnTime(t *testing.T) {
	scripted(t, usualBrokers, func(r *rig) {
		client := r.proxy(pulsar.Options{}).connect(hello("c").WithUint(wire.ConnectKeepAlive, 5))
		r.granted(client.Call(producerOf("t1", 1)))
		cut(r.legWith(broker1, wire.Producer))
		r.takes(10*time.Second, 11*time.Second, func() { r.granted(client.First(wire.CloseProducer)) })
	})
}

func TestOperatorsIntervalDoesNotCutARoutedClientFromAPausedBroker(t *testing.T) {
	for _, policy := range []keepalive.Policy{{Listener: 5 * time.Second}, {Max: 5 * time.Second}} {
		scripted(t, usualBrokers, func(r *rig) {
			client := r.proxy(pulsar.Options{KeepAlive: policy}).connect(hello("c"))
			r.granted(client.Call(producerOf("t1", 1)))
			r.network.At(broker1).Freeze()
			time.AfterFunc(16*time.Second, r.network.At(broker1).Restore)
			r.granted(client.Call(producerOf("u1", 2)))
			if closes := client.All(wire.CloseProducer); len(closes) > 0 {
				r.Errorf("with %+v the client was told to close %v", policy, closes)
			}
		})
	}
}

func TestOtherClusterIsReachedThroughItsProxy(t *testing.T) {
	settings, ours := withPeer(), withPeer().Intercept
	// Its broker has the same internal address as one of ours.
	settings.Intercept = func(from *pulsartest.Peer, cmd wire.Command) bool {
		if cmd.Type != wire.Lookup || from.Conn.LocalAddr().String() != peerBroker {
			return ours(from, cmd)
		}
		found := pulsartest.Found(wire.OutcomeConnect, broker1)
		found.Body = found.Body.WithBool(wire.FoundThroughProxy, true)
		from.Send(found.WithID(cmd.RequestID()))
		return true
	}
	for name, produce := range map[string]func(*proxy){
		"migration": func(p *proxy) {
			client := p.connect(data("c", 0))
			p.granted(client.Call(producerOf("t", 1)))
			p.PeersOf("c")[0].SendRaw(migration(1))
			client.First(wire.CloseProducer)
			p.granted(client.Call(producerOf("t", 1)))
		},
		"peer": func(p *proxy) {
			named := strings.TrimPrefix(p.connect(hello("c")).Call(lookup("theirs")).Body.Text(wire.FoundURL), "pulsar://")
			p.granted(p.connect(hello("c").WithText(wire.ConnectBroker, named)).Call(producerOf("theirs", 1)))
		},
	} {
		scripted(t, settings, func(r *rig) {
			produce(r.proxy(pulsar.Options{}))
			if len(r.at(peerBroker, wire.Producer)) != 1 || r.legWith(peerBroker, wire.Producer).First(wire.Connect).Body.Text(wire.ConnectBroker) != broker1 {
				r.Errorf("%s: the proxy was not asked for its broker", name)
			}
		})
	}
}

func TestMigrationToANameBeyondTheListIsLeftToTheClient(t *testing.T) {
	scripted(t, withPeer(), func(r *rig) {
		const name = "green.example:7000"
		client := r.proxy(pulsar.Options{Allowed: r.allow("10.0.0.0/24:7000"), Dial: func(ctx context.Context, address string) (net.Conn, error) {
			if address == name { // The real dialer finds this out once it has resolved the name.
				return nil, target.ErrForbidden
			}
			return r.network.Dial(ctx, address)
		}}).connect(data("c", 0))
		r.granted(client.Call(producerOf("t", 1)))
		r.PeersOf("c")[0].Send(wire.Command{Type: wire.TopicMigrated, Body: wire.Message{}.WithUint(1, 1).WithText(wire.MigratedURL, "pulsar://"+name)})
		client.First(wire.CloseProducer)
		r.refused(client.Call(producerOf("t", 1)), wire.ServiceNotReady)
		if len(client.All(wire.TopicMigrated)) != 1 {
			r.Error("the client was never told where its topic is")
		}
	})
}
