package fetch

import (
	"time"

	"culvert/internal/kafka/route"
	"culvert/internal/kafka/wire"
)

const (
	// keepFor is how long a slot's records and watermarks are kept for a client
	// that does not ask for them, and keepUnderPressure the same for records
	// while the memory budget is exhausted. Dropping them costs one more fetch.
	keepFor           = 5 * time.Second
	keepUnderPressure = 250 * time.Millisecond
	sweepEvery        = time.Second
)

// slot is one partition. It is ready, in flight, being looked up, or idle.
type slot struct {
	want    wire.FetchPartition
	poll    uint64    // the latest one that wanted it
	asked   time.Time // when that was
	dropped bool      // from the Fetcher's slots

	isReady bool
	result  wire.Fetched // holds its frame
	filled  time.Time
	source  int32 // the broker that was last asked
	flight  *flight
	finding bool

	marks   wire.Watermarks // the last known; never invented
	primed  bool            // a broker has answered for it lately
	dry     uint64          // the latest poll during which a broker had nothing for it
	guessed bool            // its offset is ours, not the client's
	stated  int64           // the client's, meanwhile
	backlog bool            // its last answer was part of a large one

	ticket   uint64 // while ready, its turn to be served; else its turn to be filled
	served   time.Time
	isRecent bool

	route.Backoff
	looked   bool      // its route has been looked up since the last attempt
	epoch    int32     // of its leader, as the route has it
	down     bool      // it has no broker that answers
	reported time.Time // when the client was last told so

	replica      int32 // to read from instead of the leader, until the lease ends
	replicaLease time.Time

	member bool            // of the fetch session
	told   wire.Watermarks // what the session's client last got
}

func (s *slot) idle() bool { return !s.isReady && s.flight == nil && !s.finding }

// lookup returns a partition's slot, or nil. Lists mostly repeat an earlier
// order, so trying likely[i] first spares a wide request the map's cache misses.
func (f *Fetcher) lookup(p *wire.TopicPartition, likely []*slot, i int) *slot {
	if i < len(likely) && !likely[i].dropped && likely[i].want.TopicPartition == *p {
		return likely[i]
	}
	return f.slots[*p]
}

// slotFor returns the slot of a request's partition, emptied if it was for another position.
func (f *Fetcher) slotFor(want wire.FetchPartition, previous []*slot, i int) *slot {
	s := f.lookup(&want.TopicPartition, previous, i)
	if s == nil {
		s = &slot{want: want, marks: wire.NoWatermarks, told: wire.NoWatermarks}
		f.slots[want.TopicPartition] = s
		f.engine.NoteTopic(want.Topic)
	} else if s.want != want {
		if s.empty(); s.guessed {
			f.withdrawGuess(s)
		}
		s.want = want
	}
	s.guessed = false
	return s
}

// fill makes the slot ready.
func (f *Fetcher) fill(s *slot, result wire.Fetched) {
	if result.Frame != nil {
		result.Frame.Retain()
	}
	f.ticket++
	s.isReady, s.result, s.filled, s.ticket = true, result, f.now(), f.ticket
	s.down, s.Backoff = false, route.Backoff{}
	f.sweeper.By(f.now().Add(keepUnderPressure))
}

// empty drops what the slot holds or waits for.
func (s *slot) empty() {
	if s.result.Frame != nil {
		s.result.Frame.Release()
	}
	s.isReady, s.result, s.flight = false, wire.Fetched{}, nil
}

func (f *Fetcher) changeTerms(to terms) {
	if to.api != f.terms.api {
		f.endSession()
	}
	f.terms = to
	for _, s := range f.slots {
		s.empty()
	}
}

// sweep drops what the client has stopped asking for.
func (f *Fetcher) sweep() {
	now, keepRecords := f.now(), keepFor
	if f.pool.Responses.Exhausted() {
		keepRecords = keepUnderPressure
	}
	for key, s := range f.slots {
		if s.poll == f.poll.number && f.poll.response != nil {
			s.asked = now
		}
		if s.isReady && now.Sub(s.filled) >= keepRecords && s.asked != now {
			s.empty()
		}
		switch {
		case s.isReady:
			f.sweeper.By(now.Add(keepUnderPressure))
		case now.Sub(s.asked) < keepFor:
			f.sweeper.By(now.Add(sweepEvery))
		case s.member:
			s.flight, s.marks, s.primed = nil, wire.NoWatermarks, false
		default:
			s.flight, s.dropped = nil, true
			delete(f.slots, key)
		}
	}
}
