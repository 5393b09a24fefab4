package fetch

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"culvert/internal/kafka/wire"
)

// session is an incremental fetch session (KIP-227). It ends here, and each
// broker gets a brokerSession. A connection has one at most, whose members are
// the wanted slots.
type session struct {
	id        int32 // It is zero when there is none.
	nextEpoch int32
}

// The epochs of a full request.
const (
	openingEpoch = 0
	finalEpoch   = -1
)

// enrol works out which slots a request wants, or returns the code that refuses it.
func (f *Fetcher) enrol(req *wire.FetchRequest) int16 {
	previous := f.wanted // It is overwritten no faster than it is read.
	switch {
	case req.SessionEpoch == openingEpoch || req.SessionEpoch == finalEpoch:
		f.endSession()
		if req.SessionEpoch == openingEpoch {
			f.session = session{id: 1 + rand.Int32N(math.MaxInt32), nextEpoch: 1}
		}
	case f.session.id == 0 || req.SessionID != f.session.id:
		return kerr.FetchSessionIDNotFound.Code
	case req.SessionEpoch != f.session.nextEpoch:
		return kerr.InvalidFetchSessionEpoch.Code
	default:
		f.poll.incremental = true
		f.session.nextEpoch = f.session.nextEpoch%math.MaxInt32 + 1
	}

	before := len(f.wanted)
	for i, want := range req.Partitions {
		s := f.slotFor(want, previous, i)
		if s.member || s.poll == f.poll.number {
			continue
		}
		if f.session.id != 0 || s.poll != f.poll.number-1 {
			s.told = wire.NoWatermarks
		}
		s.member, s.poll = f.session.id != 0, f.poll.number
		f.wanted = append(f.wanted, s)
	}
	if len(f.wanted) > before {
		groupByTopic(f.wanted)
	}
	if f.poll.incremental && len(req.Forgotten) > 0 {
		f.forget(req.Forgotten)
	}
	if len(f.slots) > wire.MaxPartitions {
		// The client starts again with a full request, which cannot be larger.
		f.changeTerms(f.terms)
		f.endSession()
		clear(f.slots)
		f.footprint.slots = 0
		return kerr.FetchSessionIDNotFound.Code
	}
	for _, s := range f.wanted {
		s.poll, s.asked = f.poll.number, f.now()
		if s.guessed {
			f.withdrawGuess(s)
		}
		f.dropStaleEnd(s)
	}
	return 0
}

func (f *Fetcher) forget(partitions []wire.TopicPartition) {
	for _, p := range partitions {
		if s := f.slots[p]; s != nil {
			s.member, s.poll = false, 0
		}
	}
	f.wanted = slices.DeleteFunc(f.wanted, func(s *slot) bool { return !s.member })
}

func (f *Fetcher) endSession() {
	for _, s := range f.wanted {
		s.member = false
	}
	f.session, f.wanted = session{}, f.wanted[:0]
}

// groupByTopic brings each topic's slots together, since some clients keep only
// the last entry of a topic that is repeated.
func groupByTopic(slots []*slot) {
	first, scattered := map[wire.Topic]int{}, false
	for i, s := range slots {
		if i > 0 && s.want.Topic == slots[i-1].want.Topic {
			continue
		}
		if _, seen := first[s.want.Topic]; seen {
			scattered = true
		} else {
			first[s.want.Topic] = i
		}
	}
	if scattered {
		slices.SortStableFunc(slots, func(a, b *slot) int { return cmp.Compare(first[a.want.Topic], first[b.want.Topic]) })
	}
}

// Partitions returns those that a request would read, which includes the members
// of its session. Some may stand twice.
func (f *Fetcher) Partitions(req *wire.FetchRequest) (partitions []wire.TopicPartition) {
	for _, p := range req.Partitions {
		partitions = append(partitions, p.TopicPartition)
	}
	if req.SessionEpoch == openingEpoch || req.SessionEpoch == finalEpoch {
		return partitions
	}
	forgotten := make(map[wire.TopicPartition]bool, len(req.Forgotten))
	for _, p := range req.Forgotten {
		forgotten[p] = true
	}
	for _, s := range f.wanted {
		if !forgotten[s.want.TopicPartition] {
			partitions = append(partitions, s.want.TopicPartition)
		}
	}
	return partitions
}

// refuse gives wanted partitions an error in place of whatever they hold or wait for.
func (f *Fetcher) refuse(codes map[wire.TopicPartition]int16) {
	for _, s := range f.wanted {
		if code := codes[s.want.TopicPartition]; code != 0 {
			s.empty()
			f.fill(s, wire.Nothing(s.want.TopicPartition, code, wire.NoWatermarks))
		}
	}
}
