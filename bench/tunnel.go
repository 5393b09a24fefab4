package main

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"culvert/test/harness"
)

const roundTrip = 50 * time.Millisecond

func tunnelGroup() group {
	perBroker := path{"A tunnel per broker", func(t *testing.T, c cluster) entrance {
		for i, addr := range c.advertised {
			tunnel(t, addr, c.bound[i])
		}
		return entrance{cluster: c, bootstrap: strings.Join(c.advertised, ",")}
	}}
	newRow := func(name, title string, work workload) row {
		return row{
			name: name, title: title, metrics: []metric{throughput},
			columns: bottomless().columns([]path{perBroker, {culvertName, tunnelled}}, work),
			bars:    []bar{{metric: throughput, subject: culvertName, baseline: perBroker.name, limit: 0.95, stretch: 1}},
		}
	}
	return group{name: "tunnel", repeats: 7, rows: []row{
		// With its default of 50,000 records in flight, the cores and not the link would limit the client.
		newRow("produce", "franz-go, produce", streaming(producing(kgo.MaxBufferedBytes(16*miB)), 2)),
		newRow("fetch", "franz-go, catch-up", streaming(consuming, 2)),
		newRow("java-produce", "Java, produce", func(t *testing.T, e entrance) sample {
			// Four such batches fill a request, so a broker's share of the topic does.
			return javaProducer(t, topic, largeRecord, "batch.size=262144").measure(t, e)
		}),
		newRow("java-fetch", "Java, catch-up", func(t *testing.T, e entrance) sample {
			return javaConsumer(t, harness.Kafka4, topic, endless, largeRecord).measure(t, e)
		}),
	}}
}

// tunnelled is Culvert beside the brokers, at the far end of one tunnel.
func tunnelled(t *testing.T, c cluster) entrance {
	near := harness.FreeAddr(t)
	e := culvert(culvertName, 0, "--advertise", near).open(t, c)
	tunnel(t, near, e.bootstrap)
	e.bootstrap = near
	return e
}

func tunnel(t *testing.T, near, far string) {
	relay := harness.NewRelayAt(t, near, far)
	relay.SetDelay(roundTrip / 2)
	t.Cleanup(func() {
		if carried := relay.Sent.Load() + relay.Received.Load(); carried < 256*kiB {
			t.Errorf("the records went around the tunnel, which carried %d bytes", carried)
		}
	})
}
