package fetch

import (
	"time"

	"culvert/internal/kafka/library"
	"culvert/internal/kafka/wire"
)

// A client takes a watermark at its own offset for the end of the partition. So
// it is told that only if a broker has said so since its Fetch arrived: by then
// it may have written more, and be reading to the end.

// staleAfter is the age from which a slot's result is not believed to be the last word.
const staleAfter = 100 * time.Millisecond

// news is what is known of a partition's watermarks, and what its client knows.
type news struct {
	marks wire.Watermarks // A broker last gave these.
	heard uint64          // That was during this poll. Zero means between two.
	told  wire.Watermarks // The client last got these.
	// refetched is the offset at which a stale result was last dropped.
	refetched int64
}

var noNews = news{marks: wire.NoWatermarks, told: wire.NoWatermarks, refetched: -1}

// hear notes the watermarks of a partition for which its broker has no records.
func (f *Fetcher) hear(s *slot, marks wire.Watermarks) {
	s.marks, s.heard = marks, f.poll.number
	if f.poll.request == nil {
		// The next poll asks without a wait. Otherwise a client whose polls are
		// short would never learn that this partition is at its end.
		s.heard, s.primed = 0, s.member && marks == s.told
	}
}

// showsMore reports whether the watermarks leave the client something to read.
// They only ever rise, so that stays true however old they are.
func (f *Fetcher) showsMore(marks wire.Watermarks, offset int64) bool {
	const readCommitted = 1
	if f.terms.isolation == readCommitted {
		return marks.LastStable > offset
	}
	return marks.High > offset
}

// placeholder returns the entry of a slot that has nothing to give, and whether
// the answer lists it.
func (f *Fetcher) placeholder(s *slot) (entry wire.Fetched, listed bool) {
	entry = wire.Nothing(s.want.TopicPartition, 0, s.marks)
	if s.heard == f.poll.number || f.showsMore(s.marks, s.want.Offset) {
		return entry, !f.poll.incremental || s.marks != s.told
	}
	entry.Watermarks = wire.NoWatermarks
	if f.Client.Library.NoNews == library.Repeat {
		entry.Watermarks = s.told
	}
	// The answer that opens a session must list every partition.
	return entry, !f.poll.incremental && (f.Client.Library.NoNews != library.Omit || f.session.id != 0)
}

// dropStaleEnd empties a slot whose old result would tell the client of an
// error, or that it has read everything. It does so once for each offset, so
// that a slow client is served in the end.
func (f *Fetcher) dropStaleEnd(s *slot) {
	if s.isReady() && f.now().Sub(s.filled) >= staleAfter && s.refetched != s.want.Offset &&
		(s.result.Frame == nil || !f.showsMore(s.result.Watermarks, s.result.NextOffset())) {
		s.empty()
		s.refetched, s.primed = s.want.Offset, false
	}
}
