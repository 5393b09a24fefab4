package pulsar

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"culvert/internal/observe"
	"culvert/internal/pulsar/cluster"
	"culvert/internal/pulsar/link"
	"culvert/internal/pulsar/target"
	"culvert/internal/pulsar/wire"
)

const (
	// What one lookup connection may have open.
	maxLookups     = 5000
	maxLookupBytes = 8 << 20

	maxRedirects = 10
	// lookupTimeout ends a request before its client does, at 30 s.
	lookupTimeout = 20 * time.Second
	maxRetryPause = time.Second
)

// home stands for whichever broker a lookup connection starts its requests at.
var home target.Address

// lookups is a lookup connection. Each request is a goroutine that asks
// brokers until it has an answer; all of them are safe to repeat.
type lookups struct {
	*session
	answered chan struct{}

	mu       sync.Mutex // guards what follows, and the state of the legs
	legs     map[target.Address]*lookupLeg
	requests int
	bytes    int
}

func newLookups(s *session, first *cluster.Leg) *lookups {
	l := &lookups{session: s, answered: make(chan struct{}, 1), legs: map[target.Address]*lookupLeg{}}
	s.client.Send(lookupGreeting(first.Greeting))
	l.mu.Lock()
	defer l.mu.Unlock()
	l.start(home, func() (*cluster.Leg, error) { return first, nil })
	return l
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

func (l *lookups) run() {
	l.tasks.Go(func() { l.read(l.fromClient) })
	select {
	case <-l.active.Done():
	case <-l.draining():
		await(l.active, drainTimeout, l.answered, func() bool {
			l.mu.Lock()
			defer l.mu.Unlock()
			return l.requests == 0
		})
		l.cancel(errDrained)
		l.farewell()
	}
}

func (l *lookups) fromClient(p link.Packet) error {
	switch p.Type {
	case wire.Pong, wire.AuthResponse:
	case wire.Ping:
		l.client.Send(wire.Command{Type: wire.Pong})
	case wire.Lookup, wire.PartitionedMetadata, wire.GetTopics, wire.GetSchema, wire.GetOrCreateSchema, wire.WatchTopics, wire.WatchTopicsClose:
		l.accept(p.Keep())
	default:
		err := fmt.Errorf("%v needs a connection that names its broker in proxy_to_broker_url", p.Type)
		if p.Type.RequestField() == 0 {
			return link.BadInput(err)
		}
		l.fail(p.Command, time.Now(), &wire.Refusal{Code: wire.NotAllowedError, Message: err.Error()})
	}
	l.client.Release()
	l.client.Throttle()
	return nil
}

func (l *lookups) accept(request wire.Command) {
	since := time.Now()
	fits := l.account(1, len(request.Body))
	if !fits {
		l.fail(request, since, errOverload)
		return
	}
	l.tasks.Go(func() {
		defer l.account(-1, -len(request.Body))
		ctx, cancel := context.WithTimeoutCause(l.active, lookupTimeout, fmt.Errorf("no broker answered within %v", lookupTimeout))
		defer cancel()
		reply, err := l.resolve(ctx, l.vet(request))
		switch refusal := cluster.Refused(err); {
		case err == nil:
			l.count(request.Type, since, reply.Refusal())
		case l.active.Err() != nil:
		case refusal != nil:
			l.fail(request, since, refusal)
		default:
			// ServiceNotReady would make the client drop its other requests too.
			l.fail(request, since, &wire.Refusal{Code: wire.MetadataError, Message: err.Error()})
		}
	})
}

// account changes what is open, unless that would exceed the limits.
func (l *lookups) account(requests, bytes int) (fits bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.requests+requests > maxLookups || l.bytes+bytes > maxLookupBytes {
		return false
	}
	l.requests, l.bytes = l.requests+requests, l.bytes+bytes
	notify(l.answered)
	return true
}

func (l *lookups) fail(request wire.Command, since time.Time, refusal *wire.Refusal) {
	l.log.Warn("failed a request on a lookup connection", "request", request.Type.String(), "error", refusal)
	l.observed.Fault(observe.Fault{Kind: observe.Surfaced, Detail: refusal.Error()})
	l.count(request.Type, since, refusal)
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
		l.observed.Topic(request.Body.Text(wire.LookupTopic))
	case wire.PartitionedMetadata:
		request.Body = request.Body.Without(wire.PartitionsOriginalPrincipal, wire.PartitionsOriginalAuthData, wire.PartitionsOriginalMethod)
	default:
	}
	return request
}

// resolve gets the client its answer, starting over whenever a broker is lost on the way.
func (l *lookups) resolve(ctx context.Context, request wire.Command) (wire.Command, error) {
	for pause := time.Duration(0); ; pause = min(2*pause+50*time.Millisecond, maxRetryPause) {
		reply, err := l.follow(ctx, request)
		lost, ok := errors.AsType[*brokerError](err)
		if !ok || errors.Is(lost.err, target.ErrForbidden) {
			return reply, err
		}
		select {
		case <-ctx.Done():
			return reply, err
		case <-time.After(pause):
			l.observed.Fault(observe.Fault{Kind: observe.Resent, Broker: lost.broker, Detail: err.Error()})
		}
	}
}

// follow sends a request to the home broker, and a lookup on along its
// redirects. Given one, a client would dial the broker itself.
func (l *lookups) follow(ctx context.Context, request wire.Command) (wire.Command, error) {
	broker := home
	for range maxRedirects + 1 {
		reply, err := l.call(ctx, broker, request)
		if err != nil || reply.Type != wire.LookupResponse {
			return reply, err
		}
		if reply.Refusal() != nil {
			l.client.Send(reply)
			return reply, nil
		}
		broker, err = l.learn(reply.Body, wire.FoundURL, wire.FoundTLSURL)
		if err != nil {
			return reply, err
		}
		if reply.Body.Uint(wire.FoundOutcome) == wire.OutcomeConnect {
			reply.Body = l.name(reply.Body, wire.FoundURL, wire.FoundTLSURL, broker).
				WithBool(wire.FoundAuthoritative, true).WithBool(wire.FoundThroughProxy, true)
			l.client.Send(reply)
			return reply, nil
		}
		request.Body = request.Body.WithBool(wire.LookupAuthoritative, reply.Body.Bool(wire.FoundAuthoritative, false))
	}
	return wire.Command{}, fmt.Errorf("the brokers redirected a lookup more than %d times", maxRedirects)
}
