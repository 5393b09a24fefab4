package filter

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/api"
	"culvert/internal/kafka/wire"
	"culvert/internal/observe"
)

// readOnly applies each descriptor's ReadOnly policy, and keeps Metadata from
// creating topics.
type readOnly struct {
	observer *observe.Client
	// asked holds the topics of the Metadata requests that were widened to all.
	asked map[*api.Request][]kmsg.MetadataRequestTopic
}

func newReadOnly(observer *observe.Client) *readOnly {
	return &readOnly{observer: observer, asked: map[*api.Request][]kmsg.MetadataRequestTopic{}}
}

func (*readOnly) Prepare(*api.Request) Need { return Nothing }

func (f *readOnly) Request(r *api.Request) api.Failure {
	if policy := r.Descriptor.ReadOnly; policy.When.Holds(r.Decoded) {
		f.observer.Fault(observe.Fault{Kind: observe.ReadOnlyRefused, Detail: r.Name()})
		return api.Failure{Code: policy.Code, Message: "This listener of Culvert is read-only."}
	}
	if metadata, ok := r.Decoded.(*kmsg.MetadataRequest); ok {
		metadata.AllowAutoTopicCreation = false
		if metadata.Version < 4 && len(metadata.Topics) > 0 { // There, to name a topic is to create it.
			f.asked[r], metadata.Topics = metadata.Topics, nil
		}
	}
	return api.Failure{}
}

func (f *readOnly) Response(r *api.Request) {
	asked, widened := f.asked[r]
	delete(f.asked, r)
	if resp, ok := r.Response.(*kmsg.MetadataResponse); ok && widened {
		resp.Topics = pick(asked, resp.Topics)
	}
}

// pick returns the topics that were asked for, with an error for each that does not exist.
func pick(asked []kmsg.MetadataRequestTopic, all []kmsg.MetadataResponseTopic) []kmsg.MetadataResponseTopic {
	missing := map[string]bool{}
	for _, topic := range asked {
		missing[wire.Text(topic.Topic)] = true
	}
	picked := slices.DeleteFunc(all, func(topic kmsg.MetadataResponseTopic) bool { return !missing[wire.Text(topic.Topic)] })
	for _, topic := range picked {
		delete(missing, wire.Text(topic.Topic))
	}
	for _, topic := range asked {
		if missing[wire.Text(topic.Topic)] {
			delete(missing, wire.Text(topic.Topic))
			picked = append(picked, kmsg.MetadataResponseTopic{Topic: topic.Topic, ErrorCode: kerr.UnknownTopicOrPartition.Code})
		}
	}
	return picked
}
