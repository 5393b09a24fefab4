package share

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/wire"
)

// unacknowledged is the code for acknowledgements whose session is gone. It makes
// clients report them as failed instead of trying again.
var unacknowledged = kerr.NotLeaderForPartition.Code

// acknowledge sends a request's acknowledgements to the brokers that delivered
// the records, and passes a close on to all. They travel as ShareAcknowledge
// even when they came with a ShareFetch, since a round may pass a broker over.
func (s *Server) acknowledge(c *call) {
	due := map[*link][]wire.TopicPartition{}
	if c.epoch == closing {
		for _, l := range c.session.links {
			due[l] = nil
		}
	}
	for _, p := range c.named {
		if _, acknowledged := c.acks[p]; !acknowledged || c.results[p] != nil {
			continue
		}
		c.result(p).AcknowledgeErrorCode = unacknowledged // until a broker says otherwise
		leader, _ := s.pool.Topology.Leader(p)
		if l := cmp.Or(c.session.delivered[p], c.session.links[leader.ID]); l != nil {
			due[l] = append(due[l], p)
		}
	}
	for l, partitions := range due {
		if l.isOpen(s.pool) {
			s.send(c, l, acknowledgement(c, l, partitions), 0, func(resp kmsg.Response) {
				if resp != nil {
					s.acknowledged(c, l, partitions, resp.(*kmsg.ShareAcknowledgeResponse))
				}
			})
		}
	}
	if c.epoch == closing || c.renews {
		c.fetch = nil
	}
}

func acknowledgement(c *call, l *link, partitions []wire.TopicPartition) kmsg.Request {
	req := &kmsg.ShareAcknowledgeRequest{
		Version: c.api.Version, GroupID: &c.session.group, MemberID: &c.session.id, ShareSessionEpoch: l.advance(), IsRenewAck: c.renews,
	}
	if c.epoch == closing {
		req.ShareSessionEpoch = closing
	}
	byTopic(partitions, func(id [16]byte, numbers []int32) {
		topic := kmsg.ShareAcknowledgeRequestTopic{TopicID: id}
		for _, number := range numbers {
			topic.Partitions = append(topic.Partitions, kmsg.ShareAcknowledgeRequestTopicPartition{
				Partition: number, AcknowledgementBatches: c.acks[partition(id, number)],
			})
		}
		req.Topics = append(req.Topics, topic)
	})
	return req
}

func (s *Server) acknowledged(c *call, l *link, partitions []wire.TopicPartition, resp *kmsg.ShareAcknowledgeResponse) {
	if resp.ErrorCode != 0 {
		s.broken(l)
		for _, p := range partitions {
			if !lostSession(resp.ErrorCode) {
				c.results[p].AcknowledgeErrorCode = resp.ErrorCode
			}
		}
		return
	}
	for _, topic := range resp.Topics {
		for _, outcome := range topic.Partitions {
			if r := c.results[partition(topic.TopicID, outcome.Partition)]; r != nil {
				r.AcknowledgeErrorCode, r.AcknowledgeErrorMessage = outcome.ErrorCode, outcome.ErrorMessage
			}
		}
	}
}

// lostSession tells the codes that are about our session, and not the client's.
func lostSession(code int16) bool {
	return code == kerr.ShareSessionNotFound.Code || code == kerr.InvalidShareSessionEpoch.Code
}
