package instances

import (
	"fmt"
	"testing"
	"time"

	"culvert/test/clients"
	"culvert/test/harness"
)

// TestAllConnectionsCut compares what a killed instance can do to a client, break
// all of its connections at once, with the same on a direct route. A Java
// consumer that is left without a broker to ask joins its group again, and reads
// anew what it had not committed. With one id that is often so, and is only logged.
func TestAllConnectionsCut(t *testing.T) {
	if testing.Short() {
		t.Skip("left to the full run")
	}
	const cuts = 30
	var properties []string
	advertised := map[int32]string{}
	for _, id := range harness.BrokerIDs {
		advertised[id] = harness.FreeAddr(t)
		// Port 0 stands for the one that the listener has.
		properties = append(properties, fmt.Sprintf("%d:advertised.listeners=CLIENT://%s,INTERNAL://127.0.0.1:0", id, advertised[id]))
	}
	kafka := harness.StartKafka(t, harness.KafkaOptions{Unguarded: true, Properties: append(properties, "broker.session.timeout.ms=600000")})
	var relays []*harness.Relay
	for id, addr := range advertised {
		relays = append(relays, harness.NewRelayAt(t, addr, kafka.Bound(id)))
	}
	loads := map[string]*clients.Load{"direct": clients.StartLoad(t, kafka, advertised[1])}
	for _, view := range harness.Views {
		front := harness.FreeAddr(t)
		proxy := harness.StartCulvert(t, append([]string{"kafka", "--brokers", kafka.Direct(), "--advertise", front}, view.Flags...)...)
		relays = append(relays, harness.NewRelayAt(t, front, proxy.Addr))
		loads[view.Name] = clients.StartLoad(t, kafka, front)
	}

	for cut := 0; cut <= cuts; cut++ {
		// Twice, so that the clients have all their connections again.
		for range 2 {
			for _, load := range loads {
				load.AwaitProgress(t)
			}
		}
		for i := 0; cut < cuts && i < len(relays); i++ {
			relays[i].Cut()
		}
	}
	revocations := map[string]int{}
	for name, load := range loads {
		revocations[name] = load.Since(time.Time{}).Revocations
		t.Logf("%s: %d revocations in %d cuts, %+v", name, revocations[name], cuts, load.Finish(t))
	}
	const byLuck = 1
	if revocations["default"] > revocations["direct"]+byLuck {
		t.Errorf("the consumer lost its partitions more often than the direct one:\n%s", loads["default"].Rejoins())
	}
}
