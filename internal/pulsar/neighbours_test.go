package pulsar_test

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"culvert/internal/memnet"
	"culvert/internal/memory"
	"culvert/internal/observe"
	"culvert/internal/pulsar"
	"culvert/internal/pulsar/pulsartest"
	"culvert/internal/pulsar/wire"
)

func message(kind wire.Type, bytes int) []byte {
	return pulsartest.FrameWith(about(kind, 1), make([]byte, bytes))
}

func TestNeighboursDelayNobody(t *testing.T) {
	const budget, crowd = 16 << 20, 30
	large := map[wire.Type][]byte{wire.Send: message(wire.Send, 1<<20), wire.Delivery: message(wire.Delivery, 1<<20)}
	for name, misbehave := range map[string]func(client, broker *pulsartest.Peer){
		"producers on a slow broker": func(client, broker *pulsartest.Peer) {
			memnet.LinkOf(broker.Conn).Up.StallAfter(0)
			for range 5 {
				client.SendRaw(large[wire.Send])
			}
		},
		"consumers that stop reading": func(client, broker *pulsartest.Peer) {
			memnet.LinkOf(client.Conn).Down.StallAfter(0)
			for range 5 {
				broker.SendRaw(large[wire.Delivery])
			}
		},
		"clients lost in mid-frame": func(client, _ *pulsartest.Peer) {
			client.SendRaw(large[wire.Send][:1<<20-1])
			synctest.Wait()
			cut(client)
		},
	} {
		t.Run(name, func(t *testing.T) {
			scripted(t, pulsartest.Settings{}, func(r *rig) {
				budgets := memory.NewBudgets(budget)
				p := r.proxy(pulsar.Options{Budgets: budgets, Seeds: pulsartest.Brokers})
				for n := range crowd {
					name := fmt.Sprint("neighbour ", n)
					misbehave(p.connect(data(name, 600)), r.PeersOf(name)[0])
				}
				time.Sleep(time.Second)
				if used := budgets.Used(); used < budget/8 || used > budget/2+2<<20+crowd*128<<10 {
					r.Errorf("the neighbours hold %d KiB", used>>10)
				}

				client := p.connect(hello("c").WithText(wire.ConnectBroker, broker1))
				r.takes(0, 0, func() {
					r.granted(client.Call(producer("p", wire.AccessShared)))
					client.SendRaw(message(wire.Send, 100<<10))
					r.granted(client.First(wire.SendReceipt))
					r.PeersOf("c")[0].SendRaw(message(wire.Delivery, 100<<10))
					r.granted(client.First(wire.Delivery))
				})
			})
		})
	}
}

func TestSlowBrokerLeavesMemoryForAnother(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		p, large := r.proxy(pulsar.Options{Budgets: memory.NewBudgets(16 << 20), Seeds: pulsartest.Brokers}), message(wire.Send, 1<<20)
		for n := range 30 {
			name := fmt.Sprint("neighbour ", n)
			client := p.connect(data(name, 0))
			memnet.LinkOf(r.PeersOf(name)[0].Conn).Up.StallAfter(0)
			client.SendRaw(large)
			synctest.Wait()
		}
		client := p.connect(hello("c").WithText(wire.ConnectBroker, broker1))
		client.SendRaw(large)
		r.takes(0, 0, func() { r.granted(client.First(wire.SendReceipt)) })
	})
}

func TestClientsLostInMidFrameMakeWayForALargeMessage(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		p, large := r.proxy(pulsar.Options{Budgets: memory.NewBudgets(16 << 20)}), message(wire.Send, 5<<20)
		for range 3 {
			lost := p.connect(data("lost", 600))
			lost.SendRaw(large[:len(large)-1])
			synctest.Wait()
			cut(lost)
		}
		client := p.connect(data("c", 0))
		client.SendRaw(large)
		r.takes(0, 3*(memory.UploadPatience+time.Second), func() { r.granted(client.First(wire.SendReceipt)) })
		if !strings.Contains(p.logged(), "holds memory that others wait for") {
			r.Error("the log names nobody")
		}
	})
}

