package relay

import (
	"cmp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/api"
	"culvert/internal/kafka/upstream"
	"culvert/internal/kafka/wire"
)

// This file holds a pinned client's polls to the listener's rules, although their
// sessions are the broker's.

// Partitions returns those that a Fetch names.
func (*Relay) Partitions(req *wire.FetchRequest) (partitions []wire.TopicPartition) {
	for _, p := range req.Partitions {
		partitions = append(partitions, p.TopicPartition)
	}
	return partitions
}

// SharedPartitions returns the group of a share consumer's request, and the
// partitions that it acknowledges or would read.
func (r *Relay) SharedPartitions(decoded kmsg.Request) (group string, partitions []wire.TopicPartition) {
	return r.shares.Partitions(decoded)
}

// withhold takes the refused partitions out of a Fetch, and returns their errors.
// While rules apply there is no session, which could read what no request names.
// A Fetch that relies on one may not go, and its client then names them all.
func withhold(request *api.Request, req *wire.FetchRequest) (refused []wire.Fetched, mayGo bool) {
	const noSession = -1
	if request.Refused == nil {
		return nil, true
	}
	for _, p := range req.Partitions {
		if code := request.Refused[p.TopicPartition]; code != 0 {
			refused = append(refused, wire.Nothing(p.TopicPartition, code, wire.NoWatermarks))
			req.MaxWaitMillis = 0 // A broker answers an error at once too.
		}
	}
	req.Partitions = slices.DeleteFunc(req.Partitions, func(p wire.FetchPartition) bool { return request.Refused[p.TopicPartition] != 0 })
	mayGo, req.SessionEpoch = req.SessionEpoch <= 0, noSession
	return refused, mayGo
}

// refuseShared answers a share consumer with the errors alone. The broker misses
// an epoch by that, and so has the client begin a new session.
func refuseShared(request *api.Request) {
	var first int16
	polled := kmsg.ShareFetchResponse{Version: request.Version}
	for p, code := range request.Refused {
		entry := kmsg.NewShareFetchResponseTopicPartition()
		entry.Partition, entry.ErrorCode, entry.AcknowledgeErrorCode, entry.Records = p.Partition, code, code, []byte{}
		polled.Topics = append(polled.Topics, kmsg.ShareFetchResponseTopic{TopicID: p.Topic.ID, Partitions: []kmsg.ShareFetchResponseTopicPartition{entry}})
		first = cmp.Or(first, code)
	}
	request.Response = &polled
	if request.Key == kmsg.ShareAcknowledge.Int16() {
		request.Response = &kmsg.ShareAcknowledgeResponse{Version: request.Version, ErrorCode: first}
	}
	request.Done(first)
}

// LookUpNames asks the broker for the names of the topics that targets give by id,
// and returns what tells when that is over.
func (r *Relay) LookUpNames(targets []api.Target) (over func() bool) {
	const firstByID = 12
	req := &kmsg.MetadataRequest{Version: firstByID}
	for _, target := range targets {
		if r.Topology.TopicName(target.Topic) == "" && target.Topic.ID != [16]byte{} {
			req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{TopicID: target.Topic.ID})
		}
	}
	if len(req.Topics) == 0 || r.lost != nil {
		return func() bool { return true }
	}
	l := &lookup{relay: r}
	l.API, l.Limit, l.Handler = wire.APIOf(req), wire.LoginTime, l
	l.Message = wire.NewRequest(l.API, r.Client.ClientID)
	l.Message.B = req.AppendTo(l.Message.B)
	r.lane.Send(&l.Request)
	return func() bool { return l.over }
}

// lookup is a request of Culvert's own.
type lookup struct {
	upstream.Request
	relay *Relay
	over  bool
}

// Answered implements upstream.Handler.
func (l *lookup) Answered(body wire.Body) (time.Duration, error) {
	l.over = true
	resp, err := body.DecodeResponse()
	if err != nil {
		return 0, err
	}
	return 0, l.relay.Learn(api.Answer{Broker: l.relay.Broker(), Response: resp})
}

// Lost implements upstream.Handler.
func (l *lookup) Lost(upstream.Loss) { l.over = true }
