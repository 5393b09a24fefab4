package pulsar_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"culvert/internal/memnet"
	"culvert/internal/observe"
	"culvert/internal/pulsar"
	"culvert/internal/pulsar/pulsartest"
	"culvert/internal/pulsar/wire"
)

var usualBrokers = pulsartest.Settings{KeepAlive: 30 * time.Second, LivenessCheck: 5 * time.Second}

var partitions = wire.Command{Type: wire.PartitionedMetadata, Body: wire.Message{}.WithText(wire.LookupTopic, "t")}

// create makes a claim as a new process does, which counts its request ids from first.
func (p *proxy) create(first uint64, claim wire.Command) (*pulsartest.Peer, wire.Command) {
	p.Helper()
	asking := p.connect(hello("app"))
	p.granted(asking.StartAs(first, partitions)())
	p.granted(asking.StartAs(first+1, lookup("t"))())
	client := p.connect(data("app", 0))
	return client, client.StartAs(first+2, claim)()
}

// survivesPause stops a client for 25 s, during which meanwhile runs.
func (p *proxy) survivesPause(client *pulsartest.Peer, meanwhile func()) {
	p.Helper()
	cut(client)
	resume := time.After(25 * time.Second)
	meanwhile()
	<-resume
	memnet.LinkOf(client.Conn).Thaw()
	time.Sleep(2 * time.Minute)
	if !client.Open() {
		p.Error("the paused client lost its connection")
	}
}

func TestPausedClientKeepsItsPlace(t *testing.T) {
	exclusive, standby := producer("p", pulsartest.AccessExclusive), producer("p", pulsartest.AccessWait)
	reconnecting := standby
	reconnecting.Body = standby.Body.WithUint(wire.ProducerEpoch, 3)
	for name, c := range map[string]struct{ held, rival wire.Command }{
		"standby":                   {exclusive, producer("q", pulsartest.AccessWait)},
		"standby of the same name":  {exclusive, standby},
		"standby that reconnects":   {standby, reconnecting},
		"second exclusive producer": {exclusive, exclusive},
		"shared consumer":           {consumer(pulsartest.SubShared), consumer(pulsartest.SubShared)},
		"failover consumer":         {consumer(wire.SubFailover), consumer(wire.SubFailover)},
		"key-shared consumer":       {consumer(wire.SubKeyShared), consumer(wire.SubKeyShared)},
	} {
		for _, firstID := range []uint64{1, 40, 1 << 50} {
			t.Run(fmt.Sprint(name, ", counting from ", firstID), func(t *testing.T) {
				compared(t, usualBrokers, func(p *proxy) {
					owner, reply := p.create(1, c.held)
					p.granted(reply)
					p.survivesPause(owner, func() { p.takes(0, 0, func() { p.create(firstID, c.rival) }) })
				})
			})
		}
	}
}

func TestTwinThatASlowBrokerHoldsUpIsNoGhost(t *testing.T) {
	for _, step := range []wire.Type{wire.PartitionedMetadata, wire.Lookup, wire.Connect} {
		t.Run(step.String(), func(t *testing.T) {
			var slow atomic.Bool
			settings := usualBrokers
			settings.Intercept = func(_ *pulsartest.Peer, cmd wire.Command) bool {
				if cmd.Type == step && slow.Load() {
					time.Sleep(11 * time.Second)
				}
				return false
			}
			compared(t, settings, func(p *proxy) {
				owner, reply := p.create(1, consumer(pulsartest.SubShared))
				p.granted(reply)
				asking := p.connect(hello("app"))
				slow.Store(true)
				p.survivesPause(owner, func() {
					p.granted(asking.StartAs(40, partitions)())
					p.granted(asking.StartAs(41, lookup("t"))())
					p.granted(p.connect(data("app", 0)).StartAs(42, consumer(pulsartest.SubShared))())
					slow.Store(false)
				})
			})
		})
	}
}

func TestTwinWhoseLookupsGoElsewhereIsNoGhost(t *testing.T) {
	compared(t, usualBrokers, func(p *proxy) {
		owner := p.connect(data("app", 0))
		p.granted(owner.StartAs(3, consumer(pulsartest.SubShared))())
		p.survivesPause(owner, func() { p.granted(p.connect(data("app", 0)).StartAs(3, consumer(pulsartest.SubShared))()) })
	})
}

func TestReconnectOfOneTwinSparesTheOther(t *testing.T) {
	for name, leave := range map[string]func(*pulsartest.Peer){"closed": (*pulsartest.Peer).Close, "cut": cut} {
		t.Run(name, func(t *testing.T) {
			compared(t, usualBrokers, func(p *proxy) {
				paused, _ := p.create(1, consumer(pulsartest.SubShared))
				twin, _ := p.create(1, consumer(pulsartest.SubShared))
				p.survivesPause(paused, func() {
					leave(twin)
					time.Sleep(15 * time.Second)
					p.granted(p.connect(data("app", 0)).StartAs(9, consumer(pulsartest.SubShared))())
				})
			})
		})
	}
}