func TestSlowBrokerHoldsUpNoOtherOfARoutedClient(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		client := r.routed()
		slow := memnet.LinkOf(r.legWith(broker0, wire.Producer).Conn)
		slow.Up.StallAfter(0)
		for range 200 {
			client.SendRaw(message(wire.Send, 100<<10))
		}
		client.Send(about(wire.Send, 2))
		r.takes(0, 0, func() { r.granted(client.First(wire.SendReceipt)) })
		slow.Thaw()
		if got := len(r.at(broker0, wire.Send)); got != 200 {
			r.Errorf("the slow broker got %d messages in the end", got)
		}
	})
}

func TestTinyFramesForASlowBrokerPayForTheirOverhead(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		p := r.proxy(pulsar.Options{Budgets: memory.NewBudgets(16 << 20)})
		client := p.connect(hello("c"))
		r.granted(client.Call(producerOf("t0", 1)))
		r.granted(client.Call(producerOf("t1", 2)))
		memnet.LinkOf(r.legWith(broker0, wire.Producer).Conn).Up.StallAfter(0)
		client.SendRaw([]byte(strings.Repeat(string(about(wire.Send, 1).Frame()), 200_000)))
		synctest.Wait()
		if taken := p.observer.Traffic().BytesIn; taken > 1<<20 {
			r.Errorf("%d KiB of tiny frames were taken", taken>>10)
		}
	})
}

func TestRegistrationsDrawOnTheBudget(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		budgets := memory.NewBudgets(16 << 20)
		p := r.proxy(pulsar.Options{Budgets: budgets})
		greedy, name := p.connect(data("greedy", 0)), strings.Repeat("t", 50<<10)
		var granted uint64
		for ; granted < 200; granted++ {
			reply := greedy.Call(producerOf(fmt.Sprint(name, granted), granted))
			if reply.Refusal() != nil {
				r.refused(reply, wire.TooManyRequests)
				break
			}
		}
		if used := budgets.Used(); used < int64(granted)*50<<10 || used > 5<<20 {
			r.Errorf("%d registrations hold %d KiB", granted, used>>10)
		}
		r.granted(p.connect(data("c", 0)).Call(producerOf("t", 1)))
		for id := range granted {
			r.granted(greedy.Call(about(wire.CloseProducer, id)))
		}
		r.granted(greedy.Call(producerOf(name, 0)))
	})
}

func TestTooManyRangesAreRefused(t *testing.T) {
	scripted(t, pulsartest.Settings{}, func(r *rig) {
		client, claim := r.proxy(pulsar.Options{}).connect(data("c", 0)), consumer(wire.SubKeyShared)
		ranges := strings.Repeat(string(wire.Message{}.WithMessage(wire.KeySharedRanges, nil)), 1<<16+1)
		claim.Body = claim.Body.WithText(wire.SubscribeKeyShared, ranges)
		r.refused(client.Call(claim), wire.NotAllowedError)
		if len(r.at(broker0, wire.Subscribe)) != 0 {
			r.Error("the request was sent on")
		}
	})
}

func TestRepeatedRequestIDHoldsMemoryOnce(t *testing.T) {
	silent := pulsartest.Settings{Intercept: func(_ *pulsartest.Peer, cmd wire.Command) bool { return cmd.Type == wire.Producer }}
	scripted(t, silent, func(r *rig) {
		client := r.proxy(pulsar.Options{}).connect(data("c", 0))
		client.StartAs(1, wire.Command{Type: wire.NewTxn})
		client.StartAs(1, wire.Command{Type: wire.NewTxn})
		client.StartAs(2, producerOf("t", 1))
		r.refused(client.StartAs(2, producerOf("t", 2))(), wire.NotAllowedError)
		if len(r.at(broker0, wire.NewTxn)) != 2 || len(r.at(broker0, wire.Producer)) != 1 {
			r.Error("want the transaction's request repeated, and only the first claim sent on")
		}
	})
}

