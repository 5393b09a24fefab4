// Package owners records which connection holds which producer and consumer,
// and notices when a client comes back for a place that it still holds.
//
// A ghost is a registration whose client has gone while its connection still
// looks open. A claim that appears to come from that same client has the old
// connection probed, and waits until it has answered or has left the broker.
// Between any other two claims the broker decides.
package owners

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"culvert/internal/memory"
	"culvert/internal/pulsar/keepalive"
	"culvert/internal/pulsar/login"
	"culvert/internal/pulsar/wire"
)

const (
	// verdictTimeout bounds the wait for an owner that neither answers nor is silent.
	verdictTimeout = 10 * time.Second
	// livenessCheck is how long a broker's check takes by default, with a margin.
	livenessCheck = 7 * time.Second
)

// Registry holds the registrations of one listener. The zero value is empty.
type Registry struct {
	mu     sync.Mutex // It guards the fields below, and what changes in an Owner or an Entry.
	scopes map[scope]map[*Entry]struct{}

	// questions counts the questions for a topic's partitions, and so numbers them.
	questions uint64
	// These two are keyed by client and topic.
	partitions recent[uint64]       // The client has asked this question.
	lookups    recent[firstLookups] // It has looked the topic up after this question.
	// These two are keyed by claimant.
	departures recent[progress]  // The claimant has lost its place, and so may come back.
	graces     recent[time.Time] // Its refusals have been softened since then.
}

// Owner is one client connection.
type Owner struct {
	registry *Registry
	client   Client
	identity *login.Identity
	watch    *keepalive.Watch
	ledger   *memory.Ledger
	gone     chan struct{}
	// Its login lasted from accepted to joined.
	accepted, joined time.Time

	entries       map[wire.Subject]*Entry
	bytes         int    // The entries cost so much.
	lastRequestID uint64 // It is the highest among the connection's claims.
	// challenged is when another connection last claimed a place that this one holds.
	challenged time.Time
	// reclaimedTopic and reclaimedName are those of the latest entry whose client seemed to be back.
	reclaimedTopic, reclaimedName string
}

// Entry is a claim that a broker has granted or has yet to answer.
type Entry struct {
	Claim
	owner  *Owner
	hold   memory.Hold
	rivals []rival
	// questions is how many the registry had counted when the claim was made.
	questions uint64
	// isNew is set for a producer or consumer that has never been connected.
	isNew bool
	// contested is set once a holder is known that is not this client's ghost.
	contested bool
	// succeeded is set once this entry's client has come back on another connection.
	succeeded bool
}

// rival is a connection that a claim waits for.
type rival struct {
	answered, gone <-chan struct{}
}

// Join adds a connection, whose watch must run until it calls Leave. The ledger pays for its entries.
func (r *Registry) Join(client Client, accepted time.Time, identity *login.Identity, watch *keepalive.Watch, ledger *memory.Ledger) *Owner {
	return &Owner{
		registry: r, client: client, identity: identity, watch: watch, ledger: ledger, accepted: accepted, joined: time.Now(),
		gone: make(chan struct{}), entries: map[wire.Subject]*Entry{},
	}
}

// Claim records a request, and probes the connection that its client seems to have left behind.
func (o *Owner) Claim(claim Claim) *Entry {
	r, e := o.registry, &Entry{Claim: claim, owner: o}
	r.mu.Lock()
	defer r.mu.Unlock()
	o.lastRequestID = max(o.lastRequestID, claim.requestID)
	question := r.questionBefore(e)
	former := r.formerSelf(e, question)
	e.questions, e.isNew = r.questions, question > 0 && former == nil
	for held := range r.scopes[e.scope] {
		other, blocked := held.owner, e.blockedBy(&held.Claim)
		switch {
		case held == former:
			held.succeeded = true
			other.reclaimedTopic, other.reclaimedName = held.topic, held.name
			answered := other.watch.Probe(e.terms(held))
			if blocked {
				e.rivals = append(e.rivals, rival{answered, other.gone})
			}
		case !blocked || other == o && e.Subject == held.Subject:
		case other != o && other.watch.PeerLeft():
			// The broker would know by now if the client had been connected to it.
			other.watch.Dismiss()
			e.rivals = append(e.rivals, rival{gone: other.gone})
		default:
			other.challenged = time.Now()
			// A client whose token has changed passes for another principal.
			disguised := e.resembles(&held.Claim) && !o.identity.Same(other.identity)
			e.contested = e.contested || !disguised
		}
	}
	if o.entries[e.Subject] == nil {
		o.insert(e)
	}
	return e
}

// Blocked reports whether the request has to Wait before it goes to the broker.
func (e *Entry) Blocked() bool { return len(e.rivals) > 0 }

// Wait returns once each connection in the way has answered or has left the
// broker, or after verdictTimeout.
func (e *Entry) Wait(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, verdictTimeout)
	defer cancel()
	for _, r := range e.rivals {
		select {
		case <-r.answered:
			e.owner.registry.mu.Lock()
			e.contested = true
			e.owner.registry.mu.Unlock()
		case <-r.gone:
		case <-ctx.Done():
		}
	}
}

