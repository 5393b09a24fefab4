// Package api holds all that Culvert knows about each Kafka API: its versions,
// where it goes, how it splits and merges, what may be repeated and how it
// fails. Each API is one Descriptor. The package does no I/O and hides nothing:
// package route carries out the Plans made here, and a View says what a client
// is told about brokers.
package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/wire"
)

// Route says who answers an API, or one item of a request.
type Route uint8

// The routes.
const (
	Any         Route = iota // whichever broker answers
	Sticky                   // any broker, but the same one for a whole connection
	Controller               // the broker that Metadata names as the controller
	Leader                   // the partition's leader
	Group                    // the group's coordinator
	Transaction              // the transactional id's coordinator
	Named                    // the broker that the item names
	Meant                    // the broker that the client believes it has connected to
	All                      // every broker that the connection stands for
	Proxy                    // Culvert itself
)

// Service is the part of a connection that carries an API out.
type Service uint8

// The services.
const (
	Routed   Service = iota // package route, by the descriptor's Plan
	Fetching                // package fetch
	Sharing                 // package share
	Greeting                // the connection, which tells its versions
	Login                   // the connection, with package auth
)

// Descriptor is one API.
type Descriptor struct {
	Key int16
	// Min and Max are the versions that Culvert can read. They are stated, not
	// taken from the codec, so that an upgrade cannot let a new field through.
	Min, Max int16
	Service  Service
	// Route is where the API goes. A Named, Meant or All request is planned only
	// after the list of brokers has been renewed.
	Route Route
	Down  Down
	// Physical APIs act on particular machines, so they are offered only with real ids.
	Physical bool
	// Barrier makes a request wait for all earlier ones of its connection, and
	// all later ones for it, as they would on one broker.
	Barrier bool
	// Urgent requests must not wait long behind a Fetch on their connection.
	Urgent bool
	// Scanned requests hold or ask for records, and are never decoded.
	Scanned bool
	// Light requests have small answers, so many may be in progress.
	Light bool
	// ListedFromZero makes ApiVersions name version 0 whatever the brokers serve.
	ListedFromZero bool
	// OrderedByIDFrom is the version from which writes name their topics by id.
	// Order is kept per topic as it is named, so a change is a barrier.
	OrderedByIDFrom int16
	// ReadOnly is what a read-only listener does with the API. Every descriptor
	// must say.
	ReadOnly Policy
	// Repeatable tells when a request may be sent again after its answer was lost.
	Repeatable Condition
	// Split names the unit by which requests are split, and Note says what is
	// changed on the way. Both are for the documentation.
	Split, Note string
	// Batches is set for the API that writes records, and lists those of a request.
	Batches func(wire.Body) ([]wire.Batch, error)
	// Unanswered, if not nil, tells a request whose client expects no response.
	Unanswered func(wire.Body) bool
	// Strip, if not nil, drops the bulk of a decoded request that a broker holds until
	// other clients have sent theirs.
	Strip func(kmsg.Request)
	// Plan turns a Routed request into items. An error closes the connection.
	Plan func(*Request) (Plan, error)

	layout *layout // It is set for a Routed API that is decoded.
}

// Down holds the error codes that Culvert gives when it gets no answer.
type Down struct {
	// Unsent applies when no attempt can have had an effect, and Ambiguous otherwise.
	Unsent, Ambiguous int16
}

// Failure is an error that Culvert gives in a broker's place. The zero value is none.
type Failure struct {
	Code    int16
	Message string
}

var descriptors [kmsg.MaxKey + 1]*Descriptor

func register(d Descriptor) *Descriptor {
	if d.ReadOnly.When.Text == "" || d.Repeatable.Text == "" {
		panic(kmsg.NameForKey(d.Key) + " lacks a read-only policy or a rule for repeats")
	}
	descriptors[d.Key] = &d
	return &d
}

// Lookup returns the descriptor of one of kmsg's keys, or nil for one that
// Culvert does not serve.
func Lookup(key int16) *Descriptor { return descriptors[key] }

// Descriptors returns every API that Culvert serves, by key.
func Descriptors() []*Descriptor {
	return slices.DeleteFunc(slices.Clone(descriptors[:]), func(d *Descriptor) bool { return d == nil })
}