func TestOverloadAddsATenthOfLoginsAtMost(t *testing.T) {
	const crowd, delay = 2000, 4 * time.Second
	// Over that time, the budget gives a quiet listener this much.
	const allowance = 50 + 10*int(delay/time.Second)
	logins := func(r *rig) int { synctest.Wait(); return len(r.PeersOf("c")) }

	t.Run("newcomers at slow brokers", func(t *testing.T) {
		slow := pulsartest.Settings{Intercept: func(from *pulsartest.Peer, cmd wire.Command) bool {
			late := cmd.Type == wire.Connect && cmd.Body.Text(wire.ConnectClientVersion) == "c"
			if late {
				time.AfterFunc(delay, func() { from.Send(pulsartest.Connected()) })
			}
			return late
		}}
		scripted(t, slow, func(r *rig) {
			p := r.proxy(pulsar.Options{Seeds: pulsartest.Brokers})
			clients := make([]*pulsartest.Peer, crowd)
			for i := range clients {
				clients[i] = p.dial()
				clients[i].Send(wire.NewConnect("c", "", ""))
			}
			r.takes(delay, delay, func() {
				for _, client := range clients {
					r.granted(client.First(wire.Connected))
				}
			})
			if n := logins(r); n > crowd+crowd/10+allowance {
				r.Errorf("%d clients logged in %d times", crowd, n)
			}
		})
	})

	t.Run("lookups at a broker that counts as down", func(t *testing.T) {
		scripted(t, pulsartest.Settings{}, func(r *rig) {
			p := r.proxy(pulsar.Options{Seeds: pulsartest.Brokers})
			clients := make([]*pulsartest.Peer, crowd)
			for i := range clients {
				clients[i] = p.connect(hello("c"))
			}
			r.network.At(broker0).Freeze()
			time.AfterFunc(2*delay, r.network.At(broker0).Restore)
			var answers []func() wire.Command
			for _, client := range clients {
				answers = append(answers, client.Start(partitions))
			}
			for _, answer := range answers {
				r.granted(answer())
			}
			if n := logins(r); n == crowd || n > crowd+crowd/10+allowance {
				r.Errorf("%d clients logged in %d times", crowd, n)
			}
		})
	})
}

// Health checks are late too, so at first all brokers count as down. Direct clients would open no connection.
func TestConnectedClientsKeepTheirLegsWhenAllBrokersAreSlow(t *testing.T) {
	const crowd = 500
	var slow atomic.Bool
	settings := pulsartest.Settings{Intercept: func(*pulsartest.Peer, wire.Command) bool {
		if slow.Load() {
			time.Sleep(5 * time.Second)
		}
		return false
	}}
	scripted(t, settings, func(r *rig) {
		p := r.proxy(pulsar.Options{Seeds: pulsartest.Brokers})
		clients := make([]*pulsartest.Peer, crowd)
		for i := range clients {
			clients[i] = p.connect(hello("c"))
		}
		slow.Store(true)
		var asking sync.WaitGroup
		for _, client := range clients {
			asking.Go(func() {
				for range 12 {
					if reply := client.Call(partitions); reply.Type == 0 || reply.Refusal() != nil {
						r.Errorf("got %v %v, want success", reply.Type, reply.Refusal())
					}
				}
			})
		}
		asking.Wait()
		if logins := len(r.PeersOf("c")); logins != crowd {
			r.Errorf("%d clients logged in %d times", crowd, logins)
		}
		if down, back := p.faults(observe.BrokerDown), p.faults(observe.BrokerBack); int(down) > len(pulsartest.Brokers) || back != down {
			r.Errorf("brokers went down %d times and came back %d times", down, back)
		}
		slow.Store(false)
		time.Sleep(time.Minute) // The brokers work off what they have read.
	})
}
