package api

import (
	"net/netip"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/buffer"
	"culvert/internal/clock"
	"culvert/internal/kafka/library"
	"culvert/internal/kafka/wire"
	"culvert/internal/memory"
	"culvert/internal/observe"
)

// Client is who is at the other end of a connection. It changes only between requests.
type Client struct {
	wire.Identity
	Source *netip.AddrPort
	// Principal is whom the client has logged in as, if Culvert can tell.
	Principal string
	Library   library.Library
	View      View
	// Pinned tells that all its requests go to the broker that it means.
	Pinned bool
}

// ClientKey is as near as Culvert can tell which connections belong to one client.
type ClientKey struct {
	host     netip.Addr
	clientID string
}

// Key returns what the connection has in common with its client's others.
func (c *Client) Key() ClientKey { return ClientKey{c.Source.Addr(), c.ClientID} }

// Request is one request of a client, from its frame to its answer. Each stage
// fills in its own fields.
type Request struct {
	// The body's frame is valid until Start returns. Whoever needs it for longer retains it.
	wire.Request
	Client  *Client
	Arrived clock.Instant

	Descriptor *Descriptor
	// Decoded is nil for an API that is Scanned. A filter may edit it.
	Decoded kmsg.Request
	// Parts are listed only for a filter that needs them.
	Parts []Part
	// Refusal is set by a filter, and keeps the request from the brokers. Refused
	// does that to some partitions of a Produce or a poll, each with its code.
	Refusal Failure
	Refused map[wire.TopicPartition]int16
	// Delay is how long a filter has the request held back. With Silence it is
	// dropped, and so are all after it for as long as that reports true.
	Delay   time.Duration
	Silence func() bool
	// Detail and RecordBytes are nil unless the observer wants them.
	Detail      *observe.Detail
	RecordBytes map[wire.Topic]int
	// Plan is set for a Routed request.
	Plan Plan

	// Throttle is how long the client is told to pause, and made to. A filter may raise it.
	Throttle time.Duration
	// Memory pays for the request beyond its frame, and AnswerMemory for the
	// brokers' answers once they are decoded.
	Memory, AnswerMemory memory.Hold

	// Broker is where the request went, in the terms of observe.Request.
	Broker int32
	// Code is the first error code in the answer.
	Code int16
	// Topic is the one that Code is about, in an answer that is not decoded.
	Topic wire.Topic
	// Response is the answer, unless that holds records and stands in Message.
	Response Response
	Message  *buffer.Message
	// Unanswerable, if not nil, closes the connection in the answer's place.
	Unanswerable error
	// Written, if not nil, is called once the answer is on its way to the client.
	Written func()

	// Finished is called by Done. The request's maker sets it.
	Finished   func(*Request)
	isStripped bool
	isDone     bool
}

// Response is the body of an answer, before it is encoded.
type Response interface {
	AppendTo([]byte) []byte
}

// Sender carries requests out. If Start fails, the connection is closed.
// Otherwise the Sender calls Done once, perhaps before Start returns.
type Sender interface {
	Start(*Request) error
}

// Encoded tells that m carries the request to its broker. A large one that will wait
// there for other clients leaves its memory to m, since they may need that memory to
// get there. It then cannot be sent again.
func (r *Request) Encoded(m *buffer.Message) {
	if strip := r.Descriptor.Strip; strip != nil && r.Memory.Bytes() > buffer.SmallFrameBytes {
		strip(r.Decoded)
		m.Memory.Take(&r.Memory)
		r.isStripped = true
	}
}

// IsWide reports whether the request has thousands of entries, so that a step of it takes milliseconds.
func (r *Request) IsWide() bool { return r.Memory.Bytes() >= 4<<20 }

// IsStripped reports whether Encoded has left too little of the request to send it again.
func (r *Request) IsStripped() bool { return r.isStripped }

// Keep takes over the memory of a broker's answer that has been decoded for the request.
func (r *Request) Keep(answer *buffer.Frame) {
	answer.Memory().Grow(wire.Swell * answer.Len())
	r.AnswerMemory.Take(answer.Memory())
}

// Done tells that the request has its final outcome.
func (r *Request) Done(code int16) {
	r.Code, r.isDone = code, true
	r.Finished(r)
}

// CountRecords notes so many bytes of a topic's records, if anybody wants to know.
func (r *Request) CountRecords(topic wire.Topic, bytes int) {
	if r.Detail == nil {
		return
	}
	if r.RecordBytes == nil {
		r.RecordBytes = map[wire.Topic]int{}
	}
	r.RecordBytes[topic] += bytes
}

// IsDone reports whether Done has been called.
func (r *Request) IsDone() bool { return r.isDone }

// WantsAnswer reports whether the client expects a response.
func (r *Request) WantsAnswer() bool { return r.Plan == nil || !r.Plan.Outline().Unanswered }

// Release frees what the request holds.
func (r *Request) Release() {
	if r.Written != nil {
		r.Written()
	}
	if r.Plan != nil {
		r.Plan.Release()
	}
	if r.Message != nil {
		r.Message.Release()
	}
	r.Memory.Release()
	r.AnswerMemory.Release()
	r.Decoded, r.Response = nil, nil // A part that lost a race may refer to r for long.
}
