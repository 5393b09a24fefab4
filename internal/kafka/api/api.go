// Package api holds all that Culvert knows about each Kafka API: its versions,
// where it goes, how it splits and merges, what may be repeated, how it fails,
// and how it hides real brokers. Each API is one Descriptor in one file. The
// package does no I/O; package route carries out the Plans made here.
package api

import (
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/buffer"
	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/virtual"
	"culvert/internal/kafka/wire"
)

// Route says who answers an API, or one item of a request.
type Route uint8

// The routes.
const (
	Any         Route = iota // whichever broker answers
	Pinned                   // any broker, but the same one for a whole connection
	Controller               // the broker that Metadata names as the controller
	Leader                   // the partition's leader
	Group                    // the group's coordinator
	Transaction              // the transactional id's coordinator
	Named                    // the broker that the item names
	All                      // every broker: the request has a Named item for each
	Proxy                    // Culvert itself
)

// Descriptor is one API.
type Descriptor struct {
	Key int16
	// Min and Max are the versions that Culvert can read. They are stated, not
	// taken from the codec, so that an upgrade cannot let a new field through.
	Min, Max int16
	// Route is where the API goes. A Named or All request is planned only after
	// the list of brokers has been renewed.
	Route Route
	Down  Down
	// Barrier makes a request wait for all earlier ones of its connection, and
	// all later ones for it, as they would on one broker.
	Barrier bool
	// ReadOnly is what a read-only listener does with the API. Every descriptor
	// must say.
	ReadOnly Policy
	// Repeatable tells when a request may be sent again after its answer was lost.
	Repeatable Condition
	// Split names the unit by which requests are split, and Note says what is
	// changed on the way. Both are for the documentation.
	Split, Note string
	// Plan reads a request and judges it. An error closes the connection. It is
	// nil for the APIs that a connection serves itself: ApiVersions, the login,
	// Fetch and share fetching.
	Plan func(env *Env, body wire.Body) (Plan, error)
}

// Down holds the error codes that Culvert gives when it gets no answer.
type Down struct {
	// Unsent applies when no attempt can have had an effect, and Ambiguous otherwise.
	Unsent, Ambiguous int16
}

// Env is what a Plan may know about its connection.
type Env struct {
	Topology *topology.Topology
	// View is the cluster as this client must see it.
	View *virtual.View
	// ReadOnly refuses whatever would write records or change the cluster.
	ReadOnly bool
}

// Plan is one client request on its way. Its methods are called one at a time.
type Plan interface {
	// Outline returns the same value each time.
	Outline() *Outline
	// Request appends the body of a request for the items at these indexes,
	// which ascend and all go to one broker.
	Request(m *buffer.Message, items []int)
	// Response takes a broker's answer to such a request, sets Code on each of
	// its items and returns the throttle. A later Response or Fail for an item
	// replaces this one. body is valid only during the call. An error counts as
	// a lost answer.
	Response(body wire.Body, broker int32, items []int) (throttle time.Duration, err error)
	// Fail gives an item an error code instead of a broker's answer.
	Fail(item int, code int16)
	// Answer appends the body of the merged response. An error closes the
	// connection, for an API that has no way to say what happened.
	Answer(m *buffer.Message) error
	// Release ends the Plan's life.
	Release()
}

// Outline is what routing needs to know of a request.
type Outline struct {
	// Items are the units that are routed. With none, the answer is due at once.
	Items []Item
	// Wait is how long a broker may rightly hold the request, as it does a JoinGroup.
	Wait time.Duration
	// Deadline is when, counted from its arrival, the client must have its
	// answer. Zero means some time after Wait.
	Deadline time.Duration
	// Unanswered marks a request whose client expects no response.
	Unanswered bool
	// Refused marks a request that ReadOnly turned down.
	Refused bool
}

// Target is where an item goes. Only the fields that its Route needs are set.
type Target struct {
	wire.TopicPartition        // Leader
	Key                 string // Group, Transaction
	Broker              int32  // Named
	Route               Route
}

// Item is the part of a request that has one destination: a partition, a group,
// a resource, or the whole request.
type Item struct {
	Target Target
	// Write marks an item that changes something. Writes keep their order per
	// Target, and never race on two brokers.
	Write bool
	// Repeatable tells that a second delivery changes neither effect nor answer.
	Repeatable bool
	// RefusalProvesNothing tells that a broker may deny being the leader after
	// it has made the write.
	RefusalProvesNothing bool

	// Code is the error code of the latest Response. Where an item has several,
	// it is the one that says the item went to the wrong broker, or else the first.
	Code int16
	// Hint is the leader that the latest Response named (KIP-951), if its Epoch
	// is positive.
	Hint wire.Leader
}

var descriptors = map[int16]*Descriptor{}

func register(d Descriptor) *Descriptor {
	if d.ReadOnly.When.Text == "" || d.Repeatable.Text == "" {
		panic(kmsg.NameForKey(d.Key) + " lacks a read-only policy or a rule for repeats")
	}
	descriptors[d.Key] = &d
	return &d
}

// Lookup returns the descriptor of a key, or nil for one that Culvert does not serve.
func Lookup(key int16) *Descriptor { return descriptors[key] }

// Descriptors returns every API that Culvert serves, by key.
func Descriptors() []*Descriptor {
	return slices.SortedFunc(maps.Values(descriptors), func(a, b *Descriptor) int { return int(a.Key - b.Key) })
}
