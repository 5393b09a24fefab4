package instances

import (
	"fmt"
	"testing"
	"time"

	"culvert/test/clients"
	"culvert/test/harness"
)

// TestAllConnectionsCut compares what a killed instance can do to a client, break
// all of its connections at once, with the same on a direct route. Java then
// forgets the cluster and joins its group again, and reads anew what it had not committed.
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
	for name, load := range loads {
		revocations := load.Since(time.Time{}).Revocations
		t.Logf("%s: %d revocations in %d cuts, %+v", name, revocations, cuts, load.Finish(t))
		if name == "direct" && revocations == 0 {
			t.Error("the direct consumer kept its partitions, so a killed instance leaves a client worse off")
		}
	}
}