func TestConsumerIsRecognisedByItsSecondLookup(t *testing.T) {
	scripted(t, patientBrokers, func(r *rig) {
		p := r.proxy(pulsar.Options{})
		ghost, _ := p.create(1, consumer(wire.SubExclusive))
		time.Sleep(time.Millisecond)
		for id := uint64(4); id < 10; id += 2 {
			cut(ghost)
			r.granted(p.connect(hello("app")).StartAs(id, lookup("t"))())
			ghost = p.connect(data("app", 0))
			r.takes(3*time.Second, 3100*time.Millisecond, func() { r.granted(ghost.StartAs(id+1, consumer(wire.SubExclusive))()) })
		}
	})
}

func TestTwinThatCreatesTwoThingsAtOnceIsNoGhost(t *testing.T) {
	compared(t, usualBrokers, func(p *proxy) {
		first, _ := p.create(1, consumer(pulsartest.SubShared))
		time.Sleep(time.Minute)
		p.survivesPause(first, func() {
			asking := p.connect(hello("app"))
			for id, request := range []wire.Command{partitions, partitions, lookup("t"), lookup("t")} {
				p.granted(asking.StartAs(uint64(id), request)())
			}
			p.granted(p.connect(data("app", 0)).StartAs(5, consumer(pulsartest.SubShared))())
		})
	})
}

func TestConsumerThatAskedTwiceIsRecognisedAtOnce(t *testing.T) {
	scripted(t, patientBrokers, func(r *rig) {
		p := r.proxy(pulsar.Options{})
		r.granted(p.connect(hello("app")).StartAs(0, partitions)()) // The Go client does.
		ghost, _ := p.create(1, consumer(wire.SubExclusive))
		cut(ghost)
		r.granted(p.connect(hello("app")).StartAs(4, lookup("t"))())
		r.granted(p.connect(data("app", 0)).StartAs(5, consumer(wire.SubExclusive))())
	})
}

func TestConsumerWhoseProcessHasJustMadeAProducerIsRecognised(t *testing.T) {
	scripted(t, patientBrokers, func(r *rig) {
		p := r.proxy(pulsar.Options{})
		ghost, _ := p.create(1, consumer(wire.SubExclusive))
		p.create(4, producer("p", wire.AccessShared))
		cut(ghost)
		r.granted(p.connect(hello("app")).StartAs(7, lookup("t"))())
		r.granted(p.connect(data("app", 0)).StartAs(8, consumer(wire.SubExclusive))())
	})
}

func TestRandomRequestIDsOutweighAPollForPartitions(t *testing.T) {
	scripted(t, patientBrokers, func(r *rig) {
		p := r.proxy(pulsar.Options{})
		ghost, _ := p.create(1<<50, consumer(wire.SubExclusive))
		cut(ghost)
		_, reply := p.create(1<<50+10, consumer(wire.SubExclusive))
		r.granted(reply)
	})
}

func TestLivenessCheckFindsAGhostWithABacklog(t *testing.T) {
	for restart := time.Second; restart < 25*time.Second; restart += 3 * time.Second {
		compared(t, usualBrokers, func(p *proxy) {
			ghost, _ := p.create(1, consumer(wire.SubExclusive))
			cut(ghost)
			flood(p.legWith(broker0, wire.Subscribe), wire.Delivery)
			time.Sleep(restart)
			_, reply := p.create(1, consumer(wire.SubExclusive))
			p.granted(reply)
		})
	}
}

func TestStandbyOfAHeldBackProducerIsQueued(t *testing.T) {
	compared(t, usualBrokers, func(p *proxy) {
		owner := p.connect(data("owner", 0))
		p.granted(owner.Call(producer("p", pulsartest.AccessExclusive)))
		p.backUp(owner, "owner")
		p.takes(0, 0, func() { p.granted(p.connect(data("standby", 0)).Call(producer("q", pulsartest.AccessWait))) })
	})
}

func TestPausedBrokerIsWaitedFor(t *testing.T) {
	const pause = 100 * time.Second
	for name, step := range map[string]func(p *proxy, connected *pulsartest.Peer){
		"data connection":   func(p *proxy, _ *pulsartest.Peer) { p.connect(data("c", 60)) },
		"lookup connection": func(p *proxy, _ *pulsartest.Peer) { p.connect(hello("c-keepalive=60s")) },
		"lookup":            func(p *proxy, connected *pulsartest.Peer) { p.granted(connected.Call(lookup("t"))) },
	} {
		t.Run(name, func(t *testing.T) {
			compared(t, pulsartest.Settings{}, func(p *proxy) {
				asking, producing := p.connect(hello("c-keepalive=60s")), p.connect(data("c", 60))
				p.network.At(broker0).Freeze()
				time.AfterFunc(pause, p.network.At(broker0).Restore)
				p.takes(pause, pause+time.Second/4, func() { step(p, asking) }) // A new attempt may just be pausing.
				p.granted(producing.Call(producer("p", wire.AccessShared)))
			})
		})
	}
}

// impatientDial gives up as the real dialer does.
func (r *rig) impatientDial(ctx context.Context, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	return r.network.Dial(ctx, address)
}