// Granted records the broker's reply, which may give a producer its name and topic epoch.
func (e *Entry) Granted(reply wire.Command) {
	o := e.owner
	o.registry.mu.Lock()
	defer o.registry.mu.Unlock()
	o.registry.graces.forget(e.claimant())
	o.registry.settleLookup(e)
	if departed, _ := o.registry.departures.get(e.claimant()); e.continues(departed.value) {
		o.registry.departures.forget(e.claimant())
	}
	o.remove(e.Subject)
	if e.Role == wire.OfProducer {
		e.name = reply.Body.Text(wire.ProducerSuccessName)
		e.topicEpoch, e.hasTopicEpoch = reply.Body.Uint(wire.ProducerSuccessTopicEpoch), reply.Body.Has(wire.ProducerSuccessTopicEpoch)
	}
	e.rivals = nil
	o.insert(e)
}

// Refused forgets a request that failed, but not an earlier one for the same id.
func (e *Entry) Refused() {
	o := e.owner
	o.registry.mu.Lock()
	defer o.registry.mu.Unlock()
	if departed, known := o.registry.departures.get(e.claimant()); known && e.continues(departed.value) {
		o.registry.departures.put(e.claimant(), departed.value) // It will try again.
	}
	if o.entries[e.Subject] == e {
		o.remove(e.Subject)
	}
}

// Entry returns the registration of a producer or consumer, or nil.
func (o *Owner) Entry(s wire.Subject) *Entry {
	o.registry.mu.Lock()
	defer o.registry.mu.Unlock()
	return o.entries[s]
}

// Release forgets a producer or consumer that its client has closed.
func (o *Owner) Release(s wire.Subject) {
	o.registry.mu.Lock()
	defer o.registry.mu.Unlock()
	o.remove(s)
}

// Displace forgets a producer or consumer that its client will reconnect.
func (o *Owner) Displace(s wire.Subject) {
	o.registry.mu.Lock()
	defer o.registry.mu.Unlock()
	o.displace(s)
}

// Challenged reports whether a broker may be checking that the connection's client lives.
func (o *Owner) Challenged() bool {
	o.registry.mu.Lock()
	defer o.registry.mu.Unlock()
	return time.Since(o.challenged) < livenessCheck
}

// Reclaimed returns the topic and the name of the producer or consumer for which the connection was probed last.
func (o *Owner) Reclaimed() (topic, name string) {
	o.registry.mu.Lock()
	defer o.registry.mu.Unlock()
	return o.reclaimedTopic, o.reclaimedName
}

// Size returns the number of the connection's registrations, and what they cost.
func (o *Owner) Size() (entries, bytes int) {
	o.registry.mu.Lock()
	defer o.registry.mu.Unlock()
	return len(o.entries), o.bytes
}

// Subjects lists the connection's registrations.
func (o *Owner) Subjects() []wire.Subject {
	o.registry.mu.Lock()
	defer o.registry.mu.Unlock()
	return slices.Collect(maps.Keys(o.entries))
}

// ToClose lists those that are to be closed by a command before their connection is.
//
// A Failover consumer is not. If a write to it completes after its close, a broker reads
// on for the next consumer, which then misses what was unacknowledged until more is published.
func (o *Owner) ToClose() (subjects []wire.Subject) {
	o.registry.mu.Lock()
	defer o.registry.mu.Unlock()
	for subject, e := range o.entries {
		if subject.Role != wire.OfConsumer || e.mode != wire.SubFailover {
			subjects = append(subjects, subject)
		}
	}
	return subjects
}

// Leave forgets the connection and lets the requests that waited for it go on.
func (o *Owner) Leave() {
	o.registry.mu.Lock()
	defer o.registry.mu.Unlock()
	for s := range o.entries {
		o.displace(s)
	}
	close(o.gone)
}

// displace notes the departure, so that the client's return is not taken for
// that of another process with the same names.
func (o *Owner) displace(s wire.Subject) {
	if e := o.entries[s]; e != nil && !e.succeeded {
		o.registry.departures.put(e.claimant(), e.progress())
	}
	o.remove(s)
}

func (o *Owner) insert(e *Entry) {
	r := o.registry
	if r.scopes == nil {
		r.scopes = map[scope]map[*Entry]struct{}{}
	}
	if r.scopes[e.scope] == nil {
		r.scopes[e.scope] = map[*Entry]struct{}{}
	}
	r.scopes[e.scope][e], o.entries[e.Subject] = struct{}{}, e
	o.ledger.Charge(&e.hold, e.bytes())
	o.bytes += e.hold.Bytes()
}

func (o *Owner) remove(s wire.Subject) {
	e := o.entries[s]
	if e == nil {
		return
	}
	delete(o.entries, s)
	o.bytes -= e.hold.Bytes()
	e.hold.Release()
	peers := o.registry.scopes[e.scope]
	delete(peers, e)
	if len(peers) == 0 {
		delete(o.registry.scopes, e.scope)
	}
}
