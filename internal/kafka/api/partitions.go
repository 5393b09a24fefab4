package api

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/wire"
)

var noLeaderEdit = down(kerr.NotLeaderForPartition, kerr.RequestTimedOut)

var (
	_ = define(kmsg.ListOffsets, rules{
		Max: 11, Route: Leader, Layout: byPartition, Down: noLeader, Repeatable: always, ReadOnly: allowed,
		// Its timeout covers the rare search in remote storage, so a broker that
		// takes long may still be in trouble.
		Times: func(req kmsg.Request) (_, timeout time.Duration) {
			if req.GetVersion() >= 10 {
				timeout = wire.Millis(req.(*kmsg.ListOffsetsRequest).TimeoutMillis)
			}
			return 0, timeout
		},
	})
	_ = define(kmsg.OffsetForLeaderEpoch, rules{Max: 4, Route: Leader, Layout: byPartition, Down: noLeader, Repeatable: always, ReadOnly: allowed})
	_ = define(kmsg.DescribeProducers, rules{Max: 0, Route: Leader, Layout: byPartition, Down: noLeader, Repeatable: always, ReadOnly: allowed})
	_ = define(kmsg.DeleteRecords, rules{
		Max: 2, Route: Leader, Layout: byPartition, Down: noLeaderEdit, Write: true, Barrier: true,
		Repeatable: when("unless an offset is -1", deletesFixedRanges), ReadOnly: refused(kerr.TopicAuthorizationFailed),
	})
	_ = define(kmsg.ElectLeaders, rules{
		Max: 2, Route: Controller, Layout: whole(eachTopic, eachPartition), Down: noController, Write: true, Barrier: true,
		Repeatable: never, ReadOnly: refused(kerr.ClusterAuthorizationFailed),
	})
	_ = define(kmsg.ListPartitionReassignments, rules{
		Max: 0, Route: Controller, Down: down(kerr.NotController, nil), Repeatable: always, ReadOnly: allowed,
	})
	_ = define(kmsg.DescribeLogDirs, rules{
		Max: 5, Route: All, Down: down(kerr.KafkaStorageError, nil), Repeatable: always, ReadOnly: allowed,
	})
)

// deletesFixedRanges is false for a request that deletes up to the end of a
// partition, since a repeat would take newer records too.
func deletesFixedRanges(r *kmsg.DeleteRecordsRequest) bool {
	return !slices.ContainsFunc(r.Topics, func(t kmsg.DeleteRecordsRequestTopic) bool {
		return slices.ContainsFunc(t.Partitions, func(p kmsg.DeleteRecordsRequestTopicPartition) bool { return p.Offset < 0 })
	})
}
