package interop

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/test/clients"
	"culvert/test/harness"
)

// shareFromStart makes a share group begin at the oldest record.
func (c cluster) shareFromStart(t *testing.T, group string) {
	t.Helper()
	config := kmsg.NewPtrIncrementalAlterConfigsRequest()
	config.Resources = []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{
			{Name: "share.auto.offset.reset", Value: new("earliest")},
			{Name: "share.record.lock.duration.ms", Value: new("60000")},
		},
	}}
	response, err := config.RequestWith(harness.Context(t), harness.Client(t, c.Direct()))
	harness.Check(t, err)
	harness.Check(t, kerr.ErrorForCode(response.Resources[0].ErrorCode))
}

func sharing(mode string) func(trial, *testing.T) {
	return func(tr trial, t *testing.T) { tr.shareGroup(t, mode) }
}

// shareGroup expects each record at its first delivery, and at a second only
// where a consumer released it: Culvert must use up no attempt and lose no
// acknowledgement.
func (tr trial) shareGroup(t *testing.T, mode string) {
	const count = 1500
	topic := tr.Topic(t, partitions)
	tr.shareFromStart(t, topic)

	var want []string
	for batch := range count / 100 {
		var records []clients.Record
		for i := 100 * batch; i < 100*(batch+1); i++ {
			records = append(records, clients.Record{Partition: int32(i % partitions), Value: fmt.Sprint(i)})
			if want = append(want, fmt.Sprintf("%d 1\n", i)); mode == "explicit" && i%10 == 7 {
				want = append(want, fmt.Sprintf("%d 2\n", i))
			}
		}
		tr.write(t, topic, records)
	}
	got := slices.Sorted(strings.Lines(harness.Run(t, clients.JavaCommand(t, "Sharing", tr.addr, topic, mode, fmt.Sprint(count)))))
	if slices.Sort(want); !slices.Equal(got, want) {
		t.Errorf("%d deliveries, want %d; unexpected (value, attempt): %.300q", len(got), len(want),
			strings.Join(slices.DeleteFunc(got, func(line string) bool { return slices.Contains(want, line) }), ""))
	}
	tr.awaitAcknowledged(t, topic)
}

// awaitAcknowledged waits until the share group that is named after a topic has no lag.
func (c cluster) awaitAcknowledged(t *testing.T, topic string) {
	t.Helper()
	admin := c.Admin(t)
	harness.Eventually(t, "every acknowledgement to reach its broker", func() error {
		groups, err := admin.DescribeShareGroupOffsets(t.Context(), topic)
		for p := int32(0); p < partitions && err == nil; p++ {
			if offset, known := groups[topic].Offsets[topic][p]; !known || offset.Lag != 0 {
				return fmt.Errorf("partition %d is at %+v", p, offset)
			}
		}
		return err
	})
}

// shareOfDeadLeader kills a leader under Java's share consumers. They must be
// told, as a broken connection would tell them, and so must the operator.
func (c cluster) shareOfDeadLeader(t *testing.T) {
	admin := harness.FreeAddr(t)
	proxy, topic := c.Culvert(t, "--admin", admin), c.Topic(t, partitions)
	c.shareFromStart(t, topic)
	consumers := harness.Start(t, clients.JavaCommand(t, "Sharing", proxy.Addr, topic, "implicit", "1000"))
	c.write(t, topic, wave("a"))
	c.awaitAcknowledged(t, topic)

	// The group's coordinator is spared, so that only fetches can fail.
	coordinator := c.Admin(t).FindGroupCoordinators(harness.Context(t), topic)[topic]
	harness.Check(t, coordinator.Err)
	victim := harness.Leader(coordinator.NodeID)
	c.Kill(t, victim)
	consumers.Await(t, "the fault to show", func() error {
		return errors.Join(
			positive(t, admin, "culvert_request_errors_total", "api=ShareFetch", "error=NOT_LEADER_OR_FOLLOWER"),
			positive(t, admin, "culvert_faults_total", "kind=surfaced"),
			positive(t, admin, "culvert_broker_requests_total", "api=ShareFetch", fmt.Sprint("broker=", victim)))
	})
}

func positive(t *testing.T, admin, counter string, labels ...string) error {
	if harness.Counter(t, admin, counter, labels...) == 0 {
		return fmt.Errorf("%s%v is 0", counter, labels)
	}
	return nil
}
