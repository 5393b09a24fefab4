package pulsar

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"culvert/internal/memory"
	"culvert/internal/observe"
	"culvert/internal/pulsar/cluster"
	"culvert/internal/pulsar/target"
	"culvert/internal/pulsar/wire"
)

const (
	// With so many open, or with its memory used up, a connection is not read until one is answered.
	maxLookups = 5000

	// maxRedirects is what the Java, Go and C++ clients allow.
	maxRedirects = 20
	// retryPause is the longest pause between attempts in a request's first ten
	// seconds. Later it is a tenth of the request's age.
	retryPause = time.Second
)

// home stands for whichever of our brokers a connection starts its requests at.
var home target.Address

// lookups answers the requests that any broker can take. Each is a goroutine
// that asks brokers until it has an answer; all of them are safe to repeat.
type lookups struct {
	*session
	// freed gets a signal whenever a request has ended.
	freed chan struct{}
	ownID atomic.Uint64

	mu       sync.Mutex // It guards what follows, and the state of the legs.
	legs     map[target.Address]*lookupLeg
	requests int
}

func newLookups(s *session) *lookups {
	return &lookups{session: s, freed: make(chan struct{}, 1), legs: map[target.Address]*lookupLeg{}}
}

// adopt takes over the first leg of a client that has named no broker.
func (l *lookups) adopt(first *cluster.Leg) {
	l.client.Send(lookupGreeting(first.Greeting))
	l.mu.Lock()
	defer l.mu.Unlock()
	l.start(home, func() (*cluster.Leg, error) { return first, nil })
}

// lookupGreeting hides the features by which a Pulsar 5 client would take
// this connection for one to a broker.
func lookupGreeting(connected wire.Command) wire.Command {
	features := connected.Body.Message(wire.ConnectedFeatures)
	if features.Bool(wire.FeatureCoordinatorDiscovery, false) {
		features = features.Without(wire.FeatureTopicWatchers)
	}
	features = features.Without(wire.FeatureScalableTopics, wire.FeatureCoordinatorDiscovery)
	connected.Body = connected.Body.WithMessage(wire.ConnectedFeatures, features)
	return connected
}

// accept starts on a client's request, once there is room for it.
func (l *lookups) accept(request wire.Command) {
	if l.full() {
		l.relay.flush()
		l.client.Pause(func() { await(l.active, 2*l.patience(), l.freed, func() bool { return !l.full() }) })
	}
	if l.active.Err() != nil {
		return
	}
	since := time.Now()
	answered := l.note(request)
	request = l.vet(request)
	var hold memory.Hold
	l.account.Requests.Charge(&hold, goroutineBytes+2*len(request.Body)) // A copy may wait in a leg.
	l.tally(1)
	l.tasks.Go(func() {
		defer l.tally(-1)
		defer hold.Release()
		l.answer(request, since, answered)
		l.client.Throttle()
	})
}

func (l *lookups) answer(request wire.Command, since time.Time, answered func()) {
	reply, owner, err := l.resolve(request, nil)
	answered()
	broker := owner.Address
	if owner.behind != "" {
		broker = anyBroker
	}
	refusal := cluster.Refused(err)
	switch {
	case err == nil:
		l.observed.Request(lookupOutcome(request, since, reply.Refusal()))
		if broker != home {
			reply.Body = l.name(reply.Body, wire.FoundURL, wire.FoundTLSURL, broker).
				WithBool(wire.FoundAuthoritative, true).WithBool(wire.FoundThroughProxy, true)
		}
		if request.Type == wire.Lookup { // The leg has passed on any other reply.
			l.client.Send(reply)
		}
	case l.active.Err() != nil:
	case refusal != nil:
		l.fail(request, since, refusal)
	default:
		// ServiceNotReady would make the client drop its other requests too.
		l.fail(request, since, &wire.Refusal{Code: wire.MetadataError, Message: err.Error()})
	}
}

// locate finds a topic's owner for Culvert itself. With the notice that the
// topic has migrated, it asks the other cluster.
func (l *lookups) locate(topic string, notice wire.Message) (destination, error) {
	reply, owner, err := l.resolve(l.vet(wire.NewLookup(ownRequests+l.ownID.Add(1), topic, false)), notice)
	if err == nil && owner.Address == home {
		err = cmp.Or(reply.Refusal(), unreachable)
	}
	return owner, err
}

func (l *lookups) tally(requests int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.requests += requests
	notify(l.freed)
	notify(l.answered)
}

func (l *lookups) full() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.requests >= maxLookups || l.requests > 0 && l.account.Requests.Exhausted()
}

func (l *lookups) idle() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.requests == 0
}

