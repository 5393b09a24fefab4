package api

import (
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/virtual"
	"culvert/internal/kafka/wire"
)

var errNoMetadata = errors.New("no broker answers, and this request has no error code to say so")

var _ = define(kmsg.Metadata, rules{
	Max: 13, Route: Any, Down: down(kerr.LeaderNotAvailable, nil), Repeatable: always, ReadOnly: allowed,
	Layout:  whole(eachTopicOrID),
	Prepare: createNoTopics, Rewrite: rewriteMetadata, Refine: refineMetadata,
	Note: "Brokers, controller, leaders, replicas and ISR become virtual; offline replicas are dropped. Read-only, it creates no topic.",
})

// mustListAll tells a request that a read-only listener cannot pass on: before
// version 4, to name a topic is to create it.
func mustListAll(env *Env, req *kmsg.MetadataRequest) bool {
	return env.ReadOnly && req.Version < 4 && len(req.Topics) > 0
}

func createNoTopics(env *Env, _ Target, request kmsg.Request) kmsg.Request {
	req := *request.(*kmsg.MetadataRequest)
	if mustListAll(env, &req) {
		req.Topics = nil
	}
	req.AllowAutoTopicCreation = req.AllowAutoTopicCreation && !env.ReadOnly
	return &req
}

func rewriteMetadata(x exchange) error {
	req, resp := x.request.(*kmsg.MetadataRequest), x.response.(*kmsg.MetadataResponse)
	if resp.ErrorCode == kerr.RebootstrapRequired.Code {
		return kerr.RebootstrapRequired // meant for us; the client's bootstrap list is fine
	}
	if err := x.Topology.LearnMetadata(x.broker, resp); err != nil {
		return err
	}
	if mustListAll(x.Env, req) {
		resp.Topics = pickTopics(req, resp.Topics)
	}
	listBrokers(x.View, resp)
	for _, topic := range resp.Topics {
		for i := range topic.Partitions {
			p := &topic.Partitions[i]
			virtualise(x.View, topic.Topic, p.Partition, &p.Leader, p.Replicas, p.ISR)
			p.OfflineReplicas = nil
		}
	}
	return nil
}

func pickTopics(req *kmsg.MetadataRequest, all []kmsg.MetadataResponseTopic) (picked []kmsg.MetadataResponseTopic) {
	missing := map[string]bool{}
	for _, topic := range req.Topics {
		missing[wire.Text(topic.Topic)] = true
	}
	picked = slices.DeleteFunc(all, func(topic kmsg.MetadataResponseTopic) bool { return !missing[wire.Text(topic.Topic)] })
	for _, topic := range picked {
		delete(missing, wire.Text(topic.Topic))
	}
	for _, topic := range req.Topics {
		if missing[wire.Text(topic.Topic)] {
			delete(missing, wire.Text(topic.Topic))
			picked = append(picked, kmsg.MetadataResponseTopic{Topic: topic.Topic, ErrorCode: kerr.UnknownTopicOrPartition.Code})
		}
	}
	return picked
}

// refineMetadata closes where an answer would say that there are no topics.
func refineMetadata(x exchange, _ int16) error {
	resp := x.response.(*kmsg.MetadataResponse)
	if len(resp.Topics) == 0 {
		return errNoMetadata
	}
	resp.ErrorCode, resp.ClusterID = 0, optional(x.Topology.Snapshot().ClusterID)
	listBrokers(x.View, resp)
	return nil
}

func listBrokers(view *virtual.View, resp *kmsg.MetadataResponse) {
	resp.Brokers = nil
	for _, b := range view.Brokers() {
		resp.Brokers = append(resp.Brokers, kmsg.MetadataResponseBroker{NodeID: b.ID, Host: b.Host, Port: b.Port, Rack: optional(b.Rack)})
	}
	resp.ControllerID = resp.Brokers[0].NodeID
}

// virtualise replaces a partition's leader, if it has one, and each of its
// replicas. Lists keep their length, so tools still show the true replication.
func virtualise(view *virtual.View, topic *string, partition int32, leader *int32, replicas ...[]int32) {
	p := wire.TopicPartition{Topic: wire.Topic{Name: wire.Text(topic)}, Partition: partition}
	if leader != nil && *leader >= 0 {
		*leader = view.Leader(p, *leader).ID
	}
	for _, ids := range replicas {
		for i, id := range ids {
			ids[i] = view.Leader(p, id).ID
		}
	}
}

var _ = define(kmsg.FindCoordinator, rules{
	Max: 6, Route: Any, Down: down(kerr.CoordinatorNotAvailable, nil), Repeatable: always, ReadOnly: allowed,
	Layout:  whole(each("CoordinatorKeys>Coordinators", "Key")).below(4, whole()),
	Rewrite: rewriteCoordinators,
	Note:    "Coordinators become virtual.",
})

func rewriteCoordinators(x exchange) error {
	req, resp := x.request.(*kmsg.FindCoordinatorRequest), x.response.(*kmsg.FindCoordinatorResponse)
	x.Topology.LearnCoordinators(req, resp)
	standIn := func(key string, id int32, code int16) (int32, string, int32) {
		if id < 0 || code != 0 {
			return -1, "", -1
		}
		at := x.View.Coordinator(key, id)
		return at.ID, at.Host, at.Port
	}
	resp.NodeID, resp.Host, resp.Port = standIn(req.CoordinatorKey, resp.NodeID, resp.ErrorCode)
	for i := range resp.Coordinators {
		c := &resp.Coordinators[i]
		c.NodeID, c.Host, c.Port = standIn(c.Key, c.NodeID, c.ErrorCode)
	}
	return nil
}

var _ = define(kmsg.DescribeCluster, rules{
	Max: 2, Route: Any, Down: noAnswer, Repeatable: always, ReadOnly: allowed,
	Rewrite: rewriteCluster,
	Note:    "Brokers and controller become virtual.",
})

func rewriteCluster(x exchange) error {
	resp := x.response.(*kmsg.DescribeClusterResponse)
	if resp.Brokers, resp.ControllerID = nil, -1; resp.ErrorCode != 0 {
		return nil
	}
	for _, b := range x.View.Brokers() {
		resp.Brokers = append(resp.Brokers, kmsg.DescribeClusterResponseBroker{NodeID: b.ID, Host: b.Host, Port: b.Port, Rack: optional(b.Rack)})
	}
	resp.ControllerID = resp.Brokers[0].NodeID
	return nil
}

var _ = define(kmsg.DescribeTopicPartitions, rules{
	Max: 0, Route: Any, Down: down(kerr.LeaderNotAvailable, nil), Repeatable: always, ReadOnly: allowed,
	Rewrite: rewriteTopicPartitions, Refine: func(exchange, int16) error { return errNoMetadata },
	Note: "Leaders, replicas and ISR become virtual; offline and eligible replicas are dropped. With no broker, the connection is closed.",
})

func rewriteTopicPartitions(x exchange) error {
	for _, topic := range x.response.(*kmsg.DescribeTopicPartitionsResponse).Topics {
		for i := range topic.Partitions {
			p := &topic.Partitions[i]
			virtualise(x.View, topic.Topic, p.Partition, &p.LeaderID, p.Replicas, p.ISR)
			// Not nil, for null says that the cluster lacks the feature.
			p.OfflineReplicas, p.EligibleLeaderReplicas, p.LastKnownELR = nil, p.EligibleLeaderReplicas[:0], p.LastKnownELR[:0]
		}
	}
	return nil
}

func optional(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}
