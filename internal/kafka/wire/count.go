package wire

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/buffer"
)

const (
	// MaxNames bounds the entries in a request's outermost lists: its topics, groups
	// or keys. MaxPartitions bounds those at each level below.
	MaxNames = 100_000
	// maxTags bounds the tagged fields, of which clients send next to none.
	maxTags = 1000
	// fetchPartitionBytes is the least that a partition takes in a Fetch.
	fetchPartitionBytes = 16
)

// counter walks a request and allocates nothing.
type counter struct {
	scanner
	entries [8]int // They stand by the depth of their list.
	tagged  int
	excess  error
}

// CountRequest returns how many entries all the lists of a request have, without
// decoding it. It fails if there are too many, or the body is malformed. For a
// Fetch it returns an upper bound, and leaves the limits to FetchRequest.Scan.
func (b Body) CountRequest() (entries int, err error) {
	if b.Key == kmsg.Fetch.Int16() {
		return min((b.Frame.Len()-b.Offset)/fetchPartitionBytes, MaxPartitions), nil
	}
	c := counter{scanner: b.scanner()}
	c.pass(shapeOf(b.API), 0)
	switch {
	case c.excess != nil:
		return 0, fmt.Errorf("%v %w", b.API, c.excess)
	case c.bad:
		return 0, fmt.Errorf("%v: %w", b.API, ErrMalformed)
	}
	for _, n := range c.entries {
		entries += n
	}
	return entries + c.tagged, nil
}

func (c *counter) pass(s *shape, depth int) {
	switch s.kind {
	case fixedShape:
		c.skip(s.bytes)
	case stringShape:
		c.string()
	case bytesShape:
		c.bytes()
	case listShape:
		n := c.count()
		c.entries[depth] += n
		if depth == 0 {
			c.limit(c.entries[depth], MaxNames, "topics, groups or keys")
		} else {
			c.limit(c.entries[depth], MaxPartitions, "partitions or other inner entries")
		}
		for ; n > 0 && !c.bad; n-- {
			c.pass(&s.parts[0], depth+1)
		}
	case optionalShape:
		marker := c.int8()
		if marker != -1 {
			c.passFields(s, depth)
		}
	case structShape:
		c.passFields(s, depth)
	}
}

func (c *counter) passFields(s *shape, depth int) {
	for i := range s.parts {
		c.pass(&s.parts[i], depth)
	}
	c.tags(func(int) { c.tagged++ })
	c.limit(c.tagged, maxTags, "tagged fields")
}

func (c *counter) limit(n, most int, what string) {
	if n > most && c.excess == nil {
		c.excess = fmt.Errorf("has more than %d %s; split it up", most, what)
		c.fail()
	}
}

// FirstPartition returns the first partition of a Produce of which only the
// start has arrived. It reports false for anything else.
func FirstPartition(start *buffer.Frame) (TopicPartition, bool) {
	r, err := ReadRequest(start)
	if err != nil || r.Key != kmsg.Produce.Int16() {
		return TopicPartition{}, false
	}
	s := r.scanner()
	if r.Version >= 3 {
		s.string()
	}
	s.skip(2 + 4) // These are the acks and the timeout.
	topics, topic, partitions := s.count(), s.topic(r.Version >= ProduceByID), s.count()
	first := TopicPartition{topic, s.int32()}
	return first, topics > 0 && partitions > 0 && !s.bad
}
