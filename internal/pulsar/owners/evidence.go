package owners

import (
	"net/netip"
	"slices"
	"time"

	"culvert/internal/pulsar/keepalive"
	"culvert/internal/pulsar/wire"
)

const (
	// likelyPatience is how long an owner that seems to have come back may take
	// to answer a probe. With two seconds for its closes and one for a Failover
	// handover, its successor works within six.
	likelyPatience = 3 * time.Second
	// provenPatience is enough when the claimant is provably the owner itself.
	provenPatience = time.Second

	// maxRequestGap is more requests than a client makes while it reconnects,
	// and far less than lies between the random first ids of two Java clients.
	maxRequestGap = 1 << 32
	// leastRandomID is more than a client reaches that counts from zero. Two ids
	// beyond it that lie close together come from one process.
	leastRandomID = 1 << 40
	// firstLookupWithin is how soon a new consumer or producer looks its topic
	// up after it has learned the partitions, and claimWithin how soon it makes
	// its claim after the answer. Neither counts the time that a broker takes.
	firstLookupWithin = 2 * time.Second
	claimWithin       = 10 * time.Second
)

// Client is all that links the connections of one process, which carry no
// common id. Several processes can have the same.
type Client struct {
	Host    netip.Addr
	Version string
}

func (c Client) about(topic string) key {
	type question struct {
		Client
		topic string
	}
	return keyOf(question{c, topic})
}

// AskedPartitions records the answer to a PARTITIONED_METADATA. Clients send one or
// more before they create a producer or consumer, and none before they reconnect it.
func (r *Registry) AskedPartitions(client Client, topic string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.questions++
	r.partitions.put(client.about(wire.FullTopic(topic)), r.questions)
}

// LookingUp is called when a LOOKUP arrives, and the function that it returns just
// before the client gets the answer. They record one that closely follows such a question.
func (r *Registry) LookingUp(client Client, topic string) (answered func()) {
	topic = wire.FullTopic(topic)
	r.mu.Lock()
	defer r.mu.Unlock()
	asked, _ := r.partitions.get(client.about(wire.BaseTopic(topic)))
	earlier, _ := r.lookups.get(client.about(topic))
	if time.Since(asked.at) >= firstLookupWithin || openLookups(earlier, 0) == 0 && asked.value <= earlier.value.question {
		return func() {}
	}
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		others, _ := r.lookups.get(client.about(topic))
		r.lookups.put(client.about(topic), firstLookups{max(asked.value, others.value.question), openLookups(others, 0) + 1})
	}
}

// firstLookups is the lookups that have followed a question, and so announce new producers or consumers.
type firstLookups struct {
	question uint64
	open     int // So many have not led to a granted claim yet.
}

func openLookups(lookups dated[firstLookups], delay time.Duration) int {
	if time.Since(lookups.at) >= claimWithin+delay {
		return 0
	}
	return lookups.value.open
}

// loginDelay is how long the connection's login may have held up a claim that comes now.
func (o *Owner) loginDelay() time.Duration {
	if time.Since(o.joined) >= claimWithin {
		return 0
	}
	return o.joined.Sub(o.accepted)
}

// askers returns whom e's questions may have come from. An HTTP lookup is known only by its host.
func (e *Entry) askers() []Client { return []Client{e.owner.client, {Host: e.owner.client.Host}} }

// settleLookup notes that a lookup has led to e. Otherwise a consumer that
// reconnects soon after its process has made a producer would pass for a new one.
func (r *Registry) settleLookup(e *Entry) {
	for _, client := range e.askers() {
		if lookups, _ := r.lookups.get(client.about(e.topic)); e.isNew && openLookups(lookups, 0) > 0 {
			r.lookups.put(client.about(e.topic), firstLookups{lookups.value.question, lookups.value.open - 1})
			return
		}
	}
}

// questionBefore returns the number of the question that has led up to a claim,
// or zero.
func (r *Registry) questionBefore(e *Entry) (question uint64) {
	for _, client := range e.askers() {
		lookup, _ := r.lookups.get(client.about(e.topic))
		if e.epoch == 0 && openLookups(lookup, e.owner.loginDelay()) > 0 {
			question = max(question, lookup.value.question)
		}
	}
	return question
}

// progress is how far a client's counters had come. Both only grow within a
// process, and start afresh in another.
type progress struct {
	requestID uint64
	epoch     uint64 // It counts a producer's reconnects.
}

func (e *Entry) progress() progress { return progress{e.owner.lastRequestID, e.epoch} }

// continues reports whether c can come from the process that had made such progress.
func (c *Claim) continues(earlier progress) bool {
	return c.requestID > earlier.requestID && c.requestID-earlier.requestID < maxRequestGap &&
		(c.Role == wire.OfConsumer || c.epoch > earlier.epoch)
}

// resembles reports whether two claims ask for the same. That proves nothing,
// because every process counts its ids from the same start.
func (c *Claim) resembles(held *Claim) bool {
	return c.ID == held.ID && c.name == held.name && c.mode == held.mode
}

// proves reports whether c shows what the broker gave to held alone: a
// generated name, or the topic epoch of its exclusive access.
func (c *Claim) proves(held *Claim) bool {
	if c.exclusiveProducer() {
		return c.hasTopicEpoch && held.hasTopicEpoch && c.topicEpoch == held.topicEpoch
	}
	return c.generated && held.generated && c.name != ""
}

// mayBe reports whether nothing speaks against e being held on a new connection.
func (e *Entry) mayBe(held *Entry) bool {
	return e.resembles(&held.Claim) && e.continues(held.progress()) && (!e.exclusiveProducer() || e.proves(&held.Claim)) &&
		e.owner != held.owner && e.owner.identity.Same(held.owner.identity)
}

// formerSelf returns the entry that e's client has most likely left behind, or
// nil. When in doubt it returns nil, which leaves the client as it would be
// without Culvert, while a wrong guess could evict a process that has only paused.
func (r *Registry) formerSelf(e *Entry, question uint64) *Entry {
	var candidates []*Entry
	for held := range r.scopes[e.scope] {
		if !e.mayBe(held) {
			continue
		}
		if e.proves(&held.Claim) || e.requestID > leastRandomID {
			return held
		}
		if question <= held.questions { // A question from before its claim was its own.
			candidates = append(candidates, held)
		}
	}
	departed, known := r.departures.get(e.claimant())
	if known && e.continues(departed.value) {
		return nil
	}
	if len(candidates) > 1 {
		candidates = slices.DeleteFunc(candidates, func(held *Entry) bool { return held.owner.client != e.owner.client })
	}
	if len(candidates) != 1 {
		return nil
	}
	return candidates[0]
}

// terms returns how e's former self is probed. A consumer shows less than a
// producer, whose epoch says that it has reconnected.
func (e *Entry) terms(former *Entry) keepalive.Terms {
	patience := likelyPatience
	if e.proves(&former.Claim) {
		patience = provenPatience
	}
	return keepalive.Terms{Patience: min(patience, former.owner.watch.Interval()), Firm: e.Role == wire.OfProducer}
}

// claimant identifies a producer or consumer across its connections.
func (e *Entry) claimant() key {
	type claimant struct {
		wire.Subject
		scope
		Client
		name string
	}
	return keyOf(claimant{e.Subject, e.scope, e.owner.client, e.name})
}
