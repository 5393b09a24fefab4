package owners

import (
	"slices"
	"time"

	"culvert/internal/pulsar/wire"
)

const (
	// maxPatience is how long a silent owner is waited for, at most.
	maxPatience = 5 * time.Second
	// provenPatience is enough when the claimant is provably the owner itself.
	provenPatience = time.Second
	// handoverMargin makes room for the second that a broker lets pass before
	// it activates the next Failover consumer.
	handoverMargin = 250 * time.Millisecond
)

// Handle names a producer or consumer within its connection.
type Handle struct {
	Consumer bool
	ID       uint64
}

// HandleOf returns the subject of a CLOSE_PRODUCER, CLOSE_CONSUMER or UNSUBSCRIBE.
func HandleOf(cmd wire.Command) Handle {
	return Handle{Consumer: cmd.Type != wire.CloseProducer, ID: cmd.Body.Uint(wire.CloseID)}
}

// Close returns the request that closes the producer or consumer.
func (h Handle) Close(requestID uint64) wire.Command {
	cmd := wire.Command{Type: wire.CloseProducer, Body: wire.Message{}.WithUint(wire.CloseID, h.ID)}
	if h.Consumer {
		cmd.Type = wire.CloseConsumer
	}
	return cmd.WithID(requestID)
}

// scope is where claims can collide: among a topic's producers, or within a subscription.
type scope struct {
	topic, subscription string
	consumers           bool
}

type hashRange struct{ start, end int32 }

// Claim is what a PRODUCER or SUBSCRIBE asks for.
type Claim struct {
	Handle
	scope
	name string
	mode uint64 // the access mode or subscription type

	generated bool // the broker chose the producer's name
	epoch     uint64
	// returning marks a producer that has had exclusive access before.
	returning bool
	sticky    []hashRange
}

// ClaimOf reads a PRODUCER or SUBSCRIBE.
func ClaimOf(cmd wire.Command) Claim {
	body := cmd.Body
	if cmd.Type == wire.Producer {
		epoch := body.Uint(wire.ProducerEpoch)
		return Claim{
			Handle: Handle{ID: body.Uint(wire.ProducerID)},
			scope:  scope{topic: wire.FullTopic(body.Text(wire.ProducerTopic))},
			name:   body.Text(wire.ProducerName), mode: body.Uint(wire.ProducerAccessMode),
			generated: !body.Bool(wire.ProducerNamedByApp, true) || body.Text(wire.ProducerName) == "",
			epoch:     epoch, returning: epoch > 0 && body.Has(wire.ProducerTopicEpoch),
		}
	}
	c := Claim{
		Handle: Handle{Consumer: true, ID: body.Uint(wire.SubscribeConsumerID)},
		scope:  scope{wire.FullTopic(body.Text(wire.SubscribeTopic)), body.Text(wire.SubscribeSubscription), true},
		name:   body.Text(wire.SubscribeName), mode: body.Uint(wire.SubscribeType),
	}
	if meta := body.Message(wire.SubscribeKeyShared); c.mode == wire.SubKeyShared && meta.Bool(wire.KeySharedSticky, false) {
		for r := range meta.List(wire.KeySharedRanges) {
			c.sticky = append(c.sticky, hashRange{int32(r.Uint(wire.RangeStart)), int32(r.Uint(wire.RangeEnd))})
		}
		slices.SortFunc(c.sticky, func(a, b hashRange) int { return int(a.start) - int(b.start) })
	}
	return c
}

// Topic returns the full name of the claim's topic.
func (c *Claim) Topic() string { return c.topic }

// Name returns the name of the producer or consumer, which may be empty.
func (c *Claim) Name() string { return c.name }

// Bytes returns roughly how much memory the claim takes.
func (c *Claim) Bytes() int {
	return len(c.topic) + len(c.subscription) + len(c.name) + 8*len(c.sticky)
}

// blockedBy reports whether a broker would refuse or queue c because of held.
func (c *Claim) blockedBy(held *Claim) bool {
	if c.Consumer {
		return c.mode == wire.SubExclusive || c.mode != held.mode ||
			(c.sticky == nil) != (held.sticky == nil) || overlap(c.sticky, held.sticky)
	}
	if c.name != "" && c.name == held.name {
		return true
	}
	return c.mode != wire.AccessFencing && (c.mode != wire.AccessShared || held.mode != wire.AccessShared)
}

// overlap takes two sorted lists.
func overlap(a, b []hashRange) bool {
	for len(a) > 0 && len(b) > 0 {
		switch {
		case a[0].end < b[0].start:
			a = a[1:]
		case b[0].end < a[0].start:
			b = b[1:]
		default:
			return true
		}
	}
	return false
}

// resembles reports whether c may be held's owner on a new connection. It is
// no proof, because every process counts its ids from the same start.
func (c *Claim) resembles(held *Claim) bool { return c.ID == held.ID && c.name == held.name }

// patience returns how long the owner of held may take to answer a probe.
func (c *Claim) patience(held *Claim, interval time.Duration) time.Duration {
	patience := min(interval, maxPatience)
	switch {
	case c.generated && held.generated && c.resembles(held) && c.epoch > held.epoch:
		// A broker gives a generated name to one producer only.
		return min(patience, provenPatience)
	case c.Consumer && c.mode == wire.SubFailover:
		return max(patience-handoverMargin, patience/2)
	}
	return patience
}
