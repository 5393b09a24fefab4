package owners

import (
	"slices"

	"culvert/internal/pulsar/wire"
)

// scope is where claims can collide: among a topic's producers, or within a subscription.
type scope struct {
	topic, subscription string
	consumers           bool
}

type hashRange struct{ start, end int32 }

// Claim is what a PRODUCER or SUBSCRIBE asks for.
type Claim struct {
	wire.Subject
	scope
	requestID uint64
	name      string
	mode      uint64 // It is the access mode or the subscription type.
	sticky    []hashRange

	generated bool // The broker chose the producer's name.
	epoch     uint64
	// topicEpoch comes with exclusive access, and a producer shows it when it reconnects.
	topicEpoch    uint64
	hasTopicEpoch bool
}

// MaxRanges is the number of hash slots, and so the most ranges that a sticky consumer can own.
const MaxRanges = 1 << 16

// Ranges counts the hash ranges of a SUBSCRIBE without decoding them.
func Ranges(cmd wire.Command) (count int) {
	if cmd.Type == wire.Subscribe {
		for range cmd.Body.Message(wire.SubscribeKeyShared).List(wire.KeySharedRanges) {
			count++
		}
	}
	return count
}

// ClaimOf reads a PRODUCER or SUBSCRIBE.
func ClaimOf(cmd wire.Command) Claim {
	body := cmd.Body
	c := Claim{Subject: cmd.Subject(), scope: scope{topic: cmd.Topic()}, requestID: cmd.RequestID()}
	if cmd.Type == wire.Producer {
		c.name, c.mode, c.epoch = body.Text(wire.ProducerName), body.Uint(wire.ProducerAccessMode), body.Uint(wire.ProducerEpoch)
		c.generated = !body.Bool(wire.ProducerNamedByApp, true) || c.name == ""
		c.topicEpoch, c.hasTopicEpoch = body.Uint(wire.ProducerTopicEpoch), body.Has(wire.ProducerTopicEpoch)
		return c
	}
	c.subscription, c.consumers = body.Text(wire.SubscribeSubscription), true
	c.name, c.mode = body.Text(wire.SubscribeName), body.Uint(wire.SubscribeType)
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

// Subscription returns a consumer's subscription, and nothing for a producer.
func (c *Claim) Subscription() string { return c.subscription }

// RequestID returns the id under which the claim is answered.
func (c *Claim) RequestID() uint64 { return c.requestID }

func (c *Claim) exclusiveProducer() bool {
	return c.Role == wire.OfProducer && c.mode != wire.AccessShared
}

// bytes estimates what a registration costs. The relay keeps a second copy of the topic.
func (c *Claim) bytes() int {
	const entryBytes, rangeBytes = 768, 8
	return entryBytes + 2*len(c.topic) + len(c.subscription) + len(c.name) + rangeBytes*cap(c.sticky)
}

// blockedBy reports whether a broker would refuse or queue c because of held.
func (c *Claim) blockedBy(held *Claim) bool {
	if c.Role == wire.OfConsumer {
		return c.mode == wire.SubExclusive || c.mode != held.mode ||
			(c.sticky == nil) != (held.sticky == nil) || overlap(c.sticky, held.sticky)
	}
	sameName := c.name != "" && c.name == held.name
	return c.mode != wire.AccessFencing && (sameName || c.exclusiveProducer() || held.exclusiveProducer())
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
