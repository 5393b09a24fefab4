package pulsar_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"culvert/internal/memnet"
	"culvert/internal/observe"
	"culvert/internal/pulsar"
	"culvert/internal/pulsar/login"
	"culvert/internal/pulsar/pulsartest"
	"culvert/internal/pulsar/wire"
)

const goClient = "Pulsar-Go-v0.21.0"

var patientBrokers = pulsartest.Settings{KeepAlive: 100 * time.Second}

func claims() map[string]wire.Command {
	sticky := consumer(wire.SubKeyShared)
	sticky.Body = sticky.Body.WithMessage(wire.SubscribeKeyShared,
		wire.Message{}.WithBool(wire.KeySharedSticky, true).WithMessage(wire.KeySharedRanges, wire.Message{}.WithUint(wire.RangeEnd, 99)))
	return map[string]wire.Command{
		"named producer": producer("p", wire.AccessShared), "exclusive producer": producer("p", pulsartest.AccessExclusive),
		"exclusive": consumer(wire.SubExclusive), "failover": consumer(wire.SubFailover),
		"shared": consumer(pulsartest.SubShared), "key-shared": consumer(wire.SubKeyShared), "sticky": sticky,
	}
}

// again is a claim as a client repeats it after a reconnect.
func again(claim wire.Command) wire.Command {
	if claim.Type == wire.Producer {
		claim.Body = claim.Body.WithUint(wire.ProducerEpoch, 1).WithUint(wire.ProducerTopicEpoch, 0)
	}
	return claim
}

// matrix runs a test for every kind of claim, with and without the liveness check.
func matrix(t *testing.T, test func(*rig, wire.Command)) {
	t.Helper()
	for name, claim := range claims() {
		for _, check := range []time.Duration{0, 5 * time.Second} {
			t.Run(fmt.Sprint(name, ", liveness check ", check), func(t *testing.T) {
				scripted(t, pulsartest.Settings{KeepAlive: 100 * time.Second, LivenessCheck: check}, func(r *rig) { test(r, claim) })
			})
		}
	}
}

func TestGhostMakesWayForItsClient(t *testing.T) {
	for _, seconds := range []uint64{1, 3, 60} {
		for _, backlog := range []bool{false, true} {
			t.Run(fmt.Sprint(seconds, "s, backlog ", backlog), func(t *testing.T) {
				matrix(t, func(r *rig, claim wire.Command) {
					p := r.proxy(pulsar.Options{})
					ghost := p.connect(data("ghost", seconds))
					r.granted(ghost.Call(claim))
					cut(ghost)
					leg := r.PeersOf("ghost")[0]
					if backlog {
						flood(leg, wire.Delivery)
					}

					patience := time.Duration(min(seconds, 3)) * time.Second
					if claim.Type == wire.Producer && claim.Body.Uint(wire.ProducerAccessMode) == pulsartest.AccessExclusive {
						patience = time.Second
					}
					r.takes(patience, patience+100*time.Millisecond, func() {
						r.granted(p.connect(data("back", seconds)).Call(again(claim)))
						<-leg.Closed
					})
					wanted := 1
					if claim.Type == wire.Subscribe && claim.Body.Uint(wire.SubscribeType) == wire.SubFailover {
						wanted = 0 // A broker would leave its successor without the ghost's messages.
					}
					if closes := len(leg.All(wire.CloseProducer)) + len(leg.All(wire.CloseConsumer)); closes != wanted || r.Holders() != 1 {
						r.Errorf("%d closes left %d registrations", closes, r.Holders())
					}
					if p.faults(observe.GhostEvicted) != 1 {
						r.Error("no eviction was reported")
					}
				})
			})
		}
	}
}

func TestClientSurvivesAGhostOnAnotherProxy(t *testing.T) {
	matrix(t, func(r *rig, claim wire.Command) {
		ghost := r.proxy(pulsar.Options{}).connect(data("ghost", 20))
		r.granted(ghost.Call(claim))
		cut(ghost)
		back := r.proxy(pulsar.Options{}).connect(data(goClient, 20))
		r.takes(0, 42*time.Second, func() {
			for refusal := back.Call(again(claim)).Refusal(); refusal != nil; refusal = back.Call(again(claim)).Refusal() {
				if refusal.Code != wire.ServiceNotReady {
					r.Fatalf("the client met %v", refusal)
				}
				time.Sleep(time.Second)
			}
			<-r.PeersOf("ghost")[0].Closed
		})
	})
}

