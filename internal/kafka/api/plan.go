package api

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/buffer"
	"culvert/internal/kafka/wire"
)

// Plan splits one request into parts and merges their answers. A part is the
// items that go to one broker, given as ascending indexes.
type Plan interface {
	// Outline returns the same value each time.
	Outline() *Outline
	// AppendPart appends the body of the request for a part.
	AppendPart(m *buffer.Message, items []int)
	// Read reads a broker's answer to a part. An error counts as a lost answer.
	Read(body wire.Body, broker int32, items []int) (Answer, error)
	// Take keeps that answer, sets Code on each of its items and returns the
	// throttle. A later Take or Fail for an item replaces this one. An error
	// counts as a lost answer.
	Take(answer Answer, items []int) (throttle time.Duration, err error)
	// Fail gives an item an error code instead of a broker's answer.
	Fail(item int, code int16)
	// Merge joins the outcomes, once all are final. An error closes the
	// connection, for an API that has no way to say what happened.
	Merge() (Response, error)
	// Release ends the life of the Plan and of its Response.
	Release()
}

// Answer is one broker's answer to a part.
type Answer struct {
	Broker int32
	// Body is valid only until Take returns.
	Body wire.Body
	// Request is the part as the client would have put it. It and Response are
	// nil for an API that is Scanned.
	Request  kmsg.Request
	Response kmsg.Response
	// MadeUp marks a failure that Culvert has written in the broker's place.
	MadeUp bool
}

// Outline is what routing needs to know of a request.
type Outline struct {
	// Items are the units that are routed. With none, the answer is due at once.
	Items []Item
	// Wait is how long a broker may rightly hold the request, as it does a JoinGroup.
	Wait time.Duration
	// Timeout is how long the client waits for the answer. Zero means some time
	// beyond Wait.
	Timeout time.Duration
	// Unanswered marks a request whose client expects no response.
	Unanswered bool
}

// Target is where an item goes. Only the fields that its Route needs are set.
type Target struct {
	wire.TopicPartition        // Leader
	Key                 string // Group, Transaction
	Broker              int32  // Named
	Route               Route
}

// Effect is what an item does to the cluster.
type Effect uint8

// The effects. All but Read keep their order per Target, and never race on two brokers.
const (
	Read            Effect = iota
	Change                 // It changes something other than records.
	IdempotentBatch        // It stores records, once and in order however often it is sent.
	PlainBatch             // It stores records, which a client's retry can double or reorder.
)

// Item is the part of a request that has one destination: a partition, a group,
// a resource, or the whole request.
type Item struct {
	Target Target
	Effect Effect
	// Repeatable tells that Culvert may send it again although it may have had an effect.
	Repeatable bool
	// RefusalProvesNothing tells that a broker may deny being the leader or the
	// coordinator after it has made the write.
	RefusalProvesNothing bool

	// Code is the error code of the latest answer. Where an item has several,
	// it is the one that says the item went to the wrong broker, or else the first.
	// An item that has one from the start is never sent.
	Code int16
	// Hint is the leader that the latest answer named (KIP-951), if its Epoch
	// is positive.
	Hint wire.Leader
}

// Writes reports whether the item changes anything.
func (i *Item) Writes() bool { return i.Effect != Read }

// HasRecords reports whether the item is a batch of records.
func (i *Item) HasRecords() bool { return i.Effect >= IdempotentBatch }
