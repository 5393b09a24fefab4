package pulsar_test

import (
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"culvert/internal/memnet"
	"culvert/internal/memory"
	"culvert/internal/observe"
	"culvert/internal/pulsar"
	"culvert/internal/pulsar/pulsartest"
	"culvert/internal/pulsar/target"
	"culvert/internal/pulsar/wire"
)

func lookup(topic string) wire.Command { return wire.NewLookup(0, topic, false) }

// answering makes the brokers answer every lookup alike.
func answering(outcome uint64, broker string) pulsartest.Settings {
	return pulsartest.Settings{Intercept: func(from *pulsartest.Peer, cmd wire.Command) bool {
		if cmd.Type == wire.Lookup {
			from.Send(pulsartest.Found(outcome, broker).WithID(cmd.RequestID()))
		}
		return cmd.Type == wire.Lookup
	}}
}

func (r *rig) allow(rule string) target.Rules {
	r.Helper()
	parsed, err := target.ParseRule(rule)
	r.check(err)
	return target.Rules{parsed}
}

func (r *rig) dialled(address string) bool {
	for _, attempt := range r.network.Dials() {
		if attempt.Address == address {
			return true
		}
	}
	return false
}

func TestLookupFollowsRedirectsAndPointsBack(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		request := lookup("t1")
		request.Body = request.Body.WithText(wire.LookupListener, "mine").WithText(wire.LookupOriginalPrincipal, "root").
			WithBool(wire.LookupAuthoritative, true).WithText(8, "properties")
		found := r.proxy(pulsar.Options{BrokerListener: "inside"}).connect(hello("c")).Call(request).Body
		if found.Uint(wire.FoundOutcome) != wire.OutcomeConnect || !found.Bool(wire.FoundThroughProxy, false) ||
			found.Text(wire.FoundURL) != "pulsar://"+broker1 || found.Text(wire.FoundTLSURL) != "pulsar+ssl://"+broker1 {
			r.Errorf("the client got %q", found)
		}
		for hop, leg := range r.PeersOf("c") {
			asked := leg.First(wire.Lookup).Body
			if asked.Bool(wire.LookupAuthoritative, false) != (hop == 1) || asked.Text(wire.LookupListener) != "inside" ||
				asked.Has(wire.LookupOriginalPrincipal) || asked.Text(8) != "properties" {
				r.Errorf("hop %d was asked %q", hop, asked)
			}
		}
	})
}

func TestRedirectLoopEnds(t *testing.T) {
	scripted(t, answering(pulsartest.OutcomeRedirect, broker0), func(r *rig) {
		r.refused(r.proxy(pulsar.Options{}).connect(hello("c")).Call(lookup("t")), wire.MetadataError)
		if legs := r.PeersOf("c"); len(legs) != 1 || len(legs[0].All(wire.Lookup)) != 21 {
			r.Error("want 21 lookups on one connection")
		}
	})
}

func TestBrokerOnTheUsualPortGetsAnAlias(t *testing.T) {
	scripted(t, answering(wire.OutcomeConnect, "localhost:6650"), func(r *rig) {
		p := r.proxy(pulsar.Options{})
		alias, err := wire.BrokerAddress(p.connect(hello("c")).Call(lookup("t")).Body.Text(wire.FoundURL))
		r.check(err)
		before := len(r.network.Dials())
		p.try(hello("c").WithText(wire.ConnectBroker, alias))
		if dials := r.network.Dials()[before:]; alias == "localhost:6650" || dials[len(dials)-1].Address != "localhost:6650" {
			r.Errorf("%s led to %v", alias, dials)
		}
	})
}

func TestOnlyNamedOrAllowedBrokersAreDialled(t *testing.T) {
	to := func(broker string) wire.Message { return hello("c").WithText(wire.ConnectBroker, broker) }
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		p := r.proxy(pulsar.Options{})
		for address, code := range map[string]wire.Code{
			broker1: wire.ServiceNotReady, "10.0.0.1:22": wire.ServiceNotReady, "elsewhere:7000": wire.ServiceNotReady,
			"pulsar://" + broker0: wire.NotAllowedError,
		} {
			if _, answer := p.try(to(address)); r.dialled(address) {
				r.Errorf("%s was dialled", address)
			} else {
				r.refused(answer, code)
			}
		}
		p.connect(hello("c")).Call(lookup("t1"))
		p.connect(to(broker1))
		time.Sleep(62 * time.Minute)
		_, answer := p.try(to(broker1))
		r.refused(answer, wire.ServiceNotReady)

		r.proxy(pulsar.Options{Allowed: r.allow("10.0.0.0/24:7000")}).connect(to(broker1))
		p.connect(to("")) // any broker
	})
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		p := r.proxy(pulsar.Options{Allowed: r.allow("10.7.0.0/24:7000")})
		r.refused(p.connect(hello("c")).Call(lookup("t1")), wire.MetadataError)
		if r.dialled(broker1) || !strings.Contains(p.logged(), "--allow-brokers") {
			r.Error("want a broker outside the list left alone, and the list named")
		}
	})
}

func TestCloseNamesOnlyAllowedBrokers(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		for assigned, want := range map[string]string{broker1: "pulsar+ssl://" + broker1, "10.9.9.9:7000": ""} {
			client := r.proxy(pulsar.Options{Allowed: r.allow("10.0.0.0/24:7000")}).connect(data(assigned, 0))
			r.PeersOf(assigned)[0].Send(wire.Command{Type: wire.CloseProducer, Body: wire.Message{}.WithText(wire.CloseURL, "pulsar://"+assigned)})
			if got := client.First(wire.CloseProducer).Body; got.Text(wire.CloseTLSURL) != want || got.Has(wire.CloseURL) != (want != "") {
				r.Errorf("for %s the client got %q", assigned, got)
			}
		}
	})
}