func TestLivenessCheckStillFindsAGhost(t *testing.T) {
	scripted(t, pulsartest.Settings{KeepAlive: 30 * time.Second, LivenessCheck: 5 * time.Second}, func(r *rig) {
		ghost := r.proxy(pulsar.Options{}).connect(data("ghost", 60))
		r.granted(ghost.Call(producer("p", wire.AccessShared)))
		cut(ghost)
		r.takes(5*time.Second, 5*time.Second, func() {
			r.granted(r.proxy(pulsar.Options{}).connect(data("back", 60)).Call(producer("p", wire.AccessShared)))
		})
	})
}

func TestGraceEndsAndRealFencingGetsNone(t *testing.T) {
	scripted(t, pulsartest.Settings{KeepAlive: 30 * time.Second}, func(r *rig) {
		r.granted(r.proxy(pulsar.Options{}).connect(data("owner", 30)).Call(producer("p", pulsartest.AccessExclusive)))
		other := r.proxy(pulsar.Options{}).connect(data("other", 30))
		r.refused(other.Call(producer("p", pulsartest.AccessExclusive)), wire.ProducerFenced)
		r.refused(other.Call(again(producer("q", pulsartest.AccessExclusive))), wire.ProducerFenced)
		r.takes(65*time.Second, 67*time.Second, func() {
			for other.Call(again(producer("p", pulsartest.AccessExclusive))).Refusal().Code == wire.ServiceNotReady {
				time.Sleep(time.Second)
			}
		})
	})
}

func TestLiveOwnerStays(t *testing.T) {
	refusals := map[string]wire.Code{
		"named producer": wire.ProducerBusy, "exclusive producer": wire.ProducerFenced, "exclusive": wire.ConsumerBusy, "sticky": wire.ConsumerBusy,
	}
	for name, claim := range claims() {
		t.Run(name, func(t *testing.T) {
			scripted(t, patientBrokers, func(r *rig) {
				p := r.proxy(pulsar.Options{})
				r.network.At(p.address).SetLatency(400 * time.Millisecond)
				owner := p.connect(data("owner", 60))
				r.granted(owner.Call(claim))
				r.network.At(p.address).SetLatency(0)

				rival := p.connect(data(goClient, 60))
				defer rival.Start(again(claim))() // This one looks like the owner coming back.
				var replies []func() wire.Command
				for id := range uint64(20) {
					field := map[wire.Type]wire.Varint{wire.Producer: wire.ProducerID, wire.Subscribe: wire.SubscribeConsumerID}[claim.Type]
					replies = append(replies, p.connect(data(goClient, 60)).Start(wire.Command{Type: claim.Type, Body: claim.Body.WithUint(field, id)}))
				}
				for _, reply := range replies {
					if code, ok := refusals[name]; ok {
						r.refused(reply(), code)
					} else {
						r.granted(reply())
					}
				}
				time.Sleep(10 * time.Second)
				if pings := len(owner.All(wire.Ping)); !owner.Open() || pings != 1 {
					r.Errorf("open: %v, after %d probes", owner.Open(), pings)
				}
			})
		})
	}
}

func TestEvictionStaysWithinAPrincipal(t *testing.T) {
	for name, c := range map[string]struct {
		roleClaim   string
		ghost, back string
		evicts      bool
	}{
		"same token":             {"", "a", "a", true},
		"another token":          {"", "a", "b", false},
		"rotated token":          {"", "alice:1h", "alice:2h", false},
		"rotated, with a claim":  {"sub", "alice:1h", "alice:2h", true},
		"another role":           {"sub", "alice:1h", "bob:1h", false},
		"tokens without a claim": {"sub", "a", "b", false},
	} {
		t.Run(name, func(t *testing.T) {
			scripted(t, patientBrokers, func(r *rig) {
				token := func(spec string) string {
					role, life, ok := strings.Cut(spec, ":")
					if !ok {
						return spec
					}
					duration, _ := time.ParseDuration(life)
					return r.sign(role, duration)
				}
				p := r.proxy(pulsar.Options{Login: login.Options{RoleClaim: c.roleClaim}})
				ghost := p.connect(withToken(data("ghost", 60), token(c.ghost)))
				r.granted(ghost.Call(producer("p", wire.AccessShared)))
				cut(ghost)
				reply := p.connect(withToken(data("back", 60), token(c.back))).Call(again(producer("p", wire.AccessShared)))
				time.Sleep(10 * time.Second)
				if evicted := p.faults(observe.GhostEvicted) > 0; evicted != c.evicts || (reply.Refusal() == nil) != c.evicts {
					r.Errorf("evicted: %v, and the broker said %v", evicted, reply.Refusal())
				}
			})
		})
	}
}

