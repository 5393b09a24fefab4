package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/wire"
)

// View is the cluster as one connection sees it: what a broker's id in a request
// means, and what the client is told about brokers.
type View interface {
	// Real reports whether the ids are the brokers' own.
	Real() bool
	// Several reports whether the client can have connections for several ids.
	Several() bool
	// Serves reports whether this process is the broker with that id (KIP-1242).
	Serves(id int32) bool
	// Meant returns the real broker that the connection is for, or topology.NoBroker.
	Meant() int32
	// Leader returns the broker that the client is told of for a partition's real leader.
	Leader(p wire.TopicPartition, realLeader int32) wire.Endpoint

	// Judge returns what routes or refuses each entry of a request for the key,
	// given as a pointer. It is nil where entries name no broker.
	Judge(key int16) func(entry any) (Target, Failure)
	// Addressees says who answers a request whose route is Meant or All.
	Addressees(kmsg.Request) Addressees
	// Prepare returns the request that goes to a target. It leaves req as it is.
	Prepare(req kmsg.Request, to Target) kmsg.Request
	// Present rewrites a decoded answer for the client.
	Present(Answer)
}

// Addressees are the brokers that a request goes to, or the reason why it cannot go.
type Addressees struct {
	Brokers []int32
	Refusal Failure
	// Join, if not nil, makes one answer of theirs. The default is the union of their lists.
	Join func([]kmsg.Response) kmsg.Response
}
