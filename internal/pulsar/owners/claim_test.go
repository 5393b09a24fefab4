package owners

import (
	"testing"

	"culvert/internal/pulsar/pulsartest"
	"culvert/internal/pulsar/wire"
)

func producer(name string, mode uint64) Claim {
	return ClaimOf(wire.Command{Type: wire.Producer, Body: wire.Message{}.WithText(wire.ProducerName, name).WithUint(wire.ProducerAccessMode, mode)})
}

// consumer takes sticky hash ranges as pairs of bounds.
func consumer(kind uint64, bounds ...uint64) Claim {
	meta := wire.Message{}.WithBool(wire.KeySharedSticky, len(bounds) > 0)
	for ; len(bounds) > 0; bounds = bounds[2:] {
		hashes := wire.Message{}.WithUint(wire.RangeStart, bounds[0]).WithUint(wire.RangeEnd, bounds[1])
		meta = append(meta, wire.Message{}.WithMessage(wire.KeySharedRanges, hashes)...)
	}
	return ClaimOf(wire.Command{Type: wire.Subscribe, Body: wire.Message{}.WithUint(wire.SubscribeType, kind).WithMessage(wire.SubscribeKeyShared, meta)})
}

func TestBlockedBy(t *testing.T) {
	for name, c := range map[string]struct {
		claim, held Claim
		blocked     bool
	}{
		"two names":                 {producer("a", wire.AccessShared), producer("b", wire.AccessShared), false},
		"no names yet":              {producer("", wire.AccessShared), producer("", wire.AccessShared), false},
		"one name":                  {producer("a", wire.AccessShared), producer("a", wire.AccessShared), true},
		"shared after exclusive":    {producer("a", wire.AccessShared), producer("b", pulsartest.AccessExclusive), true},
		"waiting after shared":      {producer("a", pulsartest.AccessWait), producer("b", wire.AccessShared), true},
		"fencing after exclusive":   {producer("a", wire.AccessFencing), producer("b", pulsartest.AccessExclusive), false},
		"two exclusive consumers":   {consumer(wire.SubExclusive), consumer(wire.SubExclusive), true},
		"two shared consumers":      {consumer(pulsartest.SubShared), consumer(pulsartest.SubShared), false},
		"another subscription type": {consumer(wire.SubFailover), consumer(pulsartest.SubShared), true},
		"sticky after automatic":    {consumer(wire.SubKeyShared, 0, 9), consumer(wire.SubKeyShared), true},
		"ranges in turn":            {consumer(wire.SubKeyShared, 20, 29, 0, 9), consumer(wire.SubKeyShared, 10, 19, 30, 39), false},
		"ranges that touch":         {consumer(wire.SubKeyShared, 20, 30, 0, 9), consumer(wire.SubKeyShared, 30, 39, 10, 19), true},
	} {
		if got := c.claim.blockedBy(&c.held); got != c.blocked {
			t.Errorf("%s: blocked is %v", name, got)
		}
	}
}

func TestTopicSpellingsAgree(t *testing.T) {
	for _, topic := range []string{"t", "public/default/t", "persistent://public/default/t"} {
		if got := wire.FullTopic(topic); got != "persistent://public/default/t" {
			t.Errorf("%s became %s", topic, got)
		}
	}
}
