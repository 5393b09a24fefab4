package interop

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"culvert/test/harness"
)

// group is a consumer group of one topic, as the brokers see it.
type group struct {
	admin          *kadm.Client
	name, protocol string
}

// shares returns the group's state and how many partitions each member has.
func (g group) shares(t *testing.T) (state string, shares []int, err error) {
	if g.protocol == "consumer" {
		groups, err := g.admin.DescribeConsumerGroups(t.Context(), g.name)
		for _, member := range groups[g.name].Members {
			shares = append(shares, len(member.Assignment[g.name]))
		}
		return groups[g.name].State, shares, err
	}
	groups, err := g.admin.DescribeGroups(t.Context(), g.name)
	for _, member := range groups[g.name].Members {
		share := 0
		if assignment, ok := member.Assigned.AsConsumer(); ok {
			for _, topic := range assignment.Topics {
				share += len(topic.Partitions)
			}
		}
		shares = append(shares, share)
	}
	return groups[g.name].State, shares, err
}

func (g group) awaitShares(t *testing.T, want ...int) {
	t.Helper()
	harness.Eventually(t, "the group to settle", func() error {
		state, shares, err := g.shares(t)
		if slices.Sort(shares); err == nil && (state != "Stable" || !slices.Equal(shares, want)) {
			return fmt.Errorf("it is %q with shares %v, want %v", state, shares, want)
		}
		return err
	})
}

// commit has the members commit, and waits until every partition is at offset.
func (g group) commit(t *testing.T, offset int64, members ...*reader) {
	t.Helper()
	for _, member := range members {
		member.do(t, member.consumer.Commit)
	}
	harness.Eventually(t, "the commits", func() error {
		offsets, err := g.admin.FetchOffsets(t.Context(), g.name)
		for p := int32(0); p < partitions && err == nil; p++ {
			if at := offsets[g.name][p].At; at != offset {
				return fmt.Errorf("partition %d is at %d, want %d", p, at, offset)
			}
		}
		return err
	})
}

// rebalance lets a second member join and the first one leave, and each record is read once.
func rebalance(protocol string) func(trial, *testing.T) {
	return func(tr trial, t *testing.T) {
		topic := tr.Topic(t, partitions)
		g, s := group{tr.Admin(t), topic, protocol}, subscription(topic)
		s.Group, s.Protocol = g.name, protocol

		first := read(t, tr.client, s)
		g.awaitShares(t, 3)
		tr.write(t, topic, wave("alone"))
		expect(t, wave("alone"), first)
		g.commit(t, waveSize, first)

		second := read(t, tr.client, s)
		g.awaitShares(t, 1, 2)
		tr.write(t, topic, wave("both"))
		expect(t, wave("both"), first, second)
		g.commit(t, 2*waveSize, first, second)

		first.close()
		g.awaitShares(t, 3)
		tr.write(t, topic, wave("left"))
		expect(t, wave("left"), second)
	}
}

// heartbeats is for a client that sends group calls and fetches on one
// connection, one at a time. If each heartbeat waited for a fetch, ten would
// take ten times the fetch wait; here they must fit into one.
func (c cluster) heartbeats(connect connect) func(*testing.T) {
	return func(t *testing.T) {
		const count, longWait = 10, 20 * time.Second
		proxy, topic := c.Culvert(t, slices.Concat(harness.LogRequests, oneID)...), c.Topic(t, partitions)
		s := subscription(topic)
		s.Group, s.FetchWaitMs = topic, int(longWait.Milliseconds())
		member := read(t, connect(t, proxy.Addr), s)
		c.write(t, topic, wave("a"))
		expect(t, wave("a"), member)

		idleSince, before := time.Now(), len(proxy.Served("Heartbeat"))
		harness.Eventually(t, "heartbeats", func() error {
			if n := len(proxy.Served("Heartbeat")) - before; n < count {
				return fmt.Errorf("%d of %d were answered", n, count)
			}
			return nil
		})
		took := time.Since(idleSince)
		t.Logf("%d heartbeats at an interval of %d ms took %v", count, s.HeartbeatMs, took)
		if took > longWait {
			t.Error("heartbeats wait behind fetches")
		}
		c.write(t, topic, wave("b"))
		expect(t, wave("b"), member)
	}
}