func TestDialThatTimesOutIsRepeated(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		p := r.proxy(pulsar.Options{Dial: r.impatientDial})
		r.network.At(broker0).Blackhole()
		time.AfterFunc(16*time.Second, r.network.At(broker0).Restore)
		r.takes(16*time.Second, 20*time.Second, func() { p.connect(data("c", 0)) })
	})
}

func TestSlowTokenIsWaitedFor(t *testing.T) {
	compared(t, usualBrokers, func(p *proxy) {
		client := p.dial()
		time.Sleep(29 * time.Second)
		client.Send(wire.NewConnect("c", "", ""))
		p.granted(client.First(wire.Connected))
	})
}

func TestWhatABrokerAllowsIsAllowed(t *testing.T) {
	t.Run("a burst of lookups", func(t *testing.T) {
		slow := pulsartest.Settings{Intercept: func(from *pulsartest.Peer, cmd wire.Command) bool {
			if cmd.Type == wire.Lookup {
				time.AfterFunc(time.Second, func() { from.Send(pulsartest.Found(wire.OutcomeConnect, broker0).WithID(cmd.RequestID())) })
			}
			return cmd.Type == wire.Lookup
		}}
		compared(t, slow, func(p *proxy) {
			const count = 6000
			client := p.connect(hello("c"))
			for range count {
				client.Start(lookup("t"))
			}
			time.Sleep(3 * time.Second)
			replies := client.All(wire.LookupResponse)
			for _, reply := range replies {
				p.granted(reply.Command)
			}
			if len(replies) != count {
				p.Errorf("%d of %d were answered", len(replies), count)
			}
		})
	})
	t.Run("many hash ranges", func(t *testing.T) {
		compared(t, pulsartest.Settings{}, func(p *proxy) {
			claim, meta := consumer(wire.SubKeyShared), wire.Message{}.WithBool(wire.KeySharedSticky, true)
			for n := range uint64(30_000) {
				meta = append(meta, wire.Message{}.WithMessage(wire.KeySharedRanges, wire.Message{}.WithUint(wire.RangeStart, 2*n).WithUint(wire.RangeEnd, 2*n))...)
			}
			claim.Body = claim.Body.WithMessage(wire.SubscribeKeyShared, meta)
			p.granted(p.connect(data("c", 0)).Call(claim))
		})
	})
	t.Run("a frame from the broker beyond maxMessageSize", func(t *testing.T) {
		compared(t, pulsartest.Settings{}, func(p *proxy) {
			for version, connect := range map[string]wire.Message{"lookups": hello("lookups"), "data": data("data", 0)} {
				client := p.connect(connect)
				p.PeersOf(version)[0].Send(wire.Command{Type: wire.WatchTopicsUpdate, Body: wire.Message{}.WithMessage(3, make([]byte, 8<<20))})
				p.granted(client.First(wire.WatchTopicsUpdate))
			}
		})
	})
}

func TestCachedTokenIsAskedForAgain(t *testing.T) {
	for lag, stays := range map[time.Duration]bool{time.Second: true, 55 * time.Second: true, time.Hour: false} {
		scripted(t, pulsartest.Settings{}, func(r *rig) {
			cached, fresh := r.sign("alice", time.Minute), r.sign("alice", 2*time.Hour)
			cacheEnds := time.Now().Add(time.Minute + lag)
			conn, err := r.network.Dial(r.Context(), r.proxy(proxyRole()).address)
			r.check(err)
			client := pulsartest.NewPeer(conn, func(p *pulsartest.Peer, cmd wire.Command) {
				token := cached
				if time.Now().After(cacheEnds) {
					token = fresh
				}
				if cmd.Type == wire.AuthChallenge {
					p.Send(wire.NewAuth(wire.AuthResponse, "token", token))
				}
			})
			defer client.Close()
			client.Send(wire.Command{Type: wire.Connect, Body: withToken(data("c", 0), cached)})
			time.Sleep(2*time.Minute + time.Second)
			if client.Open() != stays {
				r.Errorf("with a cache that is %v behind, open is %v", lag, client.Open())
			}
		})
	}
}

func TestUnreadableTokenIsNotTheBrokersFault(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		var broken atomic.Bool
		options := proxyRole()
		options.Login.ProxyRole.Token = func() (string, error) {
			if broken.Load() {
				return "", errors.New("permission denied")
			}
			return "ours", nil
		}
		p, token := r.proxy(options), r.sign("alice", time.Hour)
		connected := p.connect(withToken(hello("c"), token))
		broken.Store(true)
		_, answer := p.try(withToken(data("c", 0), token))
		r.refused(answer, wire.ServiceNotReady)
		r.takes(0, 0, func() { r.refused(connected.Call(lookup("t1")), wire.MetadataError) })
		synctest.Wait()
		if !strings.Contains(answer.Refusal().Message, "its own token") || strings.Count(p.logged(), "--proxy-token-file: permission denied") != 2 || strings.Contains(p.logged(), "broker") {
			r.Errorf("the client was told %q", answer.Refusal().Message)
		}
		for _, event := range p.observer.Events() {
			if event.Broker != "" || event.Kind != observe.Surfaced {
				r.Errorf("reported %+v", event)
			}
		}
	})
}
