package interop

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"culvert/test/clients"
	"culvert/test/harness"
)

// readToEnd has librdkafka write to six partitions and read until each reports
// its end, again and again. An old high watermark would end a read too early.
func (c cluster) readToEnd(t *testing.T, flags []string) {
	const rounds = 12
	script := clients.PythonCommand(t, "read_to_end.py", c.Culvert(t, flags...).Addr, c.Topic(t, 6), "6", fmt.Sprint(rounds))
	if missed := harness.Run(t, script); missed != strings.Repeat("0\n", rounds) {
		t.Errorf("the reads missed this many acknowledged records: %v", strings.Fields(missed))
	}
}

// rack has clients read with a rack of Culvert's, of their own, or both.
func (c cluster) rack(t *testing.T, flags []string) {
	topic, records := c.Topic(t, partitions), bulk()
	c.write(t, topic, records)
	for _, test := range []struct {
		library           string
		culverts, clients string
	}{
		{"franz-go", "rack-2", ""},
		{"kafka-go", "rack-2", ""},
		{"kcat", "rack-2", "rack-3"},
		{"franz-go", "rack-2", "rack-3"},
		{"Java", "", "rack-2"},
		{"confluent-kafka", "", "rack-2"},
		{"kcat", "", "rack-2"},
		{"franz-go", "", "rack-2"},
	} {
		t.Run(fmt.Sprintf("%s in %q, Culvert in %q", test.library, test.clients, test.culverts), func(t *testing.T) {
			proxy, relays := c.relayed(t, append([]string{"--rack=" + test.culverts}, flags...)...)
			s := subscription(topic)
			s.Rack = test.clients
			expect(t, records, read(t, connectWith(t, test.library, proxy.Addr), s))
			local, others := relays[2].Received.Load(), max(relays[1].Received.Load(), relays[3].Received.Load())
			if local < bulkBytes || others >= bulkBytes/partitions {
				t.Errorf("of %d bytes, the broker in rack 2 gave %d and another %d", bulkBytes, local, others)
			}
		})
	}
}

// idleFetches counts the bytes to and from the brokers for each poll of an idle
// consumer. Without a fetch session, every partition would be named in each.
func (c cluster) idleFetches(t *testing.T) {
	const polls, limit = 12, 200
	count := 1000
	if testing.Short() {
		count = 60
	}
	var replicas [][]int32
	for p := range int32(count) {
		replicas = append(replicas, []int32{harness.Leader(p)})
	}
	s := subscription(c.TopicOn(t, replicas, "min.insync.replicas=1"))
	s.Partitions = int32(count)
	c.write(t, s.Topic, wave("a"))

	inEachView(func(t *testing.T, flags []string) {
		admin := harness.FreeAddr(t)
		proxy, relays := c.relayed(t, append([]string{"--admin", admin}, flags...)...)
		expect(t, wave("a"), read(t, clients.Java(t, proxy.Addr), s))
		totals := func() (fetches, bytes int) {
			for _, relay := range relays {
				bytes += int(relay.Sent.Load() + relay.Received.Load())
			}
			return harness.Counter(t, admin, "culvert_broker_requests_total", "api=Fetch"), bytes
		}
		// A round may also hold the sessions' opening or a Metadata lookup, so the first quiet one counts.
		harness.Eventually(t, "cheap polls", func() error {
			fetchesBefore, bytesBefore := totals()
			var fetches, bytes int
			harness.Eventually(t, "some polls", func() error {
				if fetches, bytes = totals(); fetches < fetchesBefore+polls {
					return errors.New("too few")
				}
				return nil
			})
			cost := (bytes - bytesBefore) / (fetches - fetchesBefore)
			t.Logf("a poll of %d partitions costs %d bytes, request and answer together", count, cost)
			if cost > limit {
				return fmt.Errorf("each takes more than %d bytes", limit)
			}
			return nil
		})
	})(t)
	_, err := c.Admin(t).DeleteTopic(harness.Context(t), s.Topic)
	harness.Check(t, err)
}
