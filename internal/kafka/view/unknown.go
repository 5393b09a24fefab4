package view

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/api"
	"culvert/internal/kafka/wire"
)

// noneListed fails a request for every broker while none is known.
func noneListed(req kmsg.Request) api.Addressees {
	return api.Addressees{Refusal: api.Failure{Code: api.Lookup(req.Key()).Down.Unsent}}
}

// forUnknownBroker answers a request that a client sends to one of several ids
// at one address, without saying which. Nothing may be lost, no size counted
// twice, and nothing of one broker pass as another's.
func (c *Cluster) forUnknownBroker(req kmsg.Request, listed []int32) api.Addressees {
	switch req := req.(type) {
	case *kmsg.ListGroupsRequest, *kmsg.ListTransactionsRequest:
		return api.Addressees{Brokers: listed}
	case *kmsg.DescribeLogDirsRequest:
		if req.Topics != nil {
			return api.Addressees{Brokers: listed, Join: c.commonDirs}
		}
	}
	c.clientLog.Warn("refused a request for one broker, since the client has not said which", "api", kmsg.NameForKey(req.Key()), "remedy", unknownBrokerRemedy)
	return api.Addressees{Refusal: api.Failure{Code: kerr.InvalidRequest.Code}}
}

const unknownBrokerRemedy = "give each broker its own address, with --name-per-broker or --port-per-broker; --broker-ids one also lists every log directory once"

// replica is where a broker keeps one partition.
type replica struct {
	wire.TopicPartition
	dir    string
	future bool
}

// commonDirs keeps of the answers for named partitions what is true whichever
// broker was meant: the replicas that all of them have in the same directory.
// Kafka's reassignment tool does without the others.
func (c *Cluster) commonDirs(responses []kmsg.Response) kmsg.Response {
	copies := map[replica][]kmsg.DescribeLogDirsResponseDirTopicPartition{}
	each := func(dir *kmsg.DescribeLogDirsResponseDir, topic string, p kmsg.DescribeLogDirsResponseDirTopicPartition) replica {
		return replica{wire.TopicPartition{Topic: wire.Topic{Name: topic}, Partition: p.Partition}, dir.Dir, p.IsFuture}
	}
	for _, resp := range responses {
		for _, dir := range resp.(*kmsg.DescribeLogDirsResponse).Dirs {
			for _, topic := range dir.Topics {
				for _, p := range topic.Partitions {
					copies[each(&dir, topic.Topic, p)] = append(copies[each(&dir, topic.Topic, p)], p)
				}
			}
		}
	}
	common, kept := responses[0].(*kmsg.DescribeLogDirsResponse), 0
	for i := range common.Dirs {
		dir := &common.Dirs[i]
		dir.TotalBytes, dir.UsableBytes, dir.IsCordoned = -1, -1, false
		for j := range dir.Topics {
			topic := &dir.Topics[j]
			all := topic.Partitions
			topic.Partitions = nil
			for _, p := range all {
				if found := copies[each(dir, topic.Topic, p)]; len(found) == len(responses) {
					topic.Partitions, kept = append(topic.Partitions, agreed(found)), kept+1
				}
			}
		}
		dir.Topics = slices.DeleteFunc(dir.Topics, func(t kmsg.DescribeLogDirsResponseDirTopic) bool { return len(t.Partitions) == 0 })
	}
	common.Dirs = slices.DeleteFunc(common.Dirs, func(d kmsg.DescribeLogDirsResponseDir) bool { return len(d.Topics) == 0 })
	if kept < len(copies) {
		c.clientLog.Warn("left out log directories that differ between brokers, since the client has not said which it means",
			"api", kmsg.NameForKey(common.Key()), "remedy", unknownBrokerRemedy)
	}
	if len(common.Dirs) == 0 && common.ErrorCode == 0 {
		common.ErrorCode = kerr.InvalidRequest.Code // Java would take an empty list for a lack of permission.
	}
	return common
}

// agreed returns the first copy, with -1 for each number on which they differ.
func agreed(copies []kmsg.DescribeLogDirsResponseDirTopicPartition) kmsg.DescribeLogDirsResponseDirTopicPartition {
	first := copies[0]
	for _, p := range copies {
		if p.Size != first.Size {
			first.Size = -1
		}
		if p.OffsetLag != first.OffsetLag {
			first.OffsetLag = -1
		}
	}
	return first
}
