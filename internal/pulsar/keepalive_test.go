package pulsar_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"culvert/internal/memnet"
	"culvert/internal/memory"
	"culvert/internal/observe"
	"culvert/internal/pulsar"
	"culvert/internal/pulsar/keepalive"
	"culvert/internal/pulsar/pulsartest"
	"culvert/internal/pulsar/wire"
)

func TestEachClientIsTimedOutByItsOwnInterval(t *testing.T) {
	for _, brokers := range []time.Duration{2 * time.Second, 30 * time.Second, 100 * time.Second} {
		for _, state := range []string{"idle", "backlog", "mid-frame"} {
			t.Run(fmt.Sprint(brokers, " ", state), func(t *testing.T) {
				scripted(t, pulsartest.Settings{KeepAlive: brokers}, func(r *rig) {
					p := r.proxy(pulsar.Options{})
					clients := []*pulsartest.Peer{p.connect(data("hasty", 1)), p.connect(data("patient", 60))}
					for i, client := range clients {
						r.granted(client.Call(producer(fmt.Sprint(i), wire.AccessShared)))
					}
					time.Sleep(5*time.Minute + 123*time.Millisecond)
					if r.Holders() != 2 {
						r.Fatal("a live client was dropped")
					}

					for _, client := range clients {
						client.Send(wire.Command{Type: wire.Pong})
						if state == "mid-frame" {
							client.SendRaw([]byte{0, 0, 1, 0, 0})
						}
						synctest.Wait()
						cut(client)
					}
					if state == "backlog" {
						flood(r.PeersOf("hasty")[0], wire.Delivery)
						flood(r.PeersOf("patient")[0], wire.Delivery)
					}
					start := time.Now()
					for i, limit := range []time.Duration{2 * time.Second, 120 * time.Second} {
						for _, at := range []struct {
							after   time.Duration
							holders int
						}{{limit - time.Millisecond, 2 - i}, {limit + time.Second, 1 - i}} {
							if time.Sleep(time.Until(start.Add(at.after))); r.Holders() != at.holders {
								r.Errorf("%d registrations after %v, want %d", r.Holders(), at.after, at.holders)
							}
						}
					}
					if n := p.faults(observe.KeepAliveExpired); n != 2 {
						r.Errorf("%d expiries were reported", n)
					}
				})
			})
		}
	}
}

func TestEachClientIsPingedAtItsOwnInterval(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		p := r.proxy(pulsar.Options{})
		clients := map[*pulsartest.Peer]time.Duration{
			p.connect(data("", 1)): time.Second, p.connect(data("", 20)): 20 * time.Second,
			p.connect(hello("Pulsar-Java-v4.2.4-keepalive=60s")): time.Minute,
		}
		time.Sleep(5 * time.Minute)
		for client, interval := range clients {
			pings := client.All(wire.Ping)
			if gap := pings[2].At.Sub(pings[1].At); gap < interval || gap > interval+interval/4 {
				r.Errorf("pings are %v apart for an interval of %v", gap, interval)
			}
		}
	})
}

func TestIntervalFollowsTheClientsPings(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		p := r.proxy(pulsar.Options{})
		client := p.connect(data("", 0))
		for range 3 {
			time.Sleep(4 * time.Second)
			client.Send(wire.Command{Type: wire.Ping})
		}
		synctest.Wait()
		if got := p.observer.Clients()[0].KeepAliveSeconds; got != 4 {
			r.Errorf("the interval is reported as %v s", got)
		}
		client.Deaf.Store(true)
		r.takes(8*time.Second, 9*time.Second, func() { <-client.Closed })
	})
}

func TestConnectReachesTheBrokerWithoutWhatIsMeantForTheProxy(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		kept := func(m wire.Message) wire.Message {
			return m.WithText(wire.ConnectProxyVersion, "outer").WithText(wire.ConnectOriginalPrincipal, "alice").WithUint(99, 7)
		}
		r.proxy(pulsar.Options{}).connect(kept(data("c", 5)))
		if got, want := r.PeersOf("c")[0].First(wire.Connect).Body, kept(hello("c")); string(got) != string(want) {
			r.Errorf("the broker got %q, want %q", got, want)
		}
	})
}

func TestOurOwnPauseIsNotTheClientsSilence(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		client := r.proxy(pulsar.Options{}).connect(data("c", 1))
		broker := r.PeersOf("c")[0]
		leg := memnet.LinkOf(broker.Conn)
		leg.Up.StallAfter(0)
		flood(client, wire.Send)
		time.Sleep(20 * time.Second)
		leg.Thaw()
		time.Sleep(time.Second)
		if n := len(broker.All(wire.Send)); !client.Open() || n != 40 {
			r.Errorf("open: %v, with %d messages delivered", client.Open(), n)
		}
	})
}

func TestSlowReaderIsAlive(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		p := r.proxy(pulsar.Options{})
		conn, err := r.network.Dial(r.Context(), p.address)
		r.check(err)
		defer conn.Close()
		_, err = pulsartest.Call(conn, wire.Command{Type: wire.Connect, Body: data("c", 1)})
		r.check(err)
		flood(r.PeersOf("c")[0], wire.Delivery)
		for range 30 {
			time.Sleep(500 * time.Millisecond)
			_, err := pulsartest.Read(conn, wire.FrameLimit(nil))
			r.check(err)
		}
		if p.faults(observe.KeepAliveExpired) != 0 {
			r.Error("a client that takes its backlog was dropped")
		}
	})
}

func TestClientThatNeverReadsIsClosed(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		client := r.proxy(pulsar.Options{KeepAlive: keepalive.Policy{Max: 10 * time.Second}}).connect(data("c", 2))
		memnet.LinkOf(client.Conn).Down.StallAfter(0)
		leg := r.PeersOf("c")[0]
		flood(leg, wire.Delivery)
		r.takes(20*time.Second, 22*time.Second, func() {
			for ; leg.Open(); time.Sleep(time.Second) {
				client.Send(wire.Command{Type: wire.Ping})
			}
		})
	})
}

func TestClientThatSitsOnScarceMemoryIsClosedSoon(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		p := r.proxy(pulsar.Options{Budgets: memory.NewBudgets(256 << 10)})
		client, other := p.connect(data("c", 60)), p.connect(data("other", 60))
		memnet.LinkOf(client.Conn).Down.StallAfter(0)
		leg := r.PeersOf("c")[0]
		flood(leg, wire.Delivery)
		flood(r.PeersOf("other")[0], wire.Delivery)
		r.takes(14*time.Second, 20*time.Second, func() { <-leg.Closed })
		time.Sleep(time.Second)
		if n := len(other.All(wire.Delivery)); n != 40 {
			r.Errorf("the client that waited got %d messages", n)
		}
	})
}

func TestSilentBrokerClosesItsDataConnections(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		client := r.proxy(pulsar.Options{}).connect(data("c", 60))
		r.granted(client.Call(producer("p", wire.AccessShared)))
		cut(r.PeersOf("c")[0])
		r.takes(3*time.Minute, 185*time.Second, func() { <-client.Closed })
	})
}