func TestGeneratedNameNeedsOneSecond(t *testing.T) {
	scripted(t, patientBrokers, func(r *rig) {
		p := r.proxy(pulsar.Options{})
		ghost := p.connect(data("ghost", 60))
		name := ghost.Call(producer("", wire.AccessShared)).Body.Text(wire.ProducerSuccessName)
		cut(ghost)
		claim := again(producer(name, wire.AccessShared))
		claim.Body = claim.Body.WithBool(wire.ProducerNamedByApp, false).WithText(wire.ProducerTopic, "persistent://public/default/t")
		r.takes(time.Second, 1100*time.Millisecond, func() { r.granted(p.connect(data("back", 60)).Call(claim)) })
	})
}

func TestHeldClaimHoldsOnlyItsOwnClose(t *testing.T) {
	scripted(t, patientBrokers, func(r *rig) {
		p := r.proxy(pulsar.Options{})
		ghost, back := p.connect(data("ghost", 60)), p.connect(data("back", 60))
		r.granted(ghost.Call(producer("p", wire.AccessShared)))
		cut(ghost)
		claimed := back.Start(again(producer("p", wire.AccessShared)))
		closed := back.Start(wire.Command{Type: wire.CloseProducer, Body: wire.Message{}.WithUint(wire.CloseID, 1)})
		r.takes(0, 0, func() { r.granted(back.Call(consumer(wire.SubExclusive))) })
		r.takes(3*time.Second, 4*time.Second, func() { r.granted(closed()) })
		r.granted(claimed())
	})
}

func TestSuccessorWaitsForTheGhostsWrites(t *testing.T) {
	scripted(t, pulsartest.Settings{StoreDelay: 700 * time.Millisecond}, func(r *rig) {
		p := r.proxy(pulsar.Options{})
		first := p.connect(data("first", 60))
		r.granted(first.Call(producer("p", pulsartest.AccessExclusive)))
		first.Close()
		synctest.Wait()
		r.takes(700*time.Millisecond, 800*time.Millisecond, func() {
			r.granted(p.connect(data("back", 60)).Call(again(producer("p", pulsartest.AccessExclusive))))
		})
	})
}

func TestLateBytesDoNotSaveAGhost(t *testing.T) {
	scripted(t, patientBrokers, func(r *rig) {
		p := r.proxy(pulsar.Options{})
		ghost := p.connect(data("ghost", 60))
		r.granted(ghost.Call(producer("p", wire.AccessShared)))
		ghost.Deaf.Store(true)
		reply := p.connect(data("back", 60)).Start(again(producer("p", wire.AccessShared)))
		time.Sleep(100 * time.Millisecond)
		flood(ghost, wire.Send)
		r.granted(reply())
	})
}

// backUp stops the broker from reading a client, and has the client send until Culvert stops too.
func (r *rig) backUp(client *pulsartest.Peer, version string) *memnet.Link {
	leg := memnet.LinkOf(r.PeersOf(version)[0].Conn)
	leg.Up.StallAfter(0)
	flood(client, wire.Send)
	return leg
}

func TestConsumerThatWeDoNotReadIsLeftToTheBroker(t *testing.T) {
	scripted(t, patientBrokers, func(r *rig) {
		p := r.proxy(pulsar.Options{})
		owner := p.connect(data("owner", 60))
		r.granted(owner.Call(consumer(wire.SubExclusive)))
		leg := r.backUp(owner, "owner")
		rival := p.connect(data("rival", 60))
		r.takes(10*time.Second, 10*time.Second, func() { r.refused(rival.Call(consumer(wire.SubExclusive)), wire.ConsumerBusy) })
		leg.Thaw()
		time.Sleep(10 * time.Second)
		if !owner.Open() {
			r.Error("the owner was evicted")
		}
	})
}

func TestProducerReturnsPastItsOwnBacklog(t *testing.T) {
	for _, mode := range []uint64{wire.AccessShared, pulsartest.AccessExclusive} {
		scripted(t, patientBrokers, func(r *rig) {
			p := r.proxy(pulsar.Options{})
			ghost := p.connect(data("ghost", 60))
			r.granted(ghost.Call(producer("p", mode)))
			leg := r.backUp(ghost, "ghost")
			cut(ghost)
			r.takes(time.Second, 5100*time.Millisecond, func() { p.connect(data("back", 60)).Call(again(producer("p", mode))) })
			if leg.ClientOpen() {
				r.Error("the ghost's connection to the broker is still open")
			}
		})
	}
}

