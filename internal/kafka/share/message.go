package share

import (
	"cmp"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/wire"
)

type (
	batch  = kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch
	result = kmsg.ShareFetchResponseTopicPartition
)

// member names a session.
type member struct{ group, id string }

// request is a ShareFetch or a ShareAcknowledge.
type request struct {
	member
	epoch            int32
	named, forgotten []wire.TopicPartition
	batches          map[wire.TopicPartition][]batch
	renews           bool
	// fetch is nil for a request that acquires nothing.
	fetch *kmsg.ShareFetchRequest
	wait  time.Duration
}

func partition(topic [16]byte, number int32) wire.TopicPartition {
	return wire.TopicPartition{Topic: wire.Topic{ID: topic}, Partition: number}
}

func read(decoded kmsg.Request) request {
	r := request{batches: map[wire.TopicPartition][]batch{}}
	switch req := decoded.(type) {
	case *kmsg.ShareAcknowledgeRequest:
		r.member, r.epoch, r.renews = member{wire.Text(req.GroupID), wire.Text(req.MemberID)}, req.ShareSessionEpoch, req.IsRenewAck
		for _, topic := range req.Topics {
			for _, p := range topic.Partitions {
				name := partition(topic.TopicID, p.Partition)
				r.named, r.batches[name] = append(r.named, name), append(r.batches[name], p.AcknowledgementBatches...)
			}
		}
	case *kmsg.ShareFetchRequest:
		r.member, r.epoch, r.renews = member{wire.Text(req.GroupID), wire.Text(req.MemberID)}, req.ShareSessionEpoch, req.IsRenewAck
		r.fetch, r.wait = req, min(wire.Millis(req.MaxWaitMillis), maxWait)
		for _, topic := range req.Topics {
			for _, p := range topic.Partitions {
				name := partition(topic.TopicID, p.Partition)
				r.named = append(r.named, name)
				for _, b := range p.AcknowledgementBatches {
					r.batches[name] = append(r.batches[name], batch(b))
				}
			}
		}
		for _, topic := range req.ForgottenTopicsData {
			for _, number := range topic.Partitions {
				r.forgotten = append(r.forgotten, partition(topic.TopicID, number))
			}
		}
	}
	return r
}

// byTopic calls add once for each topic, with its partitions in their order.
func byTopic(partitions []wire.TopicPartition, add func(topic [16]byte, numbers []int32)) {
	var topics [][16]byte
	numbers := map[[16]byte][]int32{}
	for _, p := range partitions {
		if numbers[p.Topic.ID] == nil {
			topics = append(topics, p.Topic.ID)
		}
		numbers[p.Topic.ID] = append(numbers[p.Topic.ID], p.Partition)
	}
	for _, topic := range topics {
		add(topic, numbers[topic])
	}
}

// answer gathers what the client will be told.
type answer struct {
	api wire.API
	// code refuses the request. So does refusal, a broker's, unless that would
	// hide records or the outcome of an acknowledgement.
	code, refusal int16
	order         []wire.TopicPartition
	results       map[wire.TopicPartition]*result
	endpoints     []wire.Endpoint // Its leader hints lead to these.
	records       int64
	hasRecords    bool
	hasErrors     bool // The client must act on one at once.
}

func (a *answer) fail(p wire.TopicPartition, code int16) {
	a.result(p).ErrorCode, a.hasErrors = code, true
}

// redirect answers for a partition as a broker does that has lost it.
func (a *answer) redirect(p wire.TopicPartition, to wire.Endpoint, epoch int32) {
	a.fail(p, kerr.NotLeaderForPartition.Code)
	a.result(p).CurrentLeader.LeaderID, a.result(p).CurrentLeader.LeaderEpoch = to.ID, epoch
	a.endpoints = wire.WithEndpoint(a.endpoints, to)
}

// setOutcomes gives the acknowledgements of some partitions one code.
func (a *answer) setOutcomes(partitions []wire.TopicPartition, code int16) {
	for _, p := range partitions {
		a.result(p).AcknowledgeErrorCode = code
	}
}

func (a *answer) result(p wire.TopicPartition) *result {
	if a.results[p] == nil {
		if a.results == nil {
			a.results = map[wire.TopicPartition]*result{}
		}
		r := &result{Partition: p.Partition, Records: []byte{}}
		r.CurrentLeader.LeaderID, r.CurrentLeader.LeaderEpoch = wire.NoLeader.ID, wire.NoLeader.Epoch
		a.order, a.results[p] = append(a.order, p), r
	}
	return a.results[p]
}

// encode returns the response and its first error code.
func (a *answer) encode(lockMillis, throttleMillis int32) (kmsg.Response, int16) {
	if len(a.order) == 0 {
		a.code = cmp.Or(a.code, a.refusal)
	}
	first := a.code
	fetched := &kmsg.ShareFetchResponse{Version: a.api.Version, ThrottleMillis: throttleMillis, ErrorCode: a.code, AcquisitionLockTimeoutMillis: lockMillis}
	acknowledged := &kmsg.ShareAcknowledgeResponse{Version: a.api.Version, ThrottleMillis: throttleMillis, ErrorCode: a.code, AcquisitionLockTimeoutMillis: lockMillis}
	byTopic(a.order, func(id [16]byte, numbers []int32) {
		records, outcomes := kmsg.ShareFetchResponseTopic{TopicID: id}, kmsg.ShareAcknowledgeResponseTopic{TopicID: id}
		for _, number := range numbers {
			r := a.results[partition(id, number)]
			first = cmp.Or(first, r.ErrorCode, r.AcknowledgeErrorCode)
			records.Partitions = append(records.Partitions, *r)
			outcomes.Partitions = append(outcomes.Partitions, kmsg.ShareAcknowledgeResponseTopicPartition{
				Partition: number, ErrorCode: r.AcknowledgeErrorCode, ErrorMessage: r.AcknowledgeErrorMessage,
				CurrentLeader: kmsg.ShareAcknowledgeResponseTopicPartitionCurrentLeader(r.CurrentLeader),
			})
		}
		fetched.Topics, acknowledged.Topics = append(fetched.Topics, records), append(acknowledged.Topics, outcomes)
	})
	for _, e := range a.endpoints {
		fetched.NodeEndpoints = append(fetched.NodeEndpoints, kmsg.ShareFetchResponseNodeEndpoint{NodeID: e.ID, Host: e.Host, Port: e.Port, Rack: wire.Optional(e.Rack)})
	}
	if a.api.Key == acknowledged.Key() {
		return acknowledged, first
	}
	return fetched, first
}