// note tells the registry of a lookup, which may announce a new producer or consumer.
func (l *lookups) note(request wire.Command) (answered func()) {
	if request.Type != wire.Lookup {
		return func() {}
	}
	topic := wire.FullTopic(request.Body.Text(wire.LookupTopic))
	l.observed.Topic(topic)
	return l.owners.LookingUp(l.process, topic)
}

func (l *lookups) fail(request wire.Command, since time.Time, refusal *wire.Refusal) {
	l.log.Warn("failed a request on a lookup connection", "request", request.Type.String(), "error", refusal)
	failed := lookupOutcome(request, since, refusal)
	l.observed.Fault(observe.Fault{Kind: observe.Surfaced, Topic: failed.Topic, Detail: refusal.Error()})
	l.observed.Request(failed)
	l.client.Send(refusal.Reply(request.Type, request.RequestID()))
}

// vet removes what only a proxy may say.
func (l *lookups) vet(request wire.Command) wire.Command {
	switch request.Type {
	case wire.Lookup:
		request.Body = request.Body.Without(wire.LookupAuthoritative, wire.LookupListener,
			wire.LookupOriginalPrincipal, wire.LookupOriginalAuthData, wire.LookupOriginalMethod)
		if name := l.options.BrokerListener; name != "" {
			request.Body = request.Body.WithText(wire.LookupListener, name)
		}
	case wire.PartitionedMetadata:
		request.Body = request.Body.Without(wire.PartitionsOriginalPrincipal, wire.PartitionsOriginalAuthData, wire.PartitionsOriginalMethod)
	default:
	}
	return request
}

// resolve gets the answer to a request, starting over whenever a broker is lost
// on the way. For a lookup that succeeds it also returns the topic's owner.
func (l *lookups) resolve(request wire.Command, migration wire.Message) (reply wire.Command, owner destination, err error) {
	ctx, cancel := l.withPatience(l.active)
	defer cancel()
	start := time.Now()
	l.options.Extra.Requests.Earn()
	for pause := time.Duration(0); ; pause = min(2*pause+50*time.Millisecond, max(retryPause, time.Since(start)/10)) {
		first := home
		if migration != nil {
			first, err = l.learn(migration, wire.MigratedURL, wire.MigratedTLSURL, false)
			if err != nil {
				return reply, destination{}, err
			}
		}
		reply, owner, err = l.follow(ctx, first, request)
		lost, ok := errors.AsType[*brokerError](err)
		if !ok || errors.Is(lost.err, target.ErrForbidden) {
			return reply, owner, err
		}
		awaitCredit(ctx, l.options.Extra.Requests, pause)
		if ctx.Err() != nil {
			return reply, destination{}, err
		}
		l.observed.Fault(observe.Fault{Kind: observe.Resent, Broker: lost.broker, Detail: err.Error()})
	}
}

// follow sends a request to a broker, and a lookup on along its redirects.
// Given one, a client would dial the broker itself.
func (l *lookups) follow(ctx context.Context, broker target.Address, request wire.Command) (wire.Command, destination, error) {
	for range maxRedirects + 1 {
		reply, err := l.call(ctx, broker, request)
		if err != nil || reply.Type != wire.LookupResponse || reply.Refusal() != nil {
			return reply, destination{}, err
		}
		fromOurs, final := broker == home || l.cluster.Ours(broker), reply.Body.Uint(wire.FoundOutcome) == wire.OutcomeConnect
		if final && !fromOurs && reply.Body.Bool(wire.FoundThroughProxy, false) {
			behind, err := l.brokerIn(reply.Body, wire.FoundURL, wire.FoundTLSURL)
			return reply, destination{broker, behind}, err
		}
		broker, err = l.learn(reply.Body, wire.FoundURL, wire.FoundTLSURL, fromOurs && namesOwnCluster(reply.Body))
		if err != nil || final {
			return reply, destination{Address: broker}, err
		}
		request.Body = request.Body.WithBool(wire.LookupAuthoritative, reply.Body.Bool(wire.FoundAuthoritative, false))
	}
	return wire.Command{}, destination{}, fmt.Errorf("the brokers redirected a lookup more than %d times", maxRedirects)
}

// namesOwnCluster reports whether a LOOKUP_RESPONSE must name a broker of its
// sender's cluster. An authoritative redirect may lead to a peer cluster, and
// so may the answer of a proxy that has followed one.
func namesOwnCluster(found wire.Message) bool {
	if found.Uint(wire.FoundOutcome) == wire.OutcomeConnect {
		return !found.Bool(wire.FoundThroughProxy, false)
	}
	return !found.Bool(wire.FoundAuthoritative, false)
}
