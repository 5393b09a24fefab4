package share

import (
	"cmp"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/wire"
)

// unacknowledged is the code for acknowledgements whose session is gone. It makes
// clients report them as failed instead of trying again.
var unacknowledged = kerr.NotLeaderForPartition.Code

// acknowledge sends a request's acknowledgements to the brokers that delivered
// the records, and passes a close on to all. They travel as ShareAcknowledge
// even when they came with a ShareFetch, since that broker may get no fetch now.
func (s *Server) acknowledge(c *call) {
	due := map[*link][]wire.TopicPartition{}
	if c.epoch == closing {
		for _, l := range c.session.links {
			due[l] = nil
		}
	}
	for _, p := range c.named {
		if _, acknowledged := c.batches[p]; !acknowledged || c.results[p] != nil {
			continue
		}
		c.result(p).AcknowledgeErrorCode = unacknowledged // This stands until a broker says otherwise.
		leader, _ := s.Topology.Leader(p)
		if l := cmp.Or(c.session.delivered[p], c.session.links[leader.ID]); l != nil {
			due[l] = append(due[l], p)
			if slices.ContainsFunc(c.batches[p], func(b batch) bool { return settles(b, l.unsettled[p]) }) {
				delete(l.unsettled, p)
			}
		}
	}
	for l, partitions := range due {
		if !l.isOpen(s.Pool) {
			continue
		}
		req := acknowledgement(c, l, partitions, c.batches)
		req.IsRenewAck = c.renews
		if c.epoch == closing {
			req.ShareSessionEpoch = closing
		}
		f := s.send(l, req, 0, func(resp kmsg.Response) int16 {
			return s.takeAcknowledged(c, l, partitions, resp.(*kmsg.ShareAcknowledgeResponse))
		})
		f.partitions, c.acks = partitions, append(c.acks, f)
	}
}

// settles reports whether a batch is the last that the client has to say up to an offset.
func settles(b batch, offset int64) bool {
	const renew = 4
	return b.LastOffset >= offset && !slices.Contains(b.AcknowledgeTypes, renew)
}

func acknowledgement(c *call, l *link, partitions []wire.TopicPartition, batches map[wire.TopicPartition][]batch) *kmsg.ShareAcknowledgeRequest {
	req := &kmsg.ShareAcknowledgeRequest{Version: c.api.Version, GroupID: &c.session.group, MemberID: &c.session.id, ShareSessionEpoch: l.advance()}
	byTopic(partitions, func(id [16]byte, numbers []int32) {
		topic := kmsg.ShareAcknowledgeRequestTopic{TopicID: id}
		for _, number := range numbers {
			topic.Partitions = append(topic.Partitions, kmsg.ShareAcknowledgeRequestTopicPartition{
				Partition: number, AcknowledgementBatches: batches[partition(id, number)],
			})
		}
		req.Topics = append(req.Topics, topic)
	})
	return req
}

// takeAcknowledged takes a broker's answer, and returns its first error code.
func (s *Server) takeAcknowledged(c *call, l *link, partitions []wire.TopicPartition, resp *kmsg.ShareAcknowledgeResponse) (firstCode int16) {
	if resp.ErrorCode != 0 {
		l.restart(s.now())
		if !lostSession(resp.ErrorCode) {
			c.setOutcomes(partitions, resp.ErrorCode)
		}
		return resp.ErrorCode
	}
	for _, topic := range resp.Topics {
		for _, outcome := range topic.Partitions {
			firstCode = cmp.Or(firstCode, outcome.ErrorCode)
			if r := c.results[partition(topic.TopicID, outcome.Partition)]; r != nil && len(partitions) > 0 {
				r.AcknowledgeErrorCode, r.AcknowledgeErrorMessage = outcome.ErrorCode, outcome.ErrorMessage
			}
		}
	}
	return firstCode
}

// releaseOf returns the acknowledgements that hand records back.
func releaseOf(got *result) (batches []batch) {
	const release = 2
	for _, acquired := range got.AcquiredRecords {
		batches = append(batches, batch{FirstOffset: acquired.FirstOffset, LastOffset: acquired.LastOffset, AcknowledgeTypes: []int8{release}})
	}
	return batches
}

// release hands back records that the client will not get, so that another
// member need not wait for their lock to run out.
func (s *Server) release(c *call, l *link, batches map[wire.TopicPartition][]batch) {
	maps.DeleteFunc(batches, func(_ wire.TopicPartition, b []batch) bool { return len(b) == 0 })
	if len(batches) > 0 {
		s.send(l, acknowledgement(c, l, slices.Collect(maps.Keys(batches)), batches), 0, func(resp kmsg.Response) int16 {
			return s.takeAcknowledged(c, l, nil, resp.(*kmsg.ShareAcknowledgeResponse))
		})
	}
}

// lostSession tells the codes that are about our session, and not the client's.
func lostSession(code int16) bool {
	return code == kerr.ShareSessionNotFound.Code || code == kerr.InvalidShareSessionEpoch.Code
}