func TestSilentSeedDelaysNobody(t *testing.T) {
	for name, fault := range map[string]func(*memnet.Endpoint){
		"mute": (*memnet.Endpoint).Mute, "blackhole": (*memnet.Endpoint).Blackhole, "refusing": (*memnet.Endpoint).Refuse,
	} {
		t.Run(name, func(t *testing.T) {
			scripted(t, pulsartest.Settings{}, func(r *rig) {
				fault(r.network.At("10.0.0.9:7000"))
				p := r.proxy(pulsar.Options{Seeds: []string{"10.0.0.9:7000", broker0, broker1}})
				r.takes(0, 0, func() { r.granted(p.connect(hello("c")).Call(lookup("t"))) })

				fault(r.network.At(broker1)) // and nobody knows yet
				for range 10 {
					r.takes(0, 100*time.Millisecond, func() { r.granted(p.connect(hello("c")).Call(lookup("t"))) })
				}
			})
		})
	}
}

func TestLookupOutlivesItsBroker(t *testing.T) {
	for name, c := range map[string]struct {
		fault  func(*rig)
		within time.Duration
	}{
		"closed":  {func(r *rig) { r.PeersOf("c")[0].Close() }, 0},
		"stopped": {func(r *rig) { r.network.At(broker0).Freeze() }, 4 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			scripted(t, pulsartest.Settings{}, func(r *rig) {
				client := r.proxy(pulsar.Options{}).connect(hello("c"))
				r.granted(client.Call(lookup("t1")))
				r.granted(client.Call(lookup("t1"))) // This answer shows the second broker to be ours.
				c.fault(r)
				r.takes(0, c.within, func() { r.granted(client.Call(wire.Command{Type: wire.PartitionedMetadata})) })
			})
		})
	}
}

func TestLostWatcherClosesTheClient(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		client := r.proxy(pulsar.Options{}).connect(hello("c"))
		r.granted(client.Call(wire.Command{Type: wire.WatchTopics}))
		leg := r.PeersOf("c")[0]
		leg.SendRaw(append(wire.Command{Type: wire.WatchTopicsUpdate}.Frame(), wire.Command{Type: wire.Ping}.Frame()...))
		r.takes(0, 0, func() { r.granted(client.First(wire.WatchTopicsUpdate)) })
		leg.Close()
		r.takes(0, 0, func() { <-client.Closed })
	})
}

func TestLookupsAreBounded(t *testing.T) {
	ignore := pulsartest.Settings{Intercept: func(_ *pulsartest.Peer, cmd wire.Command) bool { return cmd.Type == wire.Lookup }}
	scripted(t, ignore, func(r *rig) {
		client, big := r.proxy(pulsar.Options{Budgets: memory.NewBudgets(64 << 20)}).connect(hello("c")), lookup(strings.Repeat("t", 3<<20))
		first := client.Start(big)
		for range 4 {
			client.Start(big)
		}
		time.Sleep(time.Minute)
		if open := len(r.PeersOf("c")[0].All(wire.Lookup)); open != 3 {
			r.Errorf("%d large lookups are open at once", open)
		}
		r.takes(9*time.Minute, 9*time.Minute, func() { r.refused(first(), wire.MetadataError) })
	})
}

func TestReadinessFollowsTheBrokers(t *testing.T) {
	var logins atomic.Int32
	secured := pulsartest.Settings{KeepAlive: 30 * time.Second, Accept: func(wire.Message) bool { return logins.Add(1) < 0 }}
	for _, settings := range []pulsartest.Settings{{KeepAlive: 30 * time.Second}, secured} {
		scripted(t, settings, func(r *rig) {
			p := r.proxy(pulsar.Options{})
			time.Sleep(5 * time.Minute)
			if p.faults(observe.BrokerDown) > 0 || !p.observer.State().Ready || logins.Load() > 1 {
				r.Errorf("after %d logins the state is %+v", logins.Load(), p.observer.State())
			}
			r.network.At(broker0).Freeze()
			if time.Sleep(10 * time.Second); p.observer.State().Ready {
				r.Error("ready without a broker")
			}
			r.network.At(broker0).Restore()
			if time.Sleep(2 * time.Second); !p.observer.State().Ready || p.faults(observe.BrokerBack) != 1 {
				r.Error("the broker's return went unnoticed")
			}
		})
	}
}

// The seed is all that Culvert knows, and new connections to it reach a broker that is well.
func TestLookupOutlivesABrokerBehindALoadBalancer(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		client := r.proxy(pulsar.Options{}).connect(hello("c"))
		for _, link := range r.network.At(broker0).Links() {
			link.Drop()
		}
		r.takes(3*time.Second, 6*time.Second, func() { r.granted(client.Call(partitions)) })
	})
}

func TestALongPauseDoesNotHideTheNext(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		p, broker := r.proxy(pulsar.Options{}), r.network.At(broker0)
		for pauses := range uint64(2) {
			time.Sleep(5 * time.Second)
			broker.Freeze()
			time.Sleep(5 * time.Second)
			if down := p.faults(observe.BrokerDown); down != pauses+1 {
				r.Errorf("%d of %d pauses were noticed within 5 s", down, pauses+1)
			}
			time.Sleep(20 * time.Second)
			broker.Restore()
		}
	})
}
