package api

import (
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/topology"
)

var noLeaderEdit = down(kerr.NotLeaderForPartition, kerr.RequestTimedOut)

var (
	_ = define(kmsg.ListOffsets, rules{
		Max: 11, Route: Leader, Layout: byPartition, Down: noLeader, Repeatable: always, ReadOnly: allowed,
		// Its timeout covers only the rare search in remote storage.
		Wait: func(kmsg.Request) time.Duration { return 0 },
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
		Rewrite: rewriteReassignments,
		Note:    "Replicas become virtual.",
	})
	_ = define(kmsg.DescribeLogDirs, rules{
		Max: 5, Route: All, Down: down(kerr.KafkaStorageError, nil), Repeatable: always, ReadOnly: allowed,
		Rewrite: labelLogDirs, Refine: standInLogDir,
		Note: "Each path starts with a label for its broker. A broker that is down shows as one failed directory.",
	})
)

// deletesFixedRanges is false for a request that deletes up to the end of a
// partition, since a repeat would take newer records too.
func deletesFixedRanges(r *kmsg.DeleteRecordsRequest) bool {
	return !slices.ContainsFunc(r.Topics, func(t kmsg.DeleteRecordsRequestTopic) bool {
		return slices.ContainsFunc(t.Partitions, func(p kmsg.DeleteRecordsRequestTopicPartition) bool { return p.Offset < 0 })
	})
}

func rewriteReassignments(x exchange) error {
	for _, topic := range x.response.(*kmsg.ListPartitionReassignmentsResponse).Topics {
		for _, p := range topic.Partitions {
			virtualise(x.View, &topic.Topic, p.Partition, nil, p.Replicas, p.AddingReplicas, p.RemovingReplicas)
		}
	}
	return nil
}

// logDirLabel keeps apart the equal paths of different brokers, since Java
// indexes directories by path. It counts the brokers, so as to give away no id.
func logDirLabel(x exchange) string {
	if x.broker == topology.NoBroker {
		return "/culvert"
	}
	position, _ := slices.BinarySearch(x.Topology.Snapshot().Listed(), x.broker)
	return fmt.Sprint("/culvert-", position+1)
}

func labelLogDirs(x exchange) error {
	dirs := x.response.(*kmsg.DescribeLogDirsResponse).Dirs
	for i := range dirs {
		dirs[i].Dir = path.Join(logDirLabel(x), dirs[i].Dir)
	}
	return nil
}

// standInLogDir reports a failure as a broker reports a bad disk, which keeps the
// other brokers' directories. Java would take an empty list for a refusal.
func standInLogDir(x exchange, code int16) error {
	resp, dir := x.response.(*kmsg.DescribeLogDirsResponse), kmsg.NewDescribeLogDirsResponseDir()
	dir.Dir, dir.ErrorCode = logDirLabel(x), code
	resp.ErrorCode, resp.Dirs = 0, append(resp.Dirs, dir)
	return nil
}
