package filter

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/api"
	"culvert/internal/kafka/wire"
	"culvert/internal/observe"
	"culvert/internal/rule"
)

// This file applies rules to the APIs that list topics or groups. A broker gives
// an error for what was asked for by name and is denied, and leaves out the rest.

func isListing(req kmsg.Request) bool {
	switch req.(type) {
	case *kmsg.MetadataRequest, *kmsg.DescribeTopicPartitionsRequest, *kmsg.ListGroupsRequest:
		return true
	default:
		return false
	}
}

func topicPart(name *string, id [16]byte) api.Part {
	return api.Part{TopicPartition: wire.TopicPartition{Topic: wire.Topic{Name: wire.Text(name), ID: id}, Partition: -1}}
}

func (t *trial) refuseListed() api.Failure {
	switch req := t.request.Decoded.(type) {
	case *kmsg.MetadataRequest:
		t.refuseMetadata(req)
	case *kmsg.DescribeTopicPartitionsRequest:
		t.later(func() { t.editDescribedTopics(len(req.Topics) > 0) })
	default:
		t.later(t.hideGroups)
		return t.judge(t.request.Parts[0])
	}
	return api.Failure{}
}

func (t *trial) hides(topic *string) bool {
	return t.docket.Denial(rule.Part{Topic: wire.Text(topic)}) != nil
}

// refuseMetadata keeps refused names from the broker, which might create them.
// The name of an id is known only with the answer.
func (t *trial) refuseMetadata(req *kmsg.MetadataRequest) {
	var refused []kmsg.MetadataResponseTopic
	failed := func(name *string, id [16]byte, f api.Failure) kmsg.MetadataResponseTopic {
		topic := kmsg.NewMetadataResponseTopic()
		topic.Topic, topic.TopicID, topic.ErrorCode = name, id, f.Code
		return topic
	}
	named := len(req.Topics) > 0
	req.Topics = slices.DeleteFunc(req.Topics, func(topic kmsg.MetadataRequestTopic) bool {
		var f api.Failure
		if topic.TopicID == [16]byte{} {
			f = t.judge(topicPart(topic.Topic, topic.TopicID))
		}
		if f.Code != 0 {
			refused = append(refused, failed(topic.Topic, topic.TopicID, f))
		}
		return f.Code != 0
	})
	emptied := named && len(req.Topics) == 0 // In version 0 that asks for all.
	t.later(func() {
		resp, answered := t.request.Response.(*kmsg.MetadataResponse)
		if !answered {
			return
		}
		resp.Topics = slices.DeleteFunc(resp.Topics, func(topic kmsg.MetadataResponseTopic) bool { return emptied || !named && t.hides(topic.Topic) })
		for i, topic := range resp.Topics {
			f := t.judgeNamed(topic.Topic)
			if named && f.Code != 0 {
				resp.Topics[i] = failed(nil, topic.TopicID, f)
			}
		}
		resp.Topics = append(resp.Topics, refused...)
		for _, topic := range resp.Topics {
			t.noteCode(topic.ErrorCode)
		}
		t.showDown(resp, named)
	})
}

func (t *trial) judgeNamed(topic *string) api.Failure {
	if wire.Text(topic) == "" {
		return api.Failure{}
	}
	return t.judge(topicPart(topic, [16]byte{}))
}

// noteCode gives the request its first error code, which no broker has given.
func (t *trial) noteCode(code int16) {
	if t.request.Code == 0 {
		t.request.Code = code
	}
}

func (t *trial) editDescribedTopics(named bool) {
	resp, answered := t.request.Response.(*kmsg.DescribeTopicPartitionsResponse)
	if !answered {
		return
	}
	resp.Topics = slices.DeleteFunc(resp.Topics, func(topic kmsg.DescribeTopicPartitionsResponseTopic) bool { return !named && t.hides(topic.Topic) })
	for i, topic := range resp.Topics {
		f := t.judgeNamed(topic.Topic)
		if f.Code != 0 {
			resp.Topics[i] = kmsg.NewDescribeTopicPartitionsResponseTopic()
			resp.Topics[i].Topic, resp.Topics[i].ErrorCode = topic.Topic, f.Code
			t.noteCode(f.Code)
		}
	}
}

func (t *trial) hideGroups() {
	if resp, answered := t.request.Response.(*kmsg.ListGroupsResponse); answered {
		resp.Groups = slices.DeleteFunc(resp.Groups, func(g kmsg.ListGroupsResponseGroup) bool { return t.docket.Denial(rule.Part{Group: g.Group}) != nil })
	}
}

// showDown describes the brokers that a rehearsal has down as a cluster does that
// has lost them and has no other replica to elect.
func (t *trial) showDown(resp *kmsg.MetadataResponse, named bool) {
	downBy := func(topic string, broker int32) *rule.RequestRule {
		for _, r := range t.docket {
			// A broker that is down only now and then stays listed.
			if r.Fault.Down && r.Steady() && r.SelectsPart(rule.Part{Topic: topic, Broker: brokerName(broker)}) {
				return r
			}
		}
		return nil
	}
	isDown := func(topic string, broker int32) bool { return downBy(topic, broker) != nil }
	for _, topic := range resp.Topics {
		name := wire.Text(topic.Topic)
		for i := range topic.Partitions {
			p := &topic.Partitions[i]
			target := api.Target{Route: api.Leader, TopicPartition: wire.TopicPartition{Topic: wire.Topic{Name: name}, Partition: p.Partition}}
			if by := downBy(name, t.Directory.BrokerOf(target)); by != nil {
				p.Leader, p.ErrorCode = -1, kerr.LeaderNotAvailable.Code
				t.reportLeaderless(by, name, named)
			}
		}
	}
	up := slices.DeleteFunc(slices.Clone(resp.Brokers), func(b kmsg.MetadataResponseBroker) bool { return isDown("", b.NodeID) })
	if t.request.Client.View.Real() && len(up) > 0 {
		resp.Brokers = up
		if isDown("", resp.ControllerID) {
			resp.ControllerID = up[0].NodeID
		}
	}
}

// reportLeaderless counts a rule once for an answer. A client that finds no leader
// sends nothing that the rule could strike, so this may be the only sign of its harm.
func (t *trial) reportLeaderless(by *rule.RequestRule, topic string, named bool) {
	if slices.Contains(t.blanking, by) {
		return
	}
	t.blanking = append(t.blanking, by)
	if !slices.Contains(t.struck, by) {
		by.Strike()
	}
	if named {
		t.report(observe.Rehearsed, by, rule.Part{Topic: topic}, t.live.Harm(by))
	} else {
		t.report(observe.Rehearsed, by, rule.Part{}, nil) // The client may need none of these topics.
	}
}