func TestBytesReadAfterOurPauseDoNotSaveAGhost(t *testing.T) {
	scripted(t, patientBrokers, func(r *rig) {
		p := r.proxy(pulsar.Options{})
		ghost := p.connect(data("ghost", 2))
		r.granted(ghost.Call(consumer(wire.SubExclusive)))
		leg := r.backUp(ghost, "ghost")
		ghost.Deaf.Store(true)
		reply := p.connect(data("back", 2)).Start(consumer(wire.SubExclusive))
		time.Sleep(3 * time.Second)
		leg.Thaw()
		r.granted(reply())
	})
}

func TestAnUnaskedCredentialChangesNoPrincipal(t *testing.T) {
	scripted(t, patientBrokers, func(r *rig) {
		p := r.proxy(pulsar.Options{})
		ghost := p.connect(withToken(data("ghost", 60), "a"))
		r.granted(ghost.Call(producer("p", wire.AccessShared)))
		cut(ghost)
		other := p.connect(withToken(data("other", 60), "b"))
		other.Send(wire.Command{Type: wire.AuthResponse, Body: wire.Message{}.WithText(wire.AuthPayload, string(wire.Message{}.WithText(wire.AuthPayloadData, "a")))})
		r.refused(other.Call(again(producer("p", wire.AccessShared))), wire.ServiceNotReady)
	})
}

func TestAStockProducerOutlastsTheLongestIntervalOfAnotherProxy(t *testing.T) {
	scripted(t, pulsartest.Settings{KeepAlive: 30 * time.Second}, func(r *rig) {
		ghost := r.proxy(pulsar.Options{}).connect(data("ghost", 60))
		claim := producer("p", pulsartest.AccessExclusive)
		r.granted(ghost.Call(claim))
		cut(ghost)
		back := r.proxy(pulsar.Options{}).connect(data("back", 0))
		reply := back.Call(again(claim))
		for ; reply.Refusal() != nil && reply.Refusal().Code == wire.ServiceNotReady; reply = back.Call(again(claim)) {
			time.Sleep(time.Second)
		}
		r.granted(reply)
	})
}

func TestClosedRegistrationIsForgotten(t *testing.T) {
	id := wire.Message{}.WithUint(wire.CloseID, 1)
	for name, end := range map[string]func(r *rig, client *pulsartest.Peer){
		"close": func(r *rig, client *pulsartest.Peer) {
			r.granted(client.Call(wire.Command{Type: wire.CloseConsumer, Body: id}))
		},
		"unsubscribe": func(r *rig, client *pulsartest.Peer) {
			r.granted(client.Call(wire.Command{Type: wire.Unsubscribe, Body: id}))
		},
		"broker's close": func(r *rig, client *pulsartest.Peer) {
			r.PeersOf("first")[0].Send(wire.Command{Type: wire.CloseConsumer, Body: id})
			client.First(wire.CloseConsumer)
		},
	} {
		t.Run(name, func(t *testing.T) {
			scripted(t, patientBrokers, func(r *rig) {
				p := r.proxy(pulsar.Options{})
				first := p.connect(data("first", 60))
				r.granted(first.Call(consumer(wire.SubExclusive)))
				end(r, first)
				p.connect(data("second", 60)).Call(consumer(wire.SubExclusive))
				if len(first.All(wire.Ping)) > 0 {
					r.Error("the former owner was probed")
				}
			})
		})
	}
}

// A write to a Failover consumer that completes at its end makes a broker withhold its messages from the next.
func TestAFailoverGhostsBacklogStaysUnread(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		p, claim := r.proxy(pulsar.Options{}), consumer(wire.SubFailover)
		ghost := p.connect(data("ghost", 600))
		r.granted(ghost.Call(claim))
		leg := r.PeersOf("ghost")[0]
		cut(ghost)
		var written atomic.Int64
		go func() {
			for frame := message(wire.Delivery, 64<<10); written.Load() < 1000; written.Add(1) {
				if _, err := leg.Conn.Write(frame); err != nil {
					return
				}
			}
		}()
		synctest.Wait()
		before := written.Load()
		r.granted(p.connect(data("back", 600)).Call(again(claim)))
		<-leg.Closed
		synctest.Wait()
		if more := written.Load() - before; more > 0 {
			r.Errorf("%d more writes completed", more)
		}
	})
}
