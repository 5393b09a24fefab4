package view

import (
	"fmt"
	"path"
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/api"
	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/wire"
)

func (v *virtualView) Present(a api.Answer) {
	switch resp := a.Response.(type) {
	case *kmsg.MetadataResponse:
		v.presentMetadata(resp)
	case *kmsg.DescribeTopicPartitionsResponse:
		v.presentPartitions(resp)
	case *kmsg.DescribeClusterResponse:
		v.presentCluster(resp)
	case *kmsg.FindCoordinatorResponse:
		presentCoordinators(a, v.coordinator)
	case *kmsg.ListPartitionReassignmentsResponse:
		for _, topic := range resp.Topics {
			for _, p := range topic.Partitions {
				v.virtualise(&topic.Topic, p.Partition, nil, p.Replicas, p.AddingReplicas, p.RemovingReplicas)
			}
		}
	case *kmsg.DescribeLogDirsResponse:
		v.labelLogDirs(a)
	case *kmsg.DescribeConfigsResponse:
		v.maskConfigs(a)
	case *kmsg.CreateTopicsResponse:
		v.maskNewTopics(resp)
	case *kmsg.ListConfigResourcesResponse:
		v.listResources(resp)
	}
	scrub(a.Response, func(message string, code int16) *string {
		if a.MadeUp || !brokerID.MatchString(message) && !v.cluster.namesHost(message) {
			return &message
		}
		if err := kerr.TypedErrorForCode(code); err != nil {
			return &err.Description
		}
		return nil
	})
}

// brokerID matches the ways in which brokers write ids: "broker 3",
// "nodeId=3", "Replicas [1, 2]", "ISR Set(1)".
var brokerID = regexp.MustCompile(`(?i)\b(broker|node|replica|controller|leader|voter|isr)s?[ ._]?(ids?)?(\W{1,4}(set|list))?\W{1,4}\d`)

func (v *virtualView) presentMetadata(resp *kmsg.MetadataResponse) {
	resp.Brokers = nil
	for _, b := range v.brokers() {
		resp.Brokers = append(resp.Brokers, kmsg.MetadataResponseBroker{NodeID: b.ID, Host: b.Host, Port: b.Port, Rack: wire.Optional(b.Rack)})
	}
	resp.ControllerID = resp.Brokers[0].NodeID
	for _, topic := range resp.Topics {
		for i := range topic.Partitions {
			p := &topic.Partitions[i]
			v.virtualise(topic.Topic, p.Partition, &p.Leader, p.Replicas, p.ISR)
			p.OfflineReplicas = nil
		}
	}
}

func (v *virtualView) presentPartitions(resp *kmsg.DescribeTopicPartitionsResponse) {
	for _, topic := range resp.Topics {
		for i := range topic.Partitions {
			p := &topic.Partitions[i]
			v.virtualise(topic.Topic, p.Partition, &p.LeaderID, p.Replicas, p.ISR)
			// These are not made nil, for null says that the cluster lacks the feature.
			p.OfflineReplicas, p.EligibleLeaderReplicas, p.LastKnownELR = nil, p.EligibleLeaderReplicas[:0], p.LastKnownELR[:0]
		}
	}
}

// virtualise replaces a partition's leader, if it has one, and each of its
// replicas. Lists keep their length, so tools still show the true replication.
func (v *virtualView) virtualise(topic *string, partition int32, leader *int32, replicas ...[]int32) {
	p := wire.TopicPartition{Topic: wire.Topic{Name: wire.Text(topic)}, Partition: partition}
	if leader != nil && *leader >= 0 {
		*leader = v.Leader(p, *leader).ID
	}
	for _, ids := range replicas {
		for i, id := range ids {
			ids[i] = v.Leader(p, id).ID
		}
	}
}

func (v *virtualView) presentCluster(resp *kmsg.DescribeClusterResponse) {
	resp.Brokers, resp.ControllerID = nil, -1
	if resp.ErrorCode != 0 {
		return
	}
	for _, b := range v.brokers() {
		resp.Brokers = append(resp.Brokers, kmsg.DescribeClusterResponseBroker{NodeID: b.ID, Host: b.Host, Port: b.Port, Rack: wire.Optional(b.Rack)})
	}
	resp.ControllerID = resp.Brokers[0].NodeID
}

// labelLogDirs keeps apart the equal paths of different brokers, since Java
// indexes directories by path. A label counts the brokers, and gives away no id.
func (v *virtualView) labelLogDirs(a api.Answer) {
	resp, label := a.Response.(*kmsg.DescribeLogDirsResponse), "/culvert"
	if a.Broker != topology.NoBroker {
		position, _ := slices.BinarySearch(v.cluster.topology.Snapshot().Listed(), a.Broker)
		label = fmt.Sprint(label, "-", position+1)
	}
	if a.MadeUp {
		// A failure shows as a bad disk does, which keeps the other brokers'
		// directories. Java would take an empty list for a lack of permission.
		dir := kmsg.NewDescribeLogDirsResponseDir()
		dir.ErrorCode, resp.ErrorCode = resp.ErrorCode, 0
		resp.Dirs = append(resp.Dirs, dir)
	}
	for i := range resp.Dirs {
		resp.Dirs[i].Dir = path.Join(label, resp.Dirs[i].Dir)
	}
}
