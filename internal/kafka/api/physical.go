package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The quorum and its members. Any broker forwards these to the controller.
var (
	_ = define(kmsg.DescribeQuorum, rules{Max: 2, Physical: true, Route: Any, Down: noAnswer, Repeatable: always, ReadOnly: allowed})
	_ = define(kmsg.AddRaftVoter, clusterChange(1))
	_ = define(kmsg.RemoveRaftVoter, clusterChange(0))
	_ = define(kmsg.UnregisterBroker, clusterChange(0))
	_ = define(kmsg.UnregisterController, clusterChange(0))
)

func clusterChange(newest int16) rules {
	return rules{Max: newest, Physical: true, Route: Controller, Down: noController, Write: true, Barrier: true, Repeatable: never, ReadOnly: noClusterEdits}
}

// Moving replicas.
var (
	_ = define(kmsg.AlterPartitionAssignments, clusterChange(1))
	_ = define(kmsg.AlterReplicaLogDirs, rules{
		Max: 2, Physical: true, Route: Meant, Down: down(kerr.ReplicaNotAvailable, kerr.RequestTimedOut), Write: true, Barrier: true,
		Repeatable: always, ReadOnly: noClusterEdits, Refine: failEachReplica,
	})
)

// failEachReplica answers by topic, where the request lists topics by directory.
func failEachReplica(a Answer, code int16) error {
	resp := a.Response.(*kmsg.AlterReplicaLogDirsResponse)
	for _, dir := range a.Request.(*kmsg.AlterReplicaLogDirsRequest).Dirs {
		for _, topic := range dir.Topics {
			failed := kmsg.AlterReplicaLogDirsResponseTopic{Topic: topic.Topic}
			for _, partition := range topic.Partitions {
				failed.Partitions = append(failed.Partitions, kmsg.AlterReplicaLogDirsResponseTopicPartition{Partition: partition, ErrorCode: code})
			}
			resp.Topics = append(resp.Topics, failed)
		}
	}
	return nil
}

// The state of share groups. Only brokers send these, but a broker offers them to all.
var (
	_ = define(kmsg.InitializeShareGroupState, shareState(0))
	_ = define(kmsg.ReadShareGroupState, shareState(0)) // It also raises the leader's epoch.
	_ = define(kmsg.WriteShareGroupState, shareState(1))
	_ = define(kmsg.DeleteShareGroupState, shareState(0))
	_ = define(kmsg.ReadShareGroupStateSummary, rules{
		Max: 1, Physical: true, Route: Meant, Layout: bySharePartition, Down: noCoordinator, Repeatable: always, ReadOnly: allowed,
	})

	bySharePartition = whole(each("Topics", "TopicID"), eachPartition)
)

func shareState(newest int16) rules {
	return rules{Max: newest, Physical: true, Route: Meant, Layout: bySharePartition, Down: noGroupEdit, Write: true, Repeatable: never, ReadOnly: noClusterEdits}
}
