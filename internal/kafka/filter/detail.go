package filter

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"culvert/internal/kafka/api"
	"culvert/internal/observe"
)

// detail gathers what the access log and the usage metrics ask about a request.
type detail struct{ *Connection }

func (f *detail) Prepare(r *api.Request) Need {
	if !f.Observer.WantsDetail() {
		return Nothing
	}
	r.Detail = &observe.Detail{BytesIn: r.Frame.Len()}
	return Parts
}

func (f *detail) Request(r *api.Request) api.Failure {
	if r.Detail != nil {
		// Of what a read-only listener refuses, records and transactions are daily work.
		policy := r.Descriptor.ReadOnly
		r.Detail.Change = !r.Descriptor.Scanned && policy.Code != kerr.TransactionalIDAuthorizationFailed.Code && policy.When.Holds(r.Decoded)
	}
	return api.Failure{}
}

// Response gives the names, since on the way Culvert has learnt those of the ids.
func (f *detail) Response(r *api.Request) {
	d := r.Detail
	if d == nil {
		return
	}
	for _, p := range r.Parts {
		part := f.describe(r, p)
		d.Topics, d.Groups = appendNew(d.Topics, part.Topic), appendNew(d.Groups, part.Group)
		if r.Broker == observe.ManyBrokers {
			d.Brokers = appendNew(d.Brokers, part.Broker)
		}
	}
	d.Brokers = append(d.Brokers, brokerName(r.Broker))
	for topic, bytes := range r.RecordBytes {
		name := f.Directory.TopicName(topic)
		d.Topics = append(d.Topics, name) // Only the answer names what a session at a broker has read.
		d.AddRecords(name, bytes)
	}
}

// appendNew leaves out the repeats that a topic's partitions make.
func appendNew(names []string, name string) []string {
	if len(names) > 0 && names[len(names)-1] == name {
		return names
	}
	return append(names, name)
}
