package kafka_test

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka"
	"culvert/internal/kafka/kafkatest"
	"culvert/internal/kafka/view"
)

func withPorts(count uint16) kafka.Options {
	return kafka.Options{View: view.Options{Ports: view.Ports{First: 9100, Last: 9100 + count - 1}}}
}

// portsShown asks as a client that has not named its library.
func portsShown(p *kafkatest.Proxy) map[int32]uint16 {
	ports := map[int32]uint16{}
	for _, b := range kafkatest.Ask[*kmsg.MetadataResponse](p.ConnectAt(9092), &kmsg.MetadataRequest{Version: 12}).Brokers {
		ports[b.NodeID] = uint16(b.Port)
	}
	return ports
}

// wantExact checks that each port stands for its broker alone.
func wantExact(t *testing.T, c *kafkatest.Cluster, p *kafkatest.Proxy, ports map[int32]uint16) {
	t.Helper()
	for id, port := range ports {
		c.ForgetCalls()
		client := p.ConnectAt(port)
		client.Do(&kmsg.ListGroupsRequest{Version: 4})
		client.Do(&kmsg.DescribeLogDirsRequest{Version: 4})
		if all, own := c.Calls(kmsg.ListGroups, kmsg.DescribeLogDirs), c.Broker(id).Calls(kmsg.ListGroups, kmsg.DescribeLogDirs); len(all) != 2 || len(own) != 2 {
			t.Errorf("port %d: broker %d got %d of %d requests, want both of two", port, id, len(own), len(all))
		}
	}
}

func TestPortsFollowTheBrokersAndInstancesAgree(t *testing.T) {
	kafkatest.Run(t, func(t *testing.T, c *kafkatest.Cluster) {
		first, second := c.Proxy(withPorts(10)), c.Proxy(withPorts(10))
		want := map[int32]uint16{101: 9101, 102: 9102, 103: 9103}
		check := func() {
			t.Helper()
			if got := portsShown(first); !maps.Equal(got, want) {
				t.Fatalf("the ports are %v, want %v", got, want)
			}
			wantExact(t, c, second, want) // This one has not been asked for Metadata.
		}
		check()
		want[c.AddBroker().ID] = 9104
		check()
		c.RemoveBroker(c.Brokers[0])
		delete(want, 101)
		check()
	})
}

func TestPortThatPassesToAnotherBrokerClosesItsClients(t *testing.T) {
	kafkatest.Run(t, func(t *testing.T, c *kafkatest.Cluster) {
		p := c.Proxy(withPorts(3))
		before := portsShown(p)
		client := p.ConnectAt(before[101])
		client.Do(&kmsg.ListGroupsRequest{Version: 4})

		added := c.AddBroker()
		if got := portsShown(p)[added.ID]; got != 9092 {
			t.Errorf("a broker beyond the range is shown at port %d, want the listener's", got)
		}
		synctest.Wait()
		if log := strings.Join(p.Log(), ""); !strings.Contains(log, "use 9100-9103") {
			t.Error("the log names no range that would do")
		}

		c.RemoveBroker(c.Brokers[0])
		after := portsShown(p)
		if got := slices.Sorted(maps.Values(after)); !slices.Equal(got, []uint16{9100, 9101, 9102}) || after[added.ID] != before[101] {
			t.Fatalf("the ports are %v, and were %v", after, before)
		}
		client.Do(&kmsg.MetadataRequest{Version: 12})
		if !client.ClosedWithin(time.Second) {
			t.Error("a client of the broker that has left keeps its connection")
		}
		wantExact(t, c, p, after)
	})
}
